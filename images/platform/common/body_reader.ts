// Reads a body that is to be sent.

import { HIDES_WHOLE_BODIES, nextTurn } from "#runtime";
import { MAX_DATA_BYTES } from "./frames.ts";
import { logError } from "./log.ts";
import { joined } from "./received.ts";
import { type Scope, within } from "./scope.ts";
import type { Bytes, Content, Eventually } from "./types.ts";

const encoder = new TextEncoder();

export class BodyReader {
  readonly #reader: ReadableStreamDefaultReader<unknown>;
  /** What `readAhead` took, and the read that it left open. */
  readonly #ahead: Bytes[] = [];
  #open: Promise<Bytes | undefined> | undefined;
  #cancelled = false;

  /** A function's own stream is read in its `scope`, and a failure is logged there. */
  constructor(stream: ReadableStream<unknown>, private readonly scope?: Scope) {
    this.#reader = stream.getReader();
  }

  /** Gives nothing at the end. */
  read(): Eventually<Bytes | undefined> {
    if (this.#ahead.length > 0) return this.#ahead.shift();
    const open = this.#open;
    this.#open = undefined;
    return open ?? this.#readStream();
  }

  /** The whole body, if it ends without waiting for I/O. Otherwise `read` still gives all of it. */
  async readAhead(): Promise<Bytes | undefined> {
    const tooLate = nextTurn();
    // Each piece counts for something, so that endless empty ones end the loop too.
    for (let size = 0; size + this.#ahead.length <= MAX_DATA_BYTES;) {
      this.#open = this.#readStream();
      let piece;
      try {
        piece = await Promise.race([this.#open, tooLate]);
      } catch {
        return undefined;
      }
      if (piece === null) return undefined;
      if (piece === undefined) return joined(this.#ahead);
      this.#open = undefined;
      this.#ahead.push(piece);
      size += piece.length;
    }
    const last = this.#ahead.length === 1 && await Promise.race([this.#peek(), tooLate]);
    return last === undefined ? this.#ahead[0] : undefined;
  }

  cancel(reason?: unknown): void {
    const { scope } = this;
    this.#cancelled = true;
    if (scope === undefined) return void this.#reader.cancel(reason).catch(() => {});
    scope.exchange.abandoned = true;
    within(scope, () => this.#reader.cancel(reason)).catch((error) => logError(error, scope));
  }

  toStream(): ReadableStream<Uint8Array> {
    return new ReadableStream({
      pull: async (controller) => {
        const piece = await this.read();
        if (this.#cancelled) return;
        if (piece === undefined) controller.close();
        else controller.enqueue(piece);
      },
      cancel: (reason) => this.cancel(reason),
    }, { highWaterMark: 0 });
  }

  /** A long text or buffer is one large piece, and then the end. */
  #peek(): Promise<Bytes | undefined | null> {
    return (this.#open = this.#readStream()).catch(() => null);
  }

  async #readStream(): Promise<Bytes | undefined> {
    const { scope } = this;
    try {
      const reading = scope ? within(scope, () => this.#reader.read()) : this.#reader.read();
      const { done, value } = await reading;
      return done ? undefined : toBytes(value);
    } catch (error) {
      if (scope !== undefined) logError(error, scope, "In the response stream: ");
      this.#reader.cancel(error).catch(() => {});
      throw error;
    }
  }
}

/** A body as bytes if it is all in memory, so that it has a length and can be sent again. */
export function wholeIfReady(content: Content): Eventually<Content> {
  if (!HIDES_WHOLE_BODIES || !(content instanceof ReadableStream)) return content;
  const reader = new BodyReader(content);
  return reader.readAhead().then((whole) => whole ?? reader.toStream());
}

function toBytes(chunk: unknown): Bytes {
  if (chunk instanceof Uint8Array) return chunk as Bytes;
  if (typeof chunk === "string") return encoder.encode(chunk);
  if (chunk instanceof ArrayBuffer) return new Uint8Array(chunk);
  throw new TypeError("Each chunk of a response must be a Uint8Array");
}
