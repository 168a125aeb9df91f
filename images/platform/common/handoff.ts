// A request that the functions have finished with, on its way back to the edge.

import { contentOf, headersOf } from "#runtime";
import type { Exchange } from "./exchange.ts";
import { log } from "./log.ts";
import type { Onward } from "./wire.ts";

export class Handoff {
  /** Says only what differs from the call. */
  readonly onward: Onward = {};
  /** Set when `onward.body` is `attached`. */
  readonly body: ReadableStream | Uint8Array<ArrayBuffer> | undefined;

  constructor(exchange: Exchange, request: Request, to?: Onward["to"], url?: URL) {
    const { onward } = this;
    const { view } = exchange;
    if (to !== undefined) onward.to = to;

    if (request === exchange.request) {
      if (view.headersChanged) onward.headers = headersOf(request);
      if (view.holdsBody) this.body = request.body!;
    } else {
      if (request.url !== exchange.call.url) url ??= new URL(request.url);
      if (request.method !== exchange.incoming.method) onward.method = request.method;
      onward.headers = headersOf(request);
      onward.body = "none";
      this.body = replacedBody(request);
    }
    if (url !== undefined) onward.url = url.pathname + url.search;
    if (this.body !== undefined) onward.body = "attached";
  }

  /** Fetches an `onError` page, which is a page whatever the failed request was. */
  static toErrorPage(exchange: Exchange, path: string): Handoff {
    const request = new Request(new URL(path, exchange.origin), {
      method: exchange.incoming.method === "HEAD" ? "HEAD" : "GET",
      headers: headersOf(exchange.request).filter(([name]) => !/^(content-|range$)/i.test(name)),
    });
    const handoff = new Handoff(exchange, request, "origin");
    handoff.onward.unconditional = true;
    return handoff;
  }
}

function replacedBody(request: Request): Handoff["body"] {
  const content = contentOf(request);
  if (content === null) return undefined;
  // As bytes, a string does not bring a content type with it.
  if (typeof content === "string") return new TextEncoder().encode(content);
  if (content instanceof Uint8Array || !(request.bodyUsed || content.locked)) return content;
  log("warn", "The body of the request given to next() has been read, so it goes on empty.");
}
