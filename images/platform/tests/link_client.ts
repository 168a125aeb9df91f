// The agent's end of a link, as a kind of `fetch`.

import assert from "node:assert/strict";
import {
  ABORT,
  CANCEL,
  CREDIT,
  DATA,
  END,
  HEAD,
  Inbox,
  Outbox,
  PREFACE,
} from "../common/frames.ts";
import { latin1, socketOf } from "../deno/sockets.ts";

interface Pending {
  head: PromiseWithResolvers<Response>;
  body?: ReadableStreamDefaultController<Uint8Array>;
  /** Bytes for which no credit has gone back. */
  owed: number;
}

export class LinkClient {
  /** Body bytes that have come, in all responses. */
  received = 0;
  readonly #pending = new Map<number, Pending>();
  readonly #outbox = new Outbox();
  readonly #reading: Promise<void>;
  #writing = Promise.resolve();
  #last = 0;

  static async connect(path: string): Promise<LinkClient> {
    return new LinkClient(await Deno.connect({ transport: "unix", path }));
  }

  private constructor(private readonly socket: Deno.Conn) {
    this.#outbox.putText(PREFACE);
    this.#reading = this.#read().catch(() => {});
  }

  /** Requests that are sent with no `await` between them share one write. */
  send(target: string, { method = "GET", headers, body, signal }: RequestInit): Promise<Response> {
    assert.ok(body == null || typeof body === "string");
    const number = ++this.#last;
    const head = Promise.withResolvers<Response>();
    this.#pending.set(number, { head, owed: 0 });
    const bytes = body ? new TextEncoder().encode(body) : undefined;
    const lines = [...new Headers(headers)];
    this.#outbox.putRequest(number, { method, target, headers: lines, body: bytes });
    this.#flush();
    signal?.addEventListener("abort", () => {
      this.#cancel(number);
      head.reject(signal.reason);
    });
    return head.promise;
  }

  async close(): Promise<void> {
    await this.#writing;
    this.socket.close();
    await this.#reading;
  }

  #flush(): void {
    const write = () => socketOf(this.socket).write(this.#outbox.take().slice());
    this.#writing = this.#writing.then(write).catch(() => {});
  }

  #cancel(number: number): void {
    this.#pending.delete(number);
    this.#outbox.put(CANCEL, number);
    this.#flush();
  }

  async #read(): Promise<void> {
    const inbox = new Inbox();
    for (let count; (count = await this.socket.read(inbox.room())) !== null;) {
      inbox.add(count);
      while (inbox.take()) this.#receive(inbox.kind, inbox.stream, inbox.payload().slice());
    }
  }

  #receive(kind: number, number: number, payload: Uint8Array): void {
    const pending = this.#pending.get(number);
    if (pending === undefined) return;
    if (kind === HEAD) {
      pending.head.resolve(this.#response(number, pending, payload));
    } else if (kind === DATA) {
      this.received += payload.length;
      pending.owed += payload.length;
      pending.body!.enqueue(payload);
    } else if (kind === END) {
      pending.body?.close();
    } else if (kind === ABORT) {
      pending.head.reject(new Error("no response"));
      pending.body?.error(new Error("the response broke off"));
    }
  }

  /** The length that the head states becomes the header `x-length-stated`. */
  #response(number: number, pending: Pending, head: Uint8Array): Response {
    const view = new DataView(head.buffer);
    const status = view.getUint16(0, true);
    const headers = new Headers({ "x-length-stated": String(view.getBigInt64(2, true)) });
    let at = 14;
    const string = () => latin1(head.subarray(at + 4, at += 4 + view.getUint32(at, true)));
    while (at < head.length) headers.append(string(), string());
    if ([204, 205, 304].includes(status)) return new Response(null, { status, headers });

    const body = new ReadableStream<Uint8Array>({
      start: (controller) => void (pending.body = controller),
      pull: () => {
        this.#outbox.put(CREDIT, number, new Uint8Array(Uint32Array.of(pending.owed).buffer));
        pending.owed = 0;
        this.#flush();
      },
      cancel: () => this.#cancel(number),
    }, { highWaterMark: 0 });
    return new Response(body, { status, headers });
  }
}
