// What the core and a runtime's part pass to each other.
//
// The core imports that part as `#runtime`. It is `deno/runtime.ts` or `node/runtime.ts`, which export
// the same names.

import type { DrawWatch } from "./draws.ts";
import type { HeaderList } from "./wire.ts";

export type Bytes = Uint8Array<ArrayBuffer>;
export type Eventually<T> = T | Promise<T>;

/** The body of a request or a response. */
export type Content = ReadableStream<Uint8Array> | string | Bytes;

/** A response as it crosses a socket. */
export interface Reply<Body = Content> {
  status: number;
  headers: HeaderList;
  content: Body | null;
}

/** `unix:/path` or `vsock:PORT`. */
export type Address = { transport: "unix"; path: string } | { transport: "vsock"; port: number };

export interface Socket {
  /** Gives 0 at the end. */
  read(into: Uint8Array): Promise<number>;
  /** `bytes` may be used again once it resolves. */
  write(bytes: Uint8Array): Promise<void>;
  close(): void;
}

export interface Listener {
  readonly closed: Promise<void>;
  close(): void;
}

/** An invocation as it came, over a link or over HTTP. */
export interface Arrival {
  readonly method: string;
  readonly headerList: HeaderList;
  onCancel(callback: () => void): void;
  /** Hands over the connection, where the runtime serves WebSockets. */
  _wantsUpgrade?(kind: string): Promise<number>;
}

export type HttpHandler = (arrival: Arrival, body: Bytes | undefined) => Eventually<Reply>;

/** What a runtime makes the visitor's `Request` from. */
export interface RequestParts {
  readonly arrival: Arrival;
  readonly method: string;
  readonly url: string;
  readonly headers: HeaderList;
  /** It came with the invocation, and is good only until the next one is read. */
  readonly inline: Bytes | undefined;
  readonly takesBody: boolean;
  /** The stream of a body that is still at the edge, if it is. */
  pull(): ReadableStream<Uint8Array> | undefined;
  header(name: string): string | undefined;
}

export interface Environment {
  get(name: string): string | undefined;
  has(name: string): boolean;
  set(name: string, value: string): void;
  delete(name: string): void;
  toObject(): Record<string, string>;
}

/** What decides whether a process may be snapshotted. */
export interface Cloning {
  /** Such as `Deno 2.9.6`. */
  version(): string;
  /** Reseeding leans on a runtime's insides. A version is listed once the lab's tests pass on it. */
  tested: string[];
  /** Makes changes that only clones need. */
  prepare(): void;
  watchDraws(): DrawWatch;
  isFetching(): boolean;
  /** Whether some thread may hold a generator that a restore cannot reseed. */
  hasUnreachableGenerator(): boolean;
  hasWorker(): boolean;
  hasChild(): boolean;
  /** How a system library was loaded by a function, if one was. */
  foreignLibrary(): string | undefined;
}
