// Requests and responses, taken apart and put together through their public API.

import type { Content, Reply } from "../common/types.ts";
import type { HeaderList } from "../common/wire.ts";

/** Whether a body that is all in memory can be had only as a stream. */
export const HIDES_WHOLE_BODIES: boolean = true;

// Frameworks replace these globals with their own.
const { fetch, Request, Response } = globalThis;

/** The content codings that `fetch` undoes. */
const DECODED = /^((x-)?gzip|deflate|br|zstd|[\s,])+$/i;

const encoder = new TextEncoder();

/** The streams of responses that `fetch` gave. */
const fetched = new WeakSet<ReadableStream>();

export function isRequest(value: unknown): value is Request {
  return value instanceof Request;
}

export function isResponse(value: unknown): value is Response {
  return value instanceof Response || value instanceof globalThis.Response;
}

/** Node holds no response ready to send. */
export function isPlain(_response: Response): boolean {
  return false;
}

/** Whether the response's body has been read, locked or sent. */
export function isSpent(response: Response): boolean {
  return response.bodyUsed || response.body?.locked === true;
}

/** Whether the stream's bytes come from a socket, with none of a function's code. */
export function isNative(stream: ReadableStream): boolean {
  return fetched.has(stream);
}

export function headersOf(message: Request | Response): HeaderList {
  return [...message.headers];
}

export function contentOf(message: Request | Response): Content | null {
  return message.body;
}

export function takeResponse(response: Response): Reply {
  return { status: response.status, headers: headersOf(response), content: response.body };
}

/** A response with mutable headers. */
export function responseOf(
  status: number,
  headers: HeaderList,
  content: Content | null,
  statusText = "",
): Response {
  // As bytes, a string does not bring a content type with it.
  const body = typeof content === "string" ? encoder.encode(content) : content;
  if (status >= 200 && status <= 599) return new Response(body, { status, headers, statusText });
  const response = new Response(body, { headers, statusText });
  return Object.defineProperties(response, { status: { value: status }, ok: { value: false } });
}

/** A response with the same body, and mutable headers of its own. */
export function copyOf(response: Response): Response {
  return responseOf(response.status, headersOf(response), response.body, response.statusText);
}

/** Makes `response` say that it came from the last of `urls`, by way of the others. */
export function markFetched(response: Response, urls: string[]): Response {
  return Object.defineProperties(response, {
    type: { value: "basic", configurable: true },
    url: { value: urls.at(-1)?.split("#", 1)[0], configurable: true },
    redirected: { value: urls.length > 1, configurable: true },
  });
}

/**
 * The headers of a response that it has decoded describe the decoded bytes. Otherwise
 * `new Response(text, response)` would label plain text as compressed.
 */
export async function nativeFetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const response = await fetch(input, init);
  if (response.body === null) return response;
  fetched.add(response.body);
  if (!DECODED.test(response.headers.get("content-encoding") ?? "")) return response;
  const headers = new Headers(response.headers);
  headers.delete("content-encoding");
  headers.delete("content-length");
  return Object.defineProperty(response, "headers", { value: headers });
}
