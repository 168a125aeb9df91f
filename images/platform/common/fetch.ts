// The global `fetch`, which sends the site's own URLs, Blobs and Netlify's purge API to the edge.

import { contentOf, headersOf, isRequest, markFetched, nativeFetch } from "#runtime";
import { BLOBS_ORIGIN, fetchBlobs } from "./blobs.ts";
import { wholeIfReady } from "./body_reader.ts";
import type { Exchange } from "./exchange.ts";
import { currentScope } from "./scope.ts";
import { FETCH_PATH, type Onward, PURGE_PATH } from "./wire.ts";

/** Where `purgeCache()` posts. */
const PURGE_URL = "https://api.netlify.com/api/v1/purge";

/** `purgeCache()` refuses to run without a token. The request's own token is what authorises it. */
export const PURGE_TOKEN = { name: "NETLIFY_PURGE_API_TOKEN", placeholder: "tindra" };

/** The limit in the Fetch standard. */
export const MAX_REDIRECTS = 20;

const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const BODY_HEADERS = ["content-encoding", "content-language", "content-location", "content-type"];
const CREDENTIAL_HEADERS = ["authorization", "proxy-authorization", "cookie"];

export async function fetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const exchange = currentScope()?.exchange;
  const url = URL.parse(isRequest(input) ? input.url : String(input));
  if (url?.href === PURGE_URL) return await purge(exchange, new Request(input, init));
  if (url?.origin === BLOBS_ORIGIN) {
    return await fetchBlobs(exchange, url, new Request(input, init));
  }
  if (url !== null && exchange !== undefined) {
    if (isOwn(exchange, url)) {
      return await fetchOwn(exchange, traced(exchange, new Request(input, init)));
    }
    if (exchange.incoming.header("traceparent") !== undefined) {
      input = traced(exchange, new Request(input, init));
      // A `Request` keeps everything else, and its body can be given only once.
      init = undefined;
    }
  }
  return await nativeFetch(input, init);
}

const TRACE_PARENT = /^(?!ff)[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}(-|$)/;

/** Adds the visitor's W3C trace context, unless the function has given its own. */
function traced({ incoming }: Exchange, request: Request): Request {
  const parent = incoming.header("traceparent");
  if (parent !== undefined && TRACE_PARENT.test(parent) && !request.headers.has("traceparent")) {
    request.headers.set("traceparent", parent);
    const state = incoming.header("tracestate");
    if (state !== undefined) request.headers.set("tracestate", state);
  }
  return request;
}

function isOwn(exchange: Exchange, url: URL): boolean {
  const { origin, protocol } = url;
  if (protocol === "blob:") return false;
  if (origin === exchange.origin) return true;
  // The main URL leads to the published deploy, whichever of the site's hosts was visited.
  const { published, siteUrl } = exchange.about;
  return published && origin === siteUrl;
}

async function purge(exchange: Exchange | undefined, request: Request): Promise<Response> {
  if (exchange === undefined) throw new TypeError("purgeCache() works only during a request");
  const body = new Uint8Array(await request.arrayBuffer());
  return await exchange.edge.call(PURGE_PATH, { body, signal: request.signal });
}

/** The edge follows no redirect, so this does what the Fetch standard says of them. */
async function fetchOwn(exchange: Exchange, request: Request): Promise<Response> {
  const { headers, signal } = request;
  let { method } = request;
  let body = contentOf(request);
  body &&= await wholeIfReady(body);
  let url = new URL(request.url);
  const visited = [url.href];
  if (!headers.has("accept")) headers.set("accept", "*/*");

  while (true) {
    let response;
    if (isOwn(exchange, url)) {
      const onward: Onward = {
        url: url.pathname + url.search,
        method,
        headers: headersOf(request),
        body: body === null ? "none" : "attached",
      };
      response = await exchange.edge.call(FETCH_PATH, { onward, body, signal });
    } else {
      const init: RequestInit = { method, headers, body, signal, redirect: "manual" };
      response = await nativeFetch(url, init);
    }

    const { status } = response;
    const location = REDIRECTS.has(status) ? response.headers.get("location") : null;
    if (location === null || request.redirect === "manual") {
      return markFetched(response, visited);
    }
    await response.body?.cancel();
    if (request.redirect === "error") {
      throw new TypeError(`${url} redirects, and the redirect mode is "error"`);
    }
    if (visited.length > MAX_REDIRECTS) {
      throw new TypeError(`${request.url} redirects more than ${MAX_REDIRECTS} times`);
    }
    const target = new URL(location, url);
    if (target.protocol !== "http:" && target.protocol !== "https:") {
      throw new TypeError(`${url} redirects to a URL that is not HTTP`);
    }
    if (status === 303 ? method !== "HEAD" : status < 303 && method === "POST") {
      method = "GET";
      body = null;
      for (const name of BODY_HEADERS) headers.delete(name);
    }
    if (body instanceof ReadableStream) {
      throw new TypeError(`${url} redirects, and a streamed body cannot be sent again`);
    }
    if (target.origin !== url.origin) {
      for (const name of CREDENTIAL_HEADERS) headers.delete(name);
    }
    url = target;
    visited.push(url.href);
  }
}
