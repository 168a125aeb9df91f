// Callbacks to the edge that sent a request, by way of the agent.

import { responseOf } from "#runtime";
import type { Agent } from "./agent.ts";
import { wholeIfReady } from "./body_reader.ts";
import type { Answer } from "./calls.ts";
import type { Content, Reply } from "./types.ts";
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
} from "./wire.ts";

const BODILESS = new Set([204, 205, 304]);

const encoder = new TextEncoder();

export interface Callback {
  onward?: Onward;
  body?: Content | null;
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
    return toResponse(await this.#send(path, callback));
  }

  /** As `call`, for a path that can report a cache miss. */
  async lookUp(path: string, callback: Callback): Promise<Response | undefined> {
    const reply = await this.#send(path, callback);
    if (!has(reply, CACHE_MISS)) return toResponse(reply);
    await toResponse(reply).arrayBuffer();
  }

  async #send(path: string, { onward, body, headers = [], signal }: Callback): Promise<Reply> {
    headers.push([TOKEN, this.token], [RETURN, this.returnTo]);
    if (onward !== undefined) headers.push([ONWARD, toHeader(onward)]);
    if (body instanceof ReadableStream) body = await wholeIfReady(body);
    if (typeof body === "string") body = encoder.encode(body);
    const linked = body instanceof ReadableStream ? undefined : this.agent.link().send(
      { method: "POST", target: path, headers, body: body ?? undefined },
      signal,
    );
    const reply = linked
      ? fromLink(await linked)
      : await this.agent.httpClient().post(path, headers, body ?? undefined, signal);
    if (has(reply, FAILED)) throw new TypeError(await toResponse(reply).text());
    return reply;
  }
}

/** With the length that HTTP would have given it. */
function fromLink({ status, length, headers, content }: Answer): Reply {
  if (BODILESS.has(status)) return { status, headers, content };
  const lines = headers.filter(([name]) => name !== "content-length");
  if (length !== undefined) lines.push(["content-length", String(length)]);
  return { status, headers: lines, content };
}

function has({ headers }: Reply, header: string): boolean {
  return headers.some(([name]) => name === header);
}

function toResponse({ status, headers, content }: Reply): Response {
  const reason = headers.find(([name]) => name === REASON)?.[1];
  const lines = headers.filter(([name]) => name !== "via" && !isPrivate(name));
  if (!BODILESS.has(status)) return responseOf(status, lines, content, reason);
  if (content instanceof ReadableStream) content.cancel().catch(() => {});
  return responseOf(status, lines, null, reason);
}

const HOP_BY_HOP = new Set(["connection", "keep-alive", "transfer-encoding"]);

/** Whether a lower-case header name belongs to one link, and so must not cross the instance. */
export function isPrivate(name: string): boolean {
  return name.startsWith(PREFIX) || HOP_BY_HOP.has(name);
}
