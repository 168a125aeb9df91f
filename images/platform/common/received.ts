// The bodies of callbacks' responses. Their streams are of bytes, as those of `fetch` are.

import type { Bytes, Eventually } from "./types.ts";

const streams = new WeakSet<ReadableStream>();

export function isReceived(stream: ReadableStream): boolean {
  return streams.has(stream);
}

/** `next` gives pieces that are not empty, and that the stream may keep, and then nothing. */
export function receivedStream(
  next: () => Eventually<Bytes | undefined>,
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
  streams.add(stream);
  return stream;
}

export function joined(pieces: Bytes[]): Bytes {
  if (pieces.length === 1) return pieces[0];
  const whole = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  let at = 0;
  for (const piece of pieces) {
    whole.set(piece, at);
    at += piece.length;
  }
  return whole;
}
