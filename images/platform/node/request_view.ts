// The visitor's request, as functions see it.

import type { Arrival, RequestParts } from "../common/types.ts";

// Frameworks replace these globals with their own.
const { AbortController, Headers, Request } = globalThis;

/** Linking a signal costs as much as the rest of a `Request`, so it waits for a reader. */
class VisitorRequest extends Request {
  #arrival: Arrival | undefined;
  #signal: AbortSignal | undefined;

  static of(arrival: Arrival, url: string, init: RequestInit): Request {
    const request = new VisitorRequest(url, init);
    request.#arrival = arrival;
    return request;
  }

  override get signal(): AbortSignal {
    if (this.#signal !== undefined) return this.#signal;
    if (this.#arrival === undefined) return super.signal;
    const left = new AbortController();
    this.#arrival.onCancel(() => left.abort());
    return this.#signal = left.signal;
  }
}

export class RequestView {
  readonly request: Request;
  /** Functions on Node serve no WebSockets. */
  readonly upgrading: boolean = false;

  readonly #parts: RequestParts;
  readonly #pulled: ReadableStream<Uint8Array> | undefined;

  constructor(parts: RequestParts) {
    const { method, headers, takesBody } = parts;
    this.#parts = parts;
    this.#pulled = takesBody ? parts.pull() : undefined;
    const body = takesBody ? this.#pulled ?? parts.inline ?? new Uint8Array() : null;
    const init = { method, headers, body, duplex: "half" };
    this.request = VisitorRequest.of(parts.arrival, parts.url, init);
  }

  get headersChanged(): boolean {
    const before = [...new Headers(this.#parts.headers)];
    const now = [...this.request.headers];
    return now.length !== before.length ||
      now.some((pair, at) => pair[0] !== before[at][0] || pair[1] !== before[at][1]);
  }

  /** Whether a `clone()` has split the pulled body, leaving here what the edge may have let go. */
  get holdsBody(): boolean {
    const { body, bodyUsed } = this.request;
    return this.#pulled !== undefined && body !== this.#pulled && !bodyUsed && !body!.locked;
  }

  acceptUpgrade(): void {}

  refuseUpgrade(): void {}
}
