// Errors that nobody catches. Each is logged with its request, and ends no other request.

import { onUncaught } from "#runtime";
import { logError } from "./log.ts";
import { currentScope, type Scope } from "./scope.ts";

/** The error now leaving a timer's callback. It is reported only after the scope has ended. */
let escaped: { error: unknown; scope: Scope } | undefined;

export function catchUncaught(): void {
  onUncaught({
    rejection: (reason) => logError(reason, undefined, "Uncaught (in promise) "),
    error(error) {
      const scope = escaped?.error === error ? escaped?.scope : undefined;
      escaped = undefined;
      logError(error, scope, "Uncaught ");
    },
  });
  ["setTimeout", "setInterval", "setImmediate"].forEach(wrapOnFirstUse);
}

/** Reading a timer function makes Deno load Node's timers, which would be a quarter of a boot. */
function wrapOnFirstUse(name: string): void {
  const original = Object.getOwnPropertyDescriptor(globalThis, name)!;
  const shape = { configurable: true, enumerable: original.enumerable };
  function set(this: object, value: unknown) {
    Object.defineProperty(this, name, { ...shape, writable: true, value });
  }
  function get() {
    const schedule = original.value ?? original.get!.call(globalThis);
    const wrapped = new Proxy(schedule, { apply: scheduleInScope });
    set.call(globalThis, wrapped);
    return wrapped;
  }
  Object.defineProperty(globalThis, name, { ...shape, get, set });
}

function scheduleInScope(schedule: (...args: never[]) => unknown, self: unknown, args: unknown[]) {
  const [callback] = args;
  const scope = currentScope();
  if (scope !== undefined && typeof callback === "function") {
    args[0] = function (this: unknown, ...values: unknown[]) {
      try {
        return callback.apply(this, values);
      } catch (error) {
        // An interval that feeds a cancelled stream would otherwise fail for the instance's life.
        if (scope.exchange.abandoned) clearInterval(timer);
        escaped = { error, scope };
        throw error;
      }
    };
  }
  const timer = Reflect.apply(schedule, self, args);
  return timer;
}
