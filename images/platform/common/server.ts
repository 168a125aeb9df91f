// The ports that take invocations.

import { listen, serveHttp } from "#runtime";
import { BodyReader } from "./body_reader.ts";
import { Exchange, type Host } from "./exchange.ts";
import { invoke, type Outgoing, report } from "./invoke.ts";
import { type Answer, serveLink } from "./link.ts";
import { logError } from "./log.ts";
import type { Address, Arrival, Bytes, Eventually, Listener, Reply } from "./types.ts";

export const REFUSAL: Reply = { status: 400, headers: [], content: null };

export function parseAddress(text: string): Address {
  if (text.startsWith("unix:/")) return { transport: "unix", path: text.slice("unix:".length) };
  if (/^vsock:\d+$/.test(text)) {
    return { transport: "vsock", port: Number(text.slice("vsock:".length)) };
  }
  throw new Error(`"${text}" is neither unix:/PATH nor vsock:PORT`);
}

/** A request that is no invocation goes to `otherwise`. */
export function serveLinks(
  address: Address,
  host: Host,
  otherwise: (target: string) => Promise<Reply> = () => Promise.resolve(REFUSAL),
): Listener {
  const answer: Answer = (arrival, { target, body }) => {
    if (body !== undefined) arrival.headerList.push(["content-length", String(body.length)]);
    return answerInvocation(host, arrival, body) ?? otherwise(target).catch(broken);
  };
  return listen(address, (socket) => serveLink(socket, answer));
}

/** Serves the invocations that a link cannot carry: WebSockets, and those with a large body. */
export function serveOverHttp(address: Address, host: Host): Listener {
  const toReply = ({ content, ...head }: Outgoing) => (
    { ...head, content: content instanceof BodyReader ? content.toStream() : content }
  );
  return serveHttp(address, (arrival, body) => {
    const answer = answerInvocation(host, arrival, body) ?? REFUSAL;
    return answer instanceof Promise ? answer.then(toReply, broken) : toReply(answer);
  });
}

function answerInvocation(
  host: Host,
  arrival: Arrival,
  body: Bytes | undefined,
): Eventually<Outgoing> | undefined {
  try {
    const exchange = Exchange.of(host, arrival, body);
    return exchange && invoke(exchange);
  } catch (error) {
    return broken(error);
  }
}

function broken(error: unknown): Reply {
  logError(error);
  return report({ kind: "error" });
}
