// The ports that take invocations.

import type { Address } from "./agent.ts";
import type { Eventually } from "./chain.ts";
import { Exchange, type Host } from "./exchange.ts";
import { contentOf, innerBody, innerRequest, type ServedRequest } from "./internals.ts";
import { invoke, report, STREAM_FAILED } from "./invoke.ts";
import { type Answer, serveLink } from "./link.ts";
import { logError } from "./log.ts";

const ANY_CID = -1;

export function parseAddress(text: string): Address {
  if (text.startsWith("unix:/")) return { transport: "unix", path: text.slice("unix:".length) };
  if (/^vsock:\d+$/.test(text)) {
    return { transport: "vsock", port: Number(text.slice("vsock:".length)) };
  }
  throw new Error(`"${text}" is neither unix:/PATH nor vsock:PORT`);
}

export function listen(address: Address): Deno.Listener {
  return address.transport === "unix"
    ? Deno.listen(address)
    : Deno.listen({ ...address, cid: ANY_CID });
}

/** Serves links until `listener` closes. A request that is no invocation goes to `otherwise`. */
export async function serveLinks(
  listener: Deno.Listener,
  host: Host,
  otherwise: (target: string) => Promise<Response> = refuse,
): Promise<void> {
  const answer: Answer = (arrival, { target, body }) => {
    try {
      if (body !== undefined) arrival.headerList.push(["content-length", String(body.length)]);
      const exchange = Exchange.of(host, arrival);
      if (exchange === undefined) return otherwise(target).catch(broken);
      if (body !== undefined && exchange.visit.takesBody) exchange.visit.body = innerBody(body);
      return invoke(exchange);
    } catch (error) {
      return broken(error);
    }
  };
  for await (const socket of listener) serveLink(socket, answer);
}

/** Serves the invocations that a link cannot carry: WebSockets, and those with a large body. */
export function serveHttp(address: Address, host: Host): Deno.HttpServer {
  // The edge compresses.
  const options = { automaticCompression: false, onListen() {}, onError: broken };
  const handler = (request: Request) => answerHttp(host, request);
  return address.transport === "unix"
    ? Deno.serve({ ...options, path: address.path }, handler)
    : Deno.serve({ ...options, cid: ANY_CID, port: address.port }, handler);
}

function answerHttp(host: Host, request: Request): Eventually<Response> {
  const served = innerRequest<ServedRequest>(request);
  const exchange = Exchange.of(host, served);
  if (exchange === undefined) return refuse();
  if (exchange.call.body !== "inline") return invoke(exchange);
  const { body } = served;
  // Deno drops an unread body with the response, and background work may still want it.
  if (body !== null && contentOf(body) instanceof ReadableStream) {
    return request.bytes().then((bytes) => {
      exchange.visit.body = innerBody(bytes);
      return invoke(exchange);
    });
  }
  exchange.visit.body = body;
  return invoke(exchange);
}

export function refuse(): Promise<Response> {
  return Promise.resolve(new Response(null, { status: 400 }));
}

function broken(error: unknown): Response {
  if (error !== STREAM_FAILED) logError(error);
  return report({ kind: "error" });
}
