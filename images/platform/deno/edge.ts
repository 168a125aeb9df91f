// Callbacks to the edge that sent a request, by way of the agent.

import type { Agent } from "./agent.ts";
import type { Answer } from "./calls.ts";
import { innerResponse, responseOf } from "./internals.ts";
import {
  CACHE_MISS,
  FAILED,
  type HeaderList,
  ONWARD,
  type Onward,
  PREFIX,
  REASON,
  RETURN,
  toHeader,
  TOKEN,
} from "../common/wire.ts";

/** Deno's own `fetch`. The global one is replaced. */
export const nativeFetch = globalThis.fetch;

/** For requests over a socket that the client fixes. Deno would look up a name even so. */
const SOCKET_ORIGIN = "http://127.0.0.1";

const BODILESS = new Set([204, 205, 304]);

const encoder = new TextEncoder();

export interface Callback {
  onward?: Onward;
  body?: ReadableStream | Uint8Array<ArrayBuffer> | string | null;
  headers?: HeaderList;
  signal?: AbortSignal;
}

export class Edge {
  constructor(
    private readonly agent: Agent,
    private readonly token: string,
    private readonly returnTo: string,
  ) {}

  /** The edge's answer, with mutable headers and none of ours. Rejects if it has no answer. */
  async call(path: string, callback: Callback = {}): Promise<Response> {
    return clean(await this.#send(path, callback));
  }

  /** As `call`, for a path that can report a cache miss. */
  async lookUp(path: string, callback: Callback): Promise<Response | undefined> {
    const response = await this.#send(path, callback);
    if (!has(response, CACHE_MISS)) return clean(response);
    await response.arrayBuffer();
  }

  async #send(path: string, { onward, body, headers = [], signal }: Callback): Promise<Response> {
    headers.push([TOKEN, this.token], [RETURN, this.returnTo]);
    if (onward !== undefined) headers.push([ONWARD, toHeader(onward)]);
    if (typeof body === "string") body = encoder.encode(body);
    const linked = body instanceof ReadableStream ? undefined : this.agent.link().send(
      { method: "POST", target: path, headers, body: body ?? undefined },
      signal,
    );
    const response = linked ? fromLink(await linked) : forgetCoding(
      await nativeFetch(SOCKET_ORIGIN + path, {
        method: "POST",
        headers,
        body,
        signal,
        redirect: "manual",
        client: this.agent.httpClient(),
      }),
    );
    if (has(response, FAILED)) throw new TypeError(await response.text());
    return response;
  }
}

/** What `fetch` would have made of it. */
function fromLink({ status, length, headers, body }: Answer): Response {
  const reason = headers.find(([name]) => name === REASON)?.[1];
  if (BODILESS.has(status)) {
    body.stream.cancel().catch(() => {});
    return responseOf(status, headers, null, reason);
  }
  const lines = headers.filter(([name]) => name !== "content-length");
  if (length !== undefined) lines.push(["content-length", String(length)]);
  return responseOf(status, lines, body, reason);
}

function has(response: Response, header: string): boolean {
  return innerResponse(response).headerList.some(([name]) => name === header);
}

function clean(response: Response): Response {
  const { status, statusMessage, headerList, body } = innerResponse(response);
  const headers = headerList.filter(([name]) => name !== "via" && !isPrivate(name));
  return responseOf(status, headers, body, statusMessage);
}

const HOP_BY_HOP = new Set(["connection", "keep-alive", "transfer-encoding"]);

/** Whether a lower-case header name belongs to one link, and so must not cross the instance. */
export function isPrivate(name: string): boolean {
  return name.startsWith(PREFIX) || HOP_BY_HOP.has(name);
}

/**
 * Makes the headers of a response that `fetch` has decoded describe the decoded bytes. Otherwise
 * `new Response(text, response)` would label plain text as compressed.
 */
export function forgetCoding(response: Response): Response {
  const inner = innerResponse(response);
  if (inner.bodyDecoded) {
    const list = inner.headerList;
    const kept = list.filter(([name]) => name !== "content-encoding" && name !== "content-length");
    list.splice(0, list.length, ...kept);
  }
  return response;
}
