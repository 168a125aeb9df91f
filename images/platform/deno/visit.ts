// The visitor's request, as functions see it.

import type { Exchange } from "./exchange.ts";
import { type InnerBody, innerBody, type InnerRequest, type ServedRequest } from "./internals.ts";
import { BODY_PATH, type HeaderList } from "../common/wire.ts";

/** An invocation as it came, over a link or over HTTP. */
export type Arrival = Omit<ServedRequest, "body" | "url">;

/** Stands behind the `Request` that a chain shares. Each part is made when it is first used. */
export class Visit implements InnerRequest {
  readonly method: string;
  // What `fetch(request)` and `request.clone()` expect to find.
  readonly redirectMode = "follow";
  readonly redirectCount = 0;
  readonly clientRid = null;
  readonly blobUrlEntry = null;

  readonly #exchange: Exchange;
  readonly #served: Arrival;
  readonly #received: HeaderList;
  #headers: HeaderList | undefined;
  #body: InnerBody | null | undefined;
  #pulled: ReadableStream<Uint8Array> | undefined;
  #upgrade: PromiseWithResolvers<number> | undefined;

  constructor(exchange: Exchange, served: Arrival, headers: HeaderList) {
    this.method = served.method;
    this.#exchange = exchange;
    this.#served = served;
    this.#received = headers;
  }

  url(): string {
    return this.#exchange.call.url;
  }

  /** `Headers` edits this list and its pairs in place. */
  get headerList(): HeaderList {
    return this.#headers ??= this.#received.map((pair) => [pair[0], pair[1]]);
  }

  /** A header's first line as it arrived, whatever functions have done since. */
  received(name: string): string | undefined {
    return this.#received.find((pair) => pair[0] === name)?.[1];
  }

  get headersChanged(): boolean {
    const now = this.#headers;
    if (now === undefined) return false;
    const before = this.#received;
    return now.length !== before.length ||
      now.some((pair, at) => pair[0] !== before[at][0] || pair[1] !== before[at][1]);
  }

  get takesBody(): boolean {
    return this.method !== "GET" && this.method !== "HEAD";
  }

  get body(): InnerBody | null {
    if (this.#body !== undefined) return this.#body;
    if (!this.takesBody) return this.#body = null;
    // As in Deno, any other method has a body to read, even if the visitor sent none.
    if (this.#exchange.call.body !== "pull") return this.#body = innerBody(new Uint8Array());

    this.#pulled = pullFromEdge(this.#exchange);
    this.#body = innerBody(this.#pulled);
    const length = this.received("content-length");
    if (length !== undefined) this.#body.length = Number(length);
    return this.#body;
  }

  /** Gives the request a body that came with the invocation. */
  set body(body: InnerBody | null) {
    this.#body = body;
  }

  /** Whether a `clone()` has split the pulled body, leaving here what the edge may have let go. */
  get holdsBody(): boolean {
    const body = this.#body;
    if (!body || this.#pulled === undefined) return false;
    return body.streamOrStatic !== this.#pulled && !body.unusable();
  }

  /** Deno calls this when `request.signal` is first read. */
  onCancel(callback: () => void): void {
    this.#served.onCancel(callback);
  }

  get asksForWebSocket(): boolean {
    return this.#received.some(([name, value]) => name === "upgrade" && /websocket/i.test(value));
  }

  /** For `Deno.upgradeWebSocket`. */
  _throwIfUpgraded(): void {
    if (this.#upgrade !== undefined) throw new Deno.errors.Http("Already upgraded");
  }

  /**
   * For `Deno.upgradeWebSocket`. The real upgrade waits until the chain has answered 101, because
   * Deno stops the whole server when an upgraded request gets any other answer.
   */
  _wantsUpgrade(): Promise<number> {
    this.#upgrade = Promise.withResolvers();
    return this.#upgrade.promise;
  }

  get upgrading(): boolean {
    return this.#upgrade !== undefined;
  }

  acceptUpgrade(): void {
    this.#upgrade?.resolve(this.#served._wantsUpgrade("upgradeWebSocket"));
  }

  /** Gives an `error` event to a socket that a function asked for, unless it has been accepted. */
  refuseUpgrade(): void {
    this.#upgrade?.reject(new Error("The WebSocket's response was not returned"));
  }
}

function pullFromEdge(exchange: Exchange): ReadableStream<Uint8Array> {
  let opened: Promise<ReadableStreamDefaultReader<Uint8Array>> | undefined;
  const open = async () => {
    const response = await exchange.edge.call(BODY_PATH);
    if (response.status !== 200) {
      await response.body?.cancel();
      throw new TypeError("The request body is no longer available");
    }
    return response.body!.getReader();
  };
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await (await (opened ??= open())).read();
      if (done) controller.close();
      else controller.enqueue(value);
    },
    async cancel(reason) {
      await (await opened)?.cancel(reason);
    },
  }, { highWaterMark: 0 });
}
