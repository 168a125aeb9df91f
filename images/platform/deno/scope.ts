// Which function of which request is running, followed across `await`, timers and callbacks.

import type { Context } from "./context.ts";
import type { Exchange } from "./exchange.ts";
import { getAsyncContext, setAsyncContext } from "./internals.ts";

/** One call of one function. */
export interface Scope {
  readonly exchange: Exchange;
  readonly name: string;
  readonly context: Context;
}

// `AsyncLocalStorage` keeps its stores in the same object, and copies keys that it does not know.
// Using it here would load Node's modules at every start, and cost a `WeakMap` entry per call.
const KEY = Symbol("scope");

export function currentScope(): Scope | undefined {
  return (getAsyncContext() as { [KEY]?: Scope } | undefined)?.[KEY];
}

export function within<T>(scope: Scope, action: () => T): T {
  const outer = getAsyncContext();
  setAsyncContext(outer ? { ...outer, [KEY]: scope } : { [KEY]: scope });
  try {
    return action();
  } finally {
    setAsyncContext(outer);
  }
}

export function withoutScope<T>(action: () => T): T {
  const outer = getAsyncContext();
  setAsyncContext(undefined);
  try {
    return action();
  } finally {
    setAsyncContext(outer);
  }
}
