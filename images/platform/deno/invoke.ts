// Answers an invocation: runs its chain, and puts how that ended on the wire.

import { deferredUpgrades, type Ending, runChain } from "./chain.ts";
import { isPrivate } from "./edge.ts";
import type { Exchange } from "./exchange.ts";
import { Handoff } from "./handoff.ts";
import {
  contentOf,
  type InnerBody,
  innerBody,
  innerResponse,
  isPlain,
  responseOf,
} from "./internals.ts";
import { logError } from "./log.ts";
import { asWhole, isScripted } from "./received.ts";
import { type Scope, within } from "./scope.ts";
import { type HeaderList, OUTCOME, type Outcome, toHeader } from "../common/wire.ts";

/** Why a response stream was cut off. Its cause has been logged. */
export const STREAM_FAILED = new Error("The response stream failed");

export function invoke(exchange: Exchange): Response | Promise<Response> {
  let ending;
  try {
    ending = runChain(exchange);
  } catch (error) {
    return fail(exchange, error);
  }
  if (!(ending instanceof Promise)) return finish(exchange, ending);
  return ending.then((value) => finish(exchange, value), (error) => fail(exchange, error));
}

function finish(exchange: Exchange, ending: Ending): Response {
  if (ending instanceof Handoff) return handOff(exchange, ending);
  if (exchange.cookies === undefined && isPlain(ending)) {
    release(exchange);
    return ending;
  }

  const { status, statusMessage, headerList, body } = innerResponse(ending);
  const upgrade = status === 101;
  if (upgrade && !exchange.visit.upgrading) {
    return handOff(exchange, deferredUpgrades.get(exchange)!);
  }
  if (upgrade) exchange.visit.acceptUpgrade();
  const content = body && contentOf(body);
  release(exchange, content);

  const headers = headerList.filter((pair) => {
    const name = pair[0].toLowerCase();
    if (name === "content-length") return isTrueLength(exchange, content, pair[1]);
    return !isPrivate(name) || (upgrade && name === "connection");
  });
  const { cookies, streamer } = exchange;
  const scripted = streamer?.stream === content && isScripted(streamer.stream);
  const sent = scripted ? attributed(streamer.stream, streamer.scope) : asWhole(content) ?? body;
  if (headers.length === headerList.length && cookies === undefined && sent === body) return ending;

  for (const line of cookies ?? []) headers.push(["set-cookie", line]);
  return responseOf(status, headers, sent, statusMessage);
}

/** A length is kept only beside the origin's own unread body, or no body in answer to HEAD. */
function isTrueLength(exchange: Exchange, content: unknown, claimed: string): boolean {
  if (exchange.visit.method === "HEAD") return content === null;
  const { fetched = [] } = exchange;
  return fetched.some(({ stream, length }) => stream === content && length === claimed);
}

function handOff(exchange: Exchange, { onward, body }: Handoff): Response {
  release(exchange, body);
  return report({ kind: "onward", request: onward, cookies: exchange.cookies }, body);
}

function fail(exchange: Exchange, error: unknown): Response {
  if (exchange.failure?.error !== error) logError(error);
  release(exchange);
  return report({ kind: "error" });
}

export function report(outcome: Outcome, body?: BodyInit): Response {
  const headers: HeaderList = [[OUTCOME, toHeader(outcome)]];
  return responseOf(200, headers, body === undefined ? null : innerBody(body));
}

/** Lets go of what the chain took and no longer needs, given the content that is being sent. */
function release(exchange: Exchange, sent?: unknown): void {
  exchange.visit.refuseUpgrade();
  if (exchange.fetched === undefined || exchange.outlivesResponse) return;
  // A function's own stream may yet read any of them. The garbage collector sees to those.
  if (sent instanceof ReadableStream && isScripted(sent)) return;
  for (const { stream } of exchange.fetched) {
    if (stream !== sent && !stream.locked) stream.cancel().catch(() => {});
  }
}

const encoder = new TextEncoder();

/** Reads a function's stream in that function's scope, which Deno's own reader is outside. */
function attributed(stream: ReadableStream<Uint8Array | string>, scope: Scope): InnerBody {
  const reader = stream.getReader();
  const { exchange } = scope;
  const source: UnderlyingDefaultSource<Uint8Array> = {
    async pull(controller) {
      try {
        const { done, value } = await within(scope, () => reader.read());
        if (exchange.abandoned) return;
        if (done) controller.close();
        else controller.enqueue(toBytes(value));
      } catch (error) {
        logError(error, scope, "In the response stream: ");
        reader.cancel(error).catch(() => {});
        controller.error(STREAM_FAILED);
      }
    },
    cancel(reason) {
      exchange.abandoned = true;
      return within(scope, () => reader.cancel(reason)).catch((error) => logError(error, scope));
    },
  };
  return innerBody(new ReadableStream(source, { highWaterMark: 0 }));
}

function toBytes(chunk: unknown): Uint8Array {
  if (chunk instanceof Uint8Array) return chunk;
  if (typeof chunk === "string") return encoder.encode(chunk);
  if (chunk instanceof ArrayBuffer) return new Uint8Array(chunk);
  throw new TypeError("Each chunk of a response must be a Uint8Array");
}
