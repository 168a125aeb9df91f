// Which function of which request is running, followed across `await`, timers and callbacks.

import { asyncValue, withAsyncValue } from "#runtime";
import type { Context } from "./context.ts";
import type { Exchange } from "./exchange.ts";

/** One call of one function. */
export interface Scope {
  readonly exchange: Exchange;
  readonly name: string;
  readonly context: Context;
}

export function currentScope(): Scope | undefined {
  return asyncValue() as Scope | undefined;
}

export function within<T>(scope: Scope, action: () => T): T {
  return withAsyncValue(scope, action);
}

export function withoutScope<T>(action: () => T): T {
  return withAsyncValue(undefined, action);
}
