// The visitor's request, as functions see it.

import type { RequestParts } from "../common/types.ts";
import type { HeaderList } from "../common/wire.ts";
import { type InnerBody, innerBody, type InnerRequest, requestOver } from "./internals.ts";

/** Stands behind the `Request` that a chain shares. Each part is made when it is first used. */
export class RequestView implements InnerRequest {
  readonly request: Request;
  readonly method: string;
  // What `fetch(request)` and `request.clone()` expect to find.
  readonly redirectMode = "follow";
  readonly redirectCount = 0;
  readonly clientRid = null;
  readonly blobUrlEntry = null;

  readonly #parts: RequestParts;
  #headers: HeaderList | undefined;
  #body: InnerBody | null | undefined;
  #pulled: ReadableStream<Uint8Array> | undefined;
  #upgrade: PromiseWithResolvers<number> | undefined;

  constructor(parts: RequestParts) {
    this.method = parts.method;
    this.#parts = parts;
    if (parts.inline !== undefined && parts.takesBody) this.#body = innerBody(parts.inline);
    this.request = requestOver(this);
  }

  url(): string {
    return this.#parts.url;
  }

  /** `Headers` edits this list and its pairs in place. */
  get headerList(): HeaderList {
    return this.#headers ??= this.#parts.headers.map((pair) => [pair[0], pair[1]]);
  }

  get headersChanged(): boolean {
    const now = this.#headers;
    if (now === undefined) return false;
    const before = this.#parts.headers;
    return now.length !== before.length ||
      now.some((pair, at) => pair[0] !== before[at][0] || pair[1] !== before[at][1]);
  }

  get body(): InnerBody | null {
    if (this.#body !== undefined) return this.#body;
    if (!this.#parts.takesBody) return this.#body = null;
    this.#pulled = this.#parts.pull();
    // As in Deno, any other method has a body to read, even if the visitor sent none.
    if (this.#pulled === undefined) return this.#body = innerBody(new Uint8Array());

    this.#body = innerBody(this.#pulled);
    const length = this.#parts.header("content-length");
    if (length !== undefined) this.#body.length = Number(length);
    return this.#body;
  }

  /** Whether a `clone()` has split the pulled body, leaving here what the edge may have let go. */
  get holdsBody(): boolean {
    const body = this.#body;
    if (!body || this.#pulled === undefined) return false;
    return body.streamOrStatic !== this.#pulled && !body.unusable();
  }

  /** Deno calls this when `request.signal` is first read. */
  onCancel(callback: () => void): void {
    this.#parts.arrival.onCancel(callback);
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
    const upgraded = this.#parts.arrival._wantsUpgrade?.("upgradeWebSocket");
    this.#upgrade?.resolve(
      upgraded ?? Promise.reject(new Error("The visitor did not ask for a WebSocket")),
    );
  }

  /** Gives an `error` event to a socket that a function asked for, unless it has been accepted. */
  refuseUpgrade(): void {
    this.#upgrade?.reject(new Error("The WebSocket's response was not returned"));
  }
}
