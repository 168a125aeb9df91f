// Requests and responses, taken apart and put together without the cost of the public API.

import { receivedStream } from "../common/received.ts";
import type { Bytes, Content, Reply } from "../common/types.ts";
import type { HeaderList } from "../common/wire.ts";
import { withOwnBoundary } from "./form_boundary.ts";
import {
  DenoBody,
  type InnerBody,
  innerBody,
  innerRequest,
  innerResponse,
  isPlain,
  isRequest,
  responseOver,
  takePlain,
} from "./internals.ts";

export { isNative, isPlain, isRequest, isResponse, isSpent } from "./internals.ts";

/** Whether a body that is all in memory can be had only as a stream. */
export const HIDES_WHOLE_BODIES: boolean = false;

/** Deno's own. The global one is replaced. */
const { fetch } = globalThis;

/** The bytes behind each stream that a {@link WholeBody} has made. */
const wholeStreams = new WeakMap<ReadableStream, Bytes>();

/** It gets a stream only if one is asked for, which `text()` and sending it on do not. */
class WholeBody extends DenoBody {
  constructor(bytes: Bytes) {
    super({ body: bytes, consumed: false });
    this.length = bytes.length;
  }

  override get stream(): ReadableStream<Uint8Array> {
    const held = this.streamOrStatic;
    if (!(held instanceof ReadableStream) && !held.consumed) {
      const bytes = held.body as Bytes;
      const unread = bytes.length > 0 ? [bytes] : [];
      // A copy, since a clone of the response shares these.
      this.streamOrStatic = receivedStream(() => unread.pop()?.slice());
      wholeStreams.set(this.streamOrStatic, bytes);
    }
    return super.stream;
  }
}

function inner(message: Request | Response): { headerList: HeaderList; body: InnerBody | null } {
  return isRequest(message) ? innerRequest(message) : innerResponse(message);
}

export function headersOf(message: Request | Response): HeaderList {
  return inner(message).headerList;
}

/** The body's stream, or its bytes if they are all in memory. Bytes stay there after a read. */
export function contentOf(message: Request | Response): Content | null {
  const held = inner(message).body?.streamOrStatic ?? null;
  return held === null || held instanceof ReadableStream ? held : held.body;
}

/** Takes a response apart to be sent, after which its body counts as used. */
export function takeResponse(response: Response): Reply {
  if (isPlain(response)) return takePlain(response);
  const { status, headerList: headers, body } = innerResponse(response);
  const held = body?.streamOrStatic;
  if (held === undefined) return { status, headers, content: null };
  if (held instanceof ReadableStream) {
    return { status, headers, content: wholeStreams.get(held) ?? held };
  }
  held.consumed = true;
  return { status, headers, content: held.body };
}

/** A response with mutable headers. It takes `headers` and `content` without a copy. */
export function responseOf(
  status: number,
  headers: HeaderList,
  content: Content | null,
  statusText = "",
): Response {
  if (content instanceof Uint8Array) {
    return responseOver(status, headers, new WholeBody(content), statusText);
  }
  return responseOver(status, headers, content === null ? null : innerBody(content), statusText);
}

/** A response with the same body, and mutable headers of its own. */
export function copyOf(response: Response): Response {
  const { status, statusMessage, headerList, body } = innerResponse(response);
  const headers: HeaderList = headerList.map(([name, value]) => [name, value]);
  return responseOver(status, headers, body, statusMessage);
}

/** Makes `response` say that it came from the last of `urls`, by way of the others. */
export function markFetched(response: Response, urls: string[]): Response {
  Object.assign(innerResponse(response), { type: "basic", urlList: urls });
  return response;
}

/**
 * The headers of a response that it has decoded describe the decoded bytes. Otherwise
 * `new Response(text, response)` would label plain text as compressed.
 */
export async function nativeFetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const response = await fetch(input, withOwnBoundary(init));
  const { bodyDecoded, headerList: list } = innerResponse(response);
  if (bodyDecoded) {
    const kept = list.filter(([name]) => name !== "content-encoding" && name !== "content-length");
    list.splice(0, list.length, ...kept);
  }
  return response;
}
