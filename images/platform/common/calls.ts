// The asking end of a link, which carries an instance's callbacks to the agent.
//
// `fetch` would cost several times as much as all the rest of a request that calls `next()`.

import {
  ABORT,
  CANCEL,
  DATA,
  END,
  HEAD,
  type HeadFrame,
  Inbox,
  MAX_DATA_BYTES,
  MAX_HEAD_BYTES,
  PREFACE,
  type RequestFrame,
  sizeOf,
  WINDOW_BYTES,
} from "./frames.ts";
import { joined, receivedStream } from "./received.ts";
import { withoutScope } from "./scope.ts";
import { Table } from "./table.ts";
import type { Bytes, Socket } from "./types.ts";
import { MAX_LINKED_CALLBACKS } from "./wire.ts";
import { Writer } from "./writer.ts";

export interface Answer extends HeadFrame {
  content: ReadableStream<Uint8Array> | Bytes;
}

const LAST_NUMBER = 0xffff_ffff;

/** Lets go of a body that was dropped unread. */
const dropped = new FinalizationRegistry<Call>((call) => call.cancel());

/** One connection. */
export class CallLink {
  closed = false;
  readonly #calls = new Table<Call>();
  readonly #writer: Writer;
  #last = 0;
  /** A call whose head has come. It is answered a moment later, since its body may be right behind. */
  #newest: Call | undefined;
  readonly #socket: Promise<Socket>;
  readonly #reading: Promise<void>;

  constructor(socket: Promise<Socket>) {
    this.#socket = socket;
    this.#writer = new Writer(socket);
    this.#writer.outbox.putText(PREFACE);
    this.#writer.flush();
    // It outlasts the request that opens it.
    this.#reading = withoutScope(() => this.#read());
  }

  /** Gives nothing if the link has no room for this request. */
  send(request: RequestFrame, signal?: AbortSignal): Promise<Answer> | undefined {
    const fits = request.target.length + sizeOf(request.headers) <= MAX_HEAD_BYTES / 8 &&
      (request.body?.length ?? 0) <= MAX_DATA_BYTES;
    const full = this.#calls.size === MAX_LINKED_CALLBACKS || this.#last === LAST_NUMBER;
    if (!fits || full) return undefined;
    signal?.throwIfAborted();
    const number = ++this.#last;
    this.#writer.outbox.putRequest(number, request);
    this.#writer.flush();
    return new Promise((resolve, reject) => {
      this.#calls.add(new Call(this, number, { resolve, reject }, signal));
    });
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.#socket.then((socket) => socket.close()).catch(() => {});
    await this.#reading;
  }

  /** For a call. */
  giveCredit(number: number, bytes: number): void {
    this.#writer.outbox.putCredit(number, bytes);
    this.#writer.flush();
  }

  /** For a call that has ended. The agent is told if it may not know. */
  forget(number: number, tell: boolean): void {
    this.#calls.delete(number);
    if (tell) {
      this.#writer.outbox.put(CANCEL, number);
      this.#writer.flush();
    }
    if (this.#last === LAST_NUMBER && this.#calls.size === 0) this.close();
  }

  async #read(): Promise<void> {
    const inbox = new Inbox();
    try {
      const socket = await this.#socket;
      for (let count; (count = await socket.read(inbox.room())) > 0;) {
        inbox.add(count);
        while (inbox.take()) this.#receive(inbox);
        // The rest of a frame that has begun is already on its way.
        if (inbox.isEmpty) this.#answerNewest();
      }
    } catch {
      // Each call fails below.
    }
    this.close();
    for (const call of this.#calls.values()) {
      call.fail(new TypeError("The connection to the edge was lost"));
    }
  }

  #receive(inbox: Inbox): void {
    const call = this.#calls.get(inbox.stream);
    if (call !== this.#newest) this.#answerNewest();
    if (call === undefined) return;
    if (inbox.kind === HEAD) {
      call.head = inbox.head();
      this.#newest = call;
    } else if (inbox.kind === DATA) {
      call.add(inbox.payload().slice());
    } else if (inbox.kind === END) {
      call.end();
    } else if (inbox.kind === ABORT) {
      call.fail(new TypeError("The response broke off"));
    }
  }

  #answerNewest(): void {
    this.#newest?.answer();
    this.#newest = undefined;
  }
}

interface Asker {
  resolve(answer: Answer): void;
  reject(reason: unknown): void;
}

/** One exchange. Once it is answered it must not lead to its body, which could then never be collected. */
class Call {
  head: HeadFrame | undefined;
  #asker: Asker | undefined;
  #pieces: Bytes[] = [];
  /** Bytes that have been read, and for which no credit has gone back. */
  #taken = 0;
  #over = false;
  #failure: { reason: unknown } | undefined;
  /** Set while its reader waits. */
  #wake: (() => void) | undefined;

  constructor(
    private readonly link: CallLink,
    readonly number: number,
    asker: Asker,
    private readonly signal: AbortSignal | undefined,
  ) {
    this.#asker = asker;
    signal?.addEventListener("abort", this);
  }

  /** The signal's. */
  handleEvent(): void {
    this.#failure = { reason: this.signal!.reason };
    this.#asker?.reject(this.#failure.reason);
    this.#asker = undefined;
    this.cancel();
  }

  add(piece: Bytes): void {
    if (piece.length > 0) this.#pieces.push(piece);
    this.#wake?.();
  }

  end(): void {
    this.#finish(false);
    this.answer();
  }

  /** What came before the failure can still be read. */
  fail(reason: unknown): void {
    this.#failure = { reason };
    this.#finish(false);
    this.answer();
  }

  cancel(): void {
    this.#pieces = [];
    this.#finish(true);
  }

  answer(): void {
    const asker = this.#asker;
    if (asker === undefined) return;
    this.#asker = undefined;
    if (this.head === undefined) return asker.reject(this.#failure?.reason);
    const { status, length, headers } = this.head;
    asker.resolve({ status, length, headers, content: this.#content() });
  }

  #content(): Answer["content"] {
    // An empty one may answer a HEAD, whose length is not its body's.
    if (this.#over && this.#failure === undefined && this.#pieces.length > 0) {
      return joined(this.#pieces);
    }
    const stream = receivedStream(() => this.#next(), () => this.cancel());
    if (!this.#over) dropped.register(stream, this);
    return stream;
  }

  async #next(): Promise<Bytes | undefined> {
    while (this.#pieces.length === 0 && !this.#over) {
      await new Promise<void>((resolve) => this.#wake = resolve);
      this.#wake = undefined;
    }
    const piece = this.#pieces.shift();
    if (piece === undefined && this.#failure !== undefined) throw this.#failure.reason;
    this.#taken += piece?.length ?? 0;
    if (this.#taken >= WINDOW_BYTES / 4 && !this.#over) {
      this.link.giveCredit(this.number, this.#taken);
      this.#taken = 0;
    }
    return piece;
  }

  #finish(tell: boolean): void {
    if (this.#over) return;
    this.#over = true;
    this.signal?.removeEventListener("abort", this);
    this.link.forget(this.number, tell);
    this.#wake?.();
  }
}
