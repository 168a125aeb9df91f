// The answering end of a link from the agent: many exchanges on one connection.
//
// Requests that arrive together share one read, and their responses one write. `lib/net/src/mux` is
// the other end, and checks all that this one sends.

import { afterMicrotasks } from "#runtime";
import { BodyReader } from "./body_reader.ts";
import {
  ABORT,
  CANCEL,
  CREDIT,
  DATA,
  END,
  Inbox,
  MAX_DATA_BYTES,
  MAX_HEAD_BYTES,
  PREFACE,
  REQUEST,
  type RequestFrame,
  sizeOf,
  WINDOW_BYTES,
} from "./frames.ts";
import type { Outgoing } from "./invoke.ts";
import { currentScope, within } from "./scope.ts";
import { Table } from "./table.ts";
import type { Arrival, Eventually, Socket } from "./types.ts";
import type { HeaderList } from "./wire.ts";
import { Writer } from "./writer.ts";

export type Answer = (arrival: Arrival, frame: RequestFrame) => Eventually<Outgoing>;

/** While this much waits to be written, long bodies pause. */
const BACKLOG_BYTES = MAX_DATA_BYTES;
/** After working this long on one read's requests, it sends the answers that it has. */
const TURN_MS = 2;

const { now } = Date;
const encoder = new TextEncoder();
/** Texts that fit one frame are encoded here, since a new buffer costs more than the rest of a response. */
const scratch = new Uint8Array(MAX_DATA_BYTES);

/** Serves one connection until it closes. */
export async function serveLink(socket: Socket, answer: Answer): Promise<void> {
  const link = new Link(socket, answer);
  try {
    await link.run();
  } catch {
    // The agent has hung up, or is of another release, and it reports that itself.
  }
  link.close();
  socket.close();
}

/** One request, until its response has been sent or nobody wants it. */
class Stream implements Arrival {
  credit = WINDOW_BYTES;
  cancelled = false;
  /** Set while it waits for credit. */
  resume: (() => void) | undefined;
  #listeners: (() => void)[] | undefined;

  constructor(readonly number: number, readonly method: string, readonly headerList: HeaderList) {}

  onCancel(callback: () => void): void {
    if (this.cancelled) return callback();
    // What the function does about it is logged under that function.
    const scope = currentScope();
    (this.#listeners ??= []).push(scope ? () => within(scope, callback) : callback);
  }

  cancel(): void {
    this.cancelled = true;
    this.resume?.();
    for (const callback of this.#listeners ?? []) callback();
  }
}

class Link {
  readonly #streams = new Table<Stream>();
  readonly #writer: Writer;

  constructor(private readonly socket: Socket, private readonly answer: Answer) {
    this.#writer = new Writer(socket);
  }

  async run(): Promise<void> {
    const inbox = new Inbox();
    let preface: string | undefined;
    for (let count; (count = await this.socket.read(inbox.room())) > 0;) {
      inbox.add(count);
      preface ??= inbox.takeText(PREFACE.length);
      if (preface === undefined) continue;
      if (preface !== PREFACE) return;
      let began = now();
      while (inbox.take()) {
        if (now() - began >= TURN_MS) {
          await afterMicrotasks();
          began = now();
        }
        this.#receive(inbox);
      }
    }
  }

  close(): void {
    for (const stream of this.#streams.values()) stream.cancel();
  }

  #receive(inbox: Inbox): void {
    if (inbox.kind === REQUEST) return this.#begin(inbox.stream, inbox.request());
    const stream = this.#streams.get(inbox.stream);
    if (stream === undefined) return;
    if (inbox.kind === CREDIT) {
      stream.credit += inbox.credit();
      stream.resume?.();
    } else if (inbox.kind === CANCEL) {
      this.#streams.delete(stream.number);
      stream.cancel();
    }
  }

  #begin(number: number, frame: RequestFrame): void {
    const stream = new Stream(number, frame.method, frame.headers);
    const response = this.answer(stream, frame);
    if (response instanceof Promise) {
      this.#streams.add(stream);
      response.then((response) => this.#respond(stream, response), () => this.#end(stream, ABORT));
    } else {
      this.#respond(stream, response);
    }
  }

  #respond(stream: Stream, response: Outgoing): void {
    try {
      this.#send(stream, response);
    } catch {
      this.#end(stream, ABORT);
    }
  }

  #send(stream: Stream, { status, headers, content }: Outgoing): void {
    let body = typeof content === "string" ? encode(content) : content;
    if (body instanceof ReadableStream) body = new BodyReader(body);
    const tooLarge = sizeOf(headers) > MAX_HEAD_BYTES;
    if (stream.cancelled || tooLarge || stream.method === "HEAD") {
      if (body instanceof BodyReader) body.cancel();
      if (stream.cancelled || tooLarge) return this.#end(stream, ABORT);
      const length: HeaderList = body instanceof Uint8Array
        ? [["content-length", String(body.length)]]
        : [];
      this.#writer.outbox.putHead(stream.number, status, 0, [...headers, ...length]);
      return this.#end(stream, END);
    }

    if (body instanceof BodyReader) {
      const stated = headers.find(([name]) => name.toLowerCase() === "content-length");
      return this.#sendLong(stream, status, headers, body, stated && Number(stated[1]));
    }
    const length = body?.length ?? 0;
    if (body !== null && length > MAX_DATA_BYTES) {
      const reader = new BodyReader(ReadableStream.from([body]));
      return this.#sendLong(stream, status, headers, reader, length);
    }
    this.#writer.outbox.putHead(stream.number, status, length, headers);
    if (length > 0) this.#writer.outbox.put(DATA, stream.number, body!);
    this.#end(stream, END);
  }

  #sendLong(
    stream: Stream,
    status: number,
    headers: HeaderList,
    reader: BodyReader,
    length: number | undefined,
  ): void {
    this.#streams.add(stream);
    stream.onCancel(() => reader.cancel());
    this.#writer.outbox.putHead(stream.number, status, length, headers);
    this.#writer.flush();
    this.#pump(stream, reader, length ?? Infinity).catch(() => this.#end(stream, ABORT));
  }

  async #pump(stream: Stream, reader: BodyReader, left: number) {
    while (left > 0) {
      let rest = await reader.read();
      if (rest === undefined) break;
      left -= rest.length;
      while (rest.length > 0 && !stream.cancelled) {
        if (stream.credit === 0) {
          await new Promise<void>((resolve) => stream.resume = resolve);
        } else if (this.#writer.outbox.length >= BACKLOG_BYTES) {
          await this.#writer.flushing;
        } else {
          const size = Math.min(rest.length, stream.credit, MAX_DATA_BYTES);
          this.#writer.outbox.putData(stream.number, rest.subarray(0, size));
          this.#writer.flush();
          stream.credit -= size;
          rest = rest.subarray(size);
        }
      }
    }
    // The end goes with the last byte, after which the agent would take its absence for a loss.
    this.#end(stream, END);
    // A connection that a body came on is used again only once the body has been read to its end.
    if (left === 0) Promise.resolve(reader.read()).catch(() => {});
  }

  #end(stream: Stream, kind: number): void {
    if (stream.cancelled) return;
    this.#streams.delete(stream.number);
    this.#writer.outbox.put(kind, stream.number);
    this.#writer.flush();
  }
}

/** The result may be good only until the next call. */
function encode(text: string): Uint8Array {
  if (text.length > scratch.length) return encoder.encode(text);
  const { read, written } = encoder.encodeInto(text, scratch);
  return read === text.length ? scratch.subarray(0, written) : encoder.encode(text);
}
