// The process: its variables, its output, its event loop and what escapes from it.

import type { Environment } from "../common/types.ts";
import type { Level } from "../common/wire.ts";
import { Console, core } from "./internals.ts";

export const env: Environment = Deno.env;
export const exit: (code: number) => never = Deno.exit;
export const inspect: (value: unknown) => string = Deno.inspect;
export const print: (text: string) => void = core.print;

/** How stack frames of Deno's own code are marked. */
export const OWN_FRAMES = ["(ext:", "at ext:", "async ext:"];

/** In the order of the numbers that Deno's console uses. */
const LEVELS: Level[] = ["debug", "info", "warn", "error"];

export function consoleFor(write: (level: Level, text: string) => void): object {
  return new Console((text, level) => write(LEVELS[level] ?? "info", text));
}

export function onUncaught(on: Record<"rejection" | "error", (error: unknown) => void>): void {
  addEventListener("unhandledrejection", (event) => {
    event.preventDefault();
    on.rejection(event.reason);
  });
  addEventListener("error", (event) => {
    event.preventDefault();
    on.error(event.error ?? event.message);
  });
}

/** Waits until no promise has a callback left to run. `process.nextTick` would load Node's modules. */
export function afterMicrotasks(): Promise<void> {
  return new Promise((callback) => core.queueNextTick({ callback }));
}

/** Resolves once the event loop has turned. */
export function nextTurn(): Promise<null> {
  return new Promise((resolve) => setTimeout(resolve, 0, null));
}

// `AsyncLocalStorage` keeps its stores in the same object, and copies keys that it does not know.
// Using it here would load Node's modules at every start, and cost a `WeakMap` entry per call.
const KEY = Symbol("scope");

/** One value that follows the code across `await`, timers and callbacks. */
export function asyncValue(): unknown {
  return (core.getAsyncContext() as { [KEY]?: unknown } | undefined)?.[KEY];
}

/** With no `value`, it also drops the functions' own stores. */
export function withAsyncValue<T>(value: object | undefined, action: () => T): T {
  const outer = core.getAsyncContext();
  core.setAsyncContext(value && (outer ? { ...outer, [KEY]: value } : { [KEY]: value }));
  try {
    return action();
  } finally {
    core.setAsyncContext(outer);
  }
}

/** Deno has all that edge functions expect, Node's `process` and `Buffer` included. */
export function edgeGlobals(): Record<string, unknown> {
  return {};
}

export async function warmUpRuntime(): Promise<void> {
  // AWS-LC spends tens of milliseconds gathering entropy, which the first TLS client would wait for.
  await crypto.subtle.generateKey({ name: "AES-GCM", length: 128 }, false, ["encrypt"]);
}
