// Errors that nobody catches. Each is logged with its request, and ends no other request.

import { logError } from "./log.ts";
import { currentScope, type Scope } from "./scope.ts";

/** The error now leaving a timer's callback. Deno reports it only after the scope has ended. */
let escaped: { error: unknown; scope: Scope } | undefined;

export function catchUncaught(): void {
  addEventListener("unhandledrejection", (event) => {
    event.preventDefault();
    logError(event.reason, undefined, "Uncaught (in promise) ");
  });
  addEventListener("error", (event) => {
    event.preventDefault();
    const scope = escaped?.error === event.error ? escaped?.scope : undefined;
    escaped = undefined;
    logError(event.error ?? event.message, scope, "Uncaught ");
  });
  for (const name of ["setTimeout", "setInterval", "setImmediate"] as const) {
    Reflect.set(globalThis, name, new Proxy(globalThis[name], { apply: scheduleInScope }));
  }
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
