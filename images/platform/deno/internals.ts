// Every use of Deno's unpublished insides, which is safe only because the runtime image pins Deno.
//
// Through the public API, giving a served request its public URL and mutable headers means building
// a second one, and a look at a response's headers takes it off Deno's fast path. Together those
// cost more than Deno spends on serving the request. A slot that is missing stops the start.

import type { Reply } from "../common/types.ts";
import type { HeaderList } from "../common/wire.ts";

/** What holds the body of a `Request` or `Response`. */
export interface InnerBody {
  streamOrStatic: ReadableStream<Uint8Array> | {
    body: string | Uint8Array<ArrayBuffer>;
    consumed: boolean;
  };
  length: number | null;
  /** Makes a stream of a static body. */
  get stream(): ReadableStream<Uint8Array>;
  unusable(): boolean;
}

/** What Deno's `Request` is a view of. */
export interface InnerRequest {
  readonly method: string;
  readonly headerList: HeaderList;
  readonly body: InnerBody | null;
  url(): string;
}

/** An `InnerRequest` that came from `Deno.serve`. */
export interface ServedRequest extends InnerRequest {
  onCancel(callback: () => void): void;
  _wantsUpgrade(kind: string): Promise<number>;
}

/** What Deno's `Response` is a view of. */
export interface InnerResponse {
  type: ResponseType;
  status: number;
  statusMessage: string;
  headerList: HeaderList;
  body: InnerBody | null;
  urlList: string[];
  /** `fetch` has undone the content coding. */
  bodyDecoded: boolean;
}

interface Internal {
  webidlBrand: symbol;
  Console: new (print: (text: string, level: number) => void) => Console;
  core: {
    print(text: string): void;
    resources(): Record<number, string>;
    getAsyncContext(): object | undefined;
    setAsyncContext(context: object | undefined): void;
    internalRidSymbol: symbol;
    read(rid: number, into: Uint8Array): Promise<number>;
    writeAll(rid: number, bytes: Uint8Array): Promise<void>;
    encodeBinaryString(bytes: Uint8Array): string;
    queueNextTick(tick: { callback(): void }): void;
  };
}

type Slots = Record<symbol, unknown>;

export const slots = (object: object) => object as Slots;

const internal = slots(Deno)[(Deno as unknown as { internal: symbol }).internal] as Internal;

export const { core, Console } = internal;

// Frameworks replace these globals with their own.
const { Request, Response } = globalThis;

function slot(object: object, description: string): symbol {
  const found = Object.getOwnPropertySymbols(object).find((key) => key.description === description);
  if (found !== undefined) return found;
  throw new Error(`Deno ${Deno.version.deno} is not supported: it has no "${description}" slot`);
}

const sampleRequest = new Request("http://localhost/");
const REQUEST = slot(sampleRequest, "request");
const REQUEST_GUARD = slot(sampleRequest, "headers guard");

const sampleResponse = new Response();
const RESPONSE = slot(sampleResponse, "response");
const FAST_STATUS = slot(sampleResponse, "serve fast status");
const FAST_BODY = slot(sampleResponse, "serve fast body");
const FAST_TYPE = slot(sampleResponse, "serve fast content type");
const FAST_TYPE_KIND = slot(sampleResponse, "serve fast header kind");
const FAST_CONSUMED = slot(sampleResponse, "serve fast consumed");
const LAZY_BODY = slot(sampleResponse, "lazy static body");
const LAZY_TYPE = slot(sampleResponse, "lazy static content type");

export function innerRequest<Inner extends InnerRequest = InnerRequest>(request: Request): Inner {
  return slots(request)[REQUEST] as Inner;
}

/** A real `Request` with mutable headers, which asks `inner` for each part when it is first used. */
export function requestOver(inner: InnerRequest): Request {
  const request = new Request(internal.webidlBrand as unknown as string);
  slots(request)[REQUEST] = inner;
  slots(request)[REQUEST_GUARD] = "request";
  return request;
}

export function isRequest(value: unknown): value is Request {
  return value instanceof Request && innerRequest(value) !== undefined;
}

export function isResponse(value: unknown): value is Response {
  return value instanceof Response && slots(value)[RESPONSE] !== undefined;
}

/** Whether Deno holds the response ready to send, with no header but a content type. */
export function isPlain(response: Response): boolean {
  return slots(response)[FAST_STATUS] !== 0;
}

/** Whether the response's body has been read, locked or sent. */
export function isSpent(response: Response): boolean {
  const { body } = slots(response)[RESPONSE] as InnerResponse;
  return slots(response)[FAST_CONSUMED] === true || (body !== null && body.unusable());
}

export function innerResponse(response: Response): InnerResponse {
  const own = slots(response);
  // Deno fills in a plain response when its headers are first asked for.
  if (own[LAZY_BODY] !== null || own[LAZY_TYPE] !== null) void response.headers;
  return own[RESPONSE] as InnerResponse;
}

/** A plain response of this kind has the content type that a text gets by default. */
const DEFAULT_TEXT = 1;

/** Takes a response that {@link isPlain} apart, after which its body counts as used. */
export function takePlain(response: Response): Reply {
  const own = slots(response);
  own[FAST_CONSUMED] = true;
  const type = own[FAST_TYPE_KIND] === DEFAULT_TEXT ? "text/plain;charset=UTF-8" : own[FAST_TYPE];
  return {
    status: own[FAST_STATUS] as number,
    headers: typeof type === "string" ? [["content-type", type]] : [],
    content: own[FAST_BODY] as Reply["content"],
  };
}

/** A response with mutable headers. It takes `headers` and `body` as they are, without a copy. */
export function responseOver(
  status: number,
  headers: HeaderList,
  body: InnerBody | null,
  statusText = "",
): Response {
  const response = new Response();
  const inner = slots(response)[RESPONSE] as InnerResponse;
  inner.status = status;
  inner.statusMessage = statusText;
  inner.headerList = headers;
  inner.body = body;
  return response;
}

export function innerBody(content: BodyInit): InnerBody {
  return innerResponse(new Response(content)).body!;
}

/** The class of every {@link InnerBody}. */
export const DenoBody = innerBody("").constructor as new (
  content: InnerBody["streamOrStatic"],
) => InnerBody;

let backing: symbol | undefined;

/** Whether Deno moves the stream's bytes itself, from a socket or file, with no JavaScript. */
export function isNative(stream: ReadableStream): boolean {
  backing ??= Object.getOwnPropertySymbols(stream).find(
    (key) => key.description === "[[resourceBacking]]",
  );
  return backing !== undefined && Boolean(slots(stream)[backing]);
}
