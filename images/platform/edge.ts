// Callbacks to the edge that sent a request, by way of the agent.

import { innerResponse, responseOf } from "./internals.ts";
import {
  CACHE_MISS,
  FAILED,
  type HeaderList,
  ONWARD,
  type Onward,
  PREFIX,
  RETURN,
  toHeader,
  TOKEN,
} from "./wire.ts";

/** Deno's own `fetch`. The global one is replaced. */
export const nativeFetch = globalThis.fetch;

/** For requests over a socket that the client fixes. Deno would look up a name even so. */
export const SOCKET_ORIGIN = "http://127.0.0.1";

export interface Callback {
  onward?: Onward;
  body?: BodyInit | null;
  headers?: HeaderList;
  signal?: AbortSignal;
}

export class Edge {
  constructor(
    private readonly agent: Deno.HttpClient,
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
    if (!response.headers.has(CACHE_MISS)) return clean(response);
    await response.arrayBuffer();
  }

  async #send(path: string, { onward, body, headers = [], signal }: Callback): Promise<Response> {
    headers.push([TOKEN, this.token], [RETURN, this.returnTo]);
    if (onward !== undefined) headers.push([ONWARD, toHeader(onward)]);
    const response = await nativeFetch(SOCKET_ORIGIN + path, {
      method: "POST",
      headers,
      body,
      signal,
      redirect: "manual",
      client: this.agent,
    });
    if (response.headers.has(FAILED)) throw new TypeError(await response.text());
    return response;
  }
}

function clean(response: Response): Response {
  const { status, statusMessage, headerList, body } = innerResponse(forgetCoding(response));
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
