// Answers an invocation: runs its chain, and makes the reply from how that ended.

import { HIDES_WHOLE_BODIES, isNative, isPlain, takeResponse } from "#runtime";
import { BodyReader } from "./body_reader.ts";
import { deferredUpgrades, type Ending, runChain } from "./chain.ts";
import { isPrivate } from "./edge.ts";
import type { Exchange } from "./exchange.ts";
import { Handoff } from "./handoff.ts";
import { logError } from "./log.ts";
import { isReceived } from "./received.ts";
import type { Content, Eventually, Reply } from "./types.ts";
import { OUTCOME, type Outcome, toHeader } from "./wire.ts";

export type Outgoing = Reply<Content | BodyReader>;

export function invoke(exchange: Exchange): Eventually<Outgoing> {
  let ending;
  try {
    ending = runChain(exchange);
  } catch (error) {
    return fail(exchange, error);
  }
  if (!(ending instanceof Promise)) return finish(exchange, ending);
  return ending.then((value) => finish(exchange, value), (error) => fail(exchange, error));
}

function finish(exchange: Exchange, ending: Ending): Eventually<Outgoing> {
  if (ending instanceof Handoff) return handOff(exchange, ending);
  if (exchange.cookies === undefined && isPlain(ending)) {
    release(exchange);
    return takeResponse(ending);
  }

  const { status, headers: given, content } = takeResponse(ending);
  const upgrade = status === 101;
  if (upgrade && !exchange.view.upgrading) {
    return handOff(exchange, deferredUpgrades.get(exchange)!);
  }
  if (upgrade) exchange.view.acceptUpgrade();

  const headers = given.filter((pair) => {
    const name = pair[0].toLowerCase();
    if (name === "content-length") return isTrueLength(exchange, content, pair[1]);
    return !isPrivate(name) || (upgrade && name === "connection");
  });
  for (const line of exchange.cookies ?? []) headers.push(["set-cookie", line]);
  const reply = (content: Outgoing["content"]) => {
    release(exchange, content);
    return { status, headers, content };
  };

  const { streamer } = exchange;
  if (streamer?.stream !== content || !isScripted(streamer.stream)) return reply(content);
  const reader = new BodyReader(streamer.stream, streamer.scope);
  if (!HIDES_WHOLE_BODIES) return reply(reader);
  return reader.readAhead().then((whole) => reply(whole ?? reader));
}

/** Whether reading the stream may run a function's code. */
function isScripted(stream: ReadableStream): boolean {
  return !isReceived(stream) && !isNative(stream);
}

/** A length is kept only beside the origin's own unread body, or no body in answer to HEAD. */
function isTrueLength(exchange: Exchange, content: unknown, claimed: string): boolean {
  if (exchange.incoming.method === "HEAD") return content === null;
  const { fetched = [] } = exchange;
  return fetched.some(({ stream, length }) => stream === content && length === claimed);
}

function handOff(exchange: Exchange, { onward, body }: Handoff): Reply {
  release(exchange, body);
  return report({ kind: "onward", request: onward, cookies: exchange.cookies }, body);
}

function fail(exchange: Exchange, error: unknown): Reply {
  if (exchange.failure?.error !== error) logError(error);
  release(exchange);
  return report({ kind: "error" });
}

export function report(outcome: Outcome, body?: Content): Reply {
  return { status: 200, headers: [[OUTCOME, toHeader(outcome)]], content: body ?? null };
}

/** Lets go of what the chain took and no longer needs, given the content that is being sent. */
function release(exchange: Exchange, sent?: unknown): void {
  exchange.view.refuseUpgrade();
  if (exchange.fetched === undefined || exchange.outlivesResponse) return;
  // A function's own stream may yet read any of them. The garbage collector sees to those.
  if (sent instanceof BodyReader || (sent instanceof ReadableStream && isScripted(sent))) return;
  for (const { stream } of exchange.fetched) {
    if (stream !== sent && !stream.locked) stream.cancel().catch(() => {});
  }
}
