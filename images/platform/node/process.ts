// The process: its variables, its output, its event loop and what escapes from it.

import { AsyncLocalStorage } from "node:async_hooks";
import { Console } from "node:console";
import { setImmediate } from "node:timers";
import util from "node:util";
import type { Environment } from "../common/types.ts";
import type { Level } from "../common/wire.ts";

export const env: Environment = {
  get: (name) => Object.hasOwn(process.env, name) ? process.env[name] : undefined,
  has: (name) => Object.hasOwn(process.env, name),
  set: (name, value) => void (process.env[name] = value),
  delete: (name) => void delete process.env[name],
  toObject: () => ({ ...process.env as Record<string, string> }),
};

export const exit: (code: number) => never = process.exit.bind(process);
export const inspect: (value: unknown) => string = util.inspect;

/** Node writes to a pipe at once. Taken before any function loads. */
export const print: (text: string) => void = process.stdout.write.bind(process.stdout);

/** How stack frames of Node's own code are marked. */
export const OWN_FRAMES = ["(node:", "at node:", "async node:"];

/** Any other method of the console writes at `info`. */
const LEVELS: Record<string, Level> = {
  debug: "debug",
  warn: "warn",
  error: "error",
  assert: "error",
  trace: "error",
};

export function consoleFor(write: (level: Level, text: string) => void): object {
  let level: Level | undefined;
  const stdout = { write: (text: string) => write(level ?? "info", text) };
  const options = { stdout: stdout as unknown as NodeJS.WritableStream, ignoreErrors: false };
  const inner = new Console({ ...options, colorMode: false });
  const methods = Object.entries(inner).filter(([, method]) => typeof method === "function");
  return Object.fromEntries(methods.map(([name, method]) => [name, (...values: unknown[]) => {
    const outer = level;
    level = LEVELS[name];
    try {
      method(...values);
    } finally {
      level = outer;
    }
  }]));
}

export function onUncaught(on: Record<"rejection" | "error", (error: unknown) => void>): void {
  process.on("unhandledRejection", (reason) => on.rejection(reason));
  process.on("uncaughtException", (error) => on.error(error));
}

/** Waits until no promise has a callback left to run. */
export function afterMicrotasks(): Promise<void> {
  return new Promise((resolve) => process.nextTick(resolve));
}

let turn: Promise<null> | undefined;

/** Resolves once the event loop has turned. */
export function nextTurn(): Promise<null> {
  return turn ??= new Promise((resolve) => {
    setImmediate(() => {
      turn = undefined;
      resolve(null);
    });
  });
}

const storage = new AsyncLocalStorage<object | undefined>();

/** One value that follows the code across `await`, timers and callbacks. */
export function asyncValue(): unknown {
  return storage.getStore();
}

export function withAsyncValue<T>(value: object | undefined, action: () => T): T {
  return storage.run(value, action);
}

/** What edge functions expect of Deno, as far as Node can give it. */
export function edgeGlobals(): Record<string, unknown> {
  const events = new EventTarget();
  return {
    Deno: { env },
    self: globalThis,
    addEventListener: events.addEventListener.bind(events),
    removeEventListener: events.removeEventListener.bind(events),
    dispatchEvent: events.dispatchEvent.bind(events),
  };
}

export async function warmUpRuntime(): Promise<void> {
  // `fetch` compiles its HTTP parser, and TLS reads its roots, at their first use.
  await (await fetch("data:,")).text();
  process.getBuiltinModule("node:tls").createSecureContext();
}
