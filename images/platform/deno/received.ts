// The bodies of callbacks' responses. Their streams are of bytes, as those of `fetch` are.

import { DenoBody, type InnerBody, isNative } from "./internals.ts";

type Bytes = Uint8Array<ArrayBuffer>;

/** Each stream that is made here, with its bytes if they are all in memory. */
const streams = new WeakMap<ReadableStream, Bytes | undefined>();

/** Whether reading the stream may run a function's code. */
export function isScripted(stream: ReadableStream): boolean {
  return !streams.has(stream) && !isNative(stream);
}

/** The same body without its stream, if it is one that came whole. The stream must be unread. */
export function asWhole(content: unknown): InnerBody | undefined {
  const bytes = content instanceof ReadableStream ? streams.get(content) : undefined;
  return bytes && new WholeBody(bytes);
}

/** `next` gives pieces that are not empty, and that the stream may keep, and then nothing. */
export function receivedStream(
  next: () => Promise<Bytes | undefined> | Bytes | undefined,
  cancel?: () => void,
): ReadableStream<Uint8Array> {
  const stream = new ReadableStream({
    type: "bytes",
    async pull(controller) {
      const piece = await next();
      if (piece !== undefined) return controller.enqueue(piece);
      controller.close();
      controller.byobRequest?.respond(0);
    },
    cancel,
  });
  streams.set(stream, undefined);
  return stream;
}

/** It gets a stream only if one is asked for, which `text()` and sending it on do not. */
export class WholeBody extends DenoBody {
  constructor(bytes: Bytes) {
    super({ body: bytes, consumed: false });
    this.length = bytes.length;
  }

  override get stream(): ReadableStream<Uint8Array> {
    const held = this.streamOrStatic;
    if (!(held instanceof ReadableStream) && !held.consumed) {
      const bytes = held.body as Bytes;
      const unread = [bytes];
      // A copy, since a clone of the response shares these.
      this.streamOrStatic = receivedStream(() => unread.pop()?.slice());
      streams.set(this.streamOrStatic, bytes);
    }
    return super.stream;
  }
}
