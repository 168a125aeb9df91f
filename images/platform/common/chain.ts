// Runs a call's functions in order, and applies what each returns or throws.
//
// A chain of functions that answer at once makes no promise.

import { contentOf, copyOf, isPlain, isRequest, isResponse, isSpent, responseOf } from "#runtime";
import { Context, type NextOptions } from "./context.ts";
import type { Exchange } from "./exchange.ts";
import { Handoff } from "./handoff.ts";
import { logError } from "./log.ts";
import { type Scope, within } from "./scope.ts";
import type { Eventually } from "./types.ts";
import { NEXT_PATH, type Step } from "./wire.ts";

export type Ending = Response | Handoff;

/** WebSocket requests that reached the origin through `next()`. See `Turn.#fetch`. */
export const deferredUpgrades = new WeakMap<Exchange, Handoff>();

/** Throws or rejects if a function failed and nothing made up for it. The error has been logged. */
export function runChain(exchange: Exchange): Eventually<Ending> {
  return runFrom(exchange, 0, exchange.request, false);
}

function runFrom(
  exchange: Exchange,
  index: number,
  request: Request,
  nested: boolean,
): Eventually<Ending> {
  if (index === exchange.call.chain.length) return new Handoff(exchange, request);
  return new Turn(exchange, index, request, nested).run();
}

/** One call of one function. `nested` means that an earlier function's `next()` waits for it. */
class Turn implements Scope {
  readonly name: string;
  readonly context: Context;
  readonly #step: Step;

  constructor(
    readonly exchange: Exchange,
    private readonly index: number,
    private readonly request: Request,
    private readonly nested: boolean,
  ) {
    this.#step = exchange.call.chain[index];
    this.name = this.#step.name;
    this.context = new Context(
      exchange,
      this.#step,
      request,
      (first, options) => this.#next(first, options),
      (target) => this.#rewrite(target),
    );
  }

  run(): Eventually<Ending> {
    let result;
    try {
      const handler = this.exchange.host.functions.get(this.name);
      if (handler === undefined) throw new Error(`The deploy has no function "${this.name}"`);
      result = within(this, () => handler(this.request, this.context));
      if (typeof (result as Partial<Promise<unknown>> | undefined)?.then === "function") {
        return Promise.resolve(result).then(
          (value) => this.#apply(value),
          (error) => this.#recover(error),
        );
      }
    } catch (error) {
      return this.#recover(error);
    }
    return this.#apply(result);
  }

  #carryOn(): Eventually<Ending> {
    return runFrom(this.exchange, this.index + 1, this.request, this.nested);
  }

  #apply(result: unknown): Eventually<Ending> {
    if (result === undefined) return this.#carryOn();
    try {
      if (isResponse(result)) return this.#accept(result);
      if (result instanceof URL) return this.#rewriteTo(result);
      throw new TypeError(
        `The function returned ${kindOf(result)}. It must return a Response, a URL or undefined.`,
      );
    } catch (error) {
      return this.#recover(error);
    }
  }

  #accept(response: Response): Response {
    const { exchange } = this;
    if (isSpent(response)) {
      throw new TypeError("The function returned a Response whose body has already been used.");
    }
    if (!isPlain(response)) {
      const { status } = response;
      if (status === 0) throw new TypeError("The function returned Response.error().");
      if (status === 101 && !exchange.view.upgrading && !deferredUpgrades.has(exchange)) {
        throw new TypeError("A response with status 101 must come from Deno.upgradeWebSocket().");
      }
      const stream = contentOf(response);
      if (stream instanceof ReadableStream && stream !== exchange.streamer?.stream) {
        exchange.streamer = { stream, scope: this };
      }
    }
    return response;
  }

  #rewriteTo(url: URL): Handoff {
    this.#requireSameOrigin(url, "A function can rewrite only to");
    if (this.exchange.call.visited?.includes(url.pathname)) {
      throw new Error(`Rewrite loop: this request has already been rewritten to ${url.pathname}`);
    }
    return new Handoff(this.exchange, this.request, "rewrite", url);
  }

  #recover(error: unknown): Eventually<Ending> {
    const { exchange } = this;
    let mode = this.#step.onError;
    const { failure } = exchange;
    if (failure !== undefined && failure.error === error && failure.index > this.index) {
      // The error came out of next(). Bypassing would only run the failed function a second time.
      if (mode === "bypass") mode = exchange.call.chain[failure.index].onError;
      if (mode === "bypass") mode = "fail";
    } else {
      logError(error, this);
      exchange.failure = { error, index: this.index };
    }
    if (mode === "bypass") return this.#carryOn();
    if (typeof mode === "object" && !this.nested) return Handoff.toErrorPage(exchange, mode.page);
    throw error;
  }

  async #next(first?: Request | NextOptions, options?: NextOptions): Promise<Response> {
    const { exchange } = this;
    let { request } = this;
    if (isRequest(first)) {
      request = first;
      if (request !== this.request) {
        this.#requireSameOrigin(new URL(request.url), "next() takes only a request for");
      }
    } else {
      options ??= first;
    }
    if (!options?.sendConditionalRequest) exchange.unconditional = true;

    let ending = runFrom(exchange, this.index + 1, request, true);
    if (ending instanceof Promise) ending = await ending;
    if (ending instanceof Handoff) return await this.#fetch(ending, exchange.unconditional);

    // A copy, since the headers may be immutable, or shared with other requests.
    return copyOf(ending);
  }

  async #rewrite(target: string | URL): Promise<Response> {
    const url = new URL(target, this.request.url);
    this.#requireSameOrigin(url, "rewrite() takes only");
    return await this.#fetch(new Handoff(this.exchange, this.request, "origin", url), true);
  }

  async #fetch(handoff: Handoff, unconditional: boolean): Promise<Response> {
    const { exchange } = this;
    const { onward, body } = handoff;
    if (unconditional) onward.unconditional = true;

    // A callback cannot carry a socket. If this stand-in is returned, the edge makes the request.
    if (exchange.incoming.asksForWebSocket) {
      deferredUpgrades.set(exchange, handoff);
      return responseOf(101, [], null);
    }
    try {
      const response = await exchange.edge.call(NEXT_PATH, { onward, body });
      const stream = contentOf(response);
      if (stream instanceof ReadableStream) {
        const length = response.headers.get("content-length");
        (exchange.fetched ??= []).push({ stream, length });
      }
      return response;
    } catch (error) {
      if (await hasLeft(exchange.request)) return responseOf(499, [], null);
      throw error;
    }
  }

  #requireSameOrigin(url: URL, rule: string): void {
    const { origin } = this.exchange;
    if (url.origin === origin) return;
    throw new TypeError(
      `${rule} a URL on ${origin}, not ${url.href}. Use fetch() for other hosts.`,
    );
  }
}

/** How long after a callback fails the news may come that the visitor's leaving caused it. */
const ABORT_NOTICE_MS = 20;

async function hasLeft({ signal }: Request): Promise<boolean> {
  if (!signal.aborted) await new Promise((resolve) => setTimeout(resolve, ABORT_NOTICE_MS));
  return signal.aborted;
}

function kindOf(value: unknown): string {
  if (value === null) return "null";
  return typeof value === "object" ? "an object of another kind" : `a ${typeof value}`;
}
