// The bytes of the link, which `lib/net/src/mux/frame.rs` explains.

import { latin1 } from "#runtime";
import type { HeaderList } from "./wire.ts";

export const PREFACE = "\0tindra link 1\n";
export const WINDOW_BYTES = 512 * 1024;
export const MAX_DATA_BYTES = 128 * 1024;
/** A larger head would break the link for every request on it. The agent takes none this large. */
export const MAX_HEAD_BYTES = 256 * 1024;

export const REQUEST = 1;
export const CREDIT = 2;
export const CANCEL = 3;
export const HEAD = 4;
export const DATA = 5;
export const END = 6;
export const ABORT = 7;

const PREFIX_BYTES = 9;
const ALL_ONES = 0xffff_ffff;
/** A buffer starts at this size, and grows to fit what it must hold. */
const BUFFER_BYTES = 16 * 1024;

export interface RequestFrame {
  method: string;
  target: string;
  headers: HeaderList;
  /** Good until the next frame is taken. */
  body: Uint8Array<ArrayBuffer> | undefined;
}

export interface HeadFrame {
  status: number;
  /** The body's, if it is known. */
  length: number | undefined;
  headers: HeaderList;
}

/** Bytes that have been read, and the frame that was last taken from them. */
export class Inbox {
  kind = 0;
  stream = 0;
  #bytes = new Uint8Array(BUFFER_BYTES);
  #view = new DataView(this.#bytes.buffer);
  /** Where that frame's payload begins and ends, and where the input does. */
  #start = 0;
  #end = 0;
  #filled = 0;

  /** Whether all that was read has been taken. */
  get isEmpty(): boolean {
    return this.#end === this.#filled;
  }

  /** Where the next read is to go. */
  room(): Uint8Array {
    const left = this.#filled - this.#end;
    if (left > 0) this.#bytes.copyWithin(0, this.#end, this.#filled);
    this.#end = 0;
    this.#filled = left;
    if (left === this.#bytes.length) {
      this.#bytes = grown(this.#bytes, left, 2 * left);
      this.#view = new DataView(this.#bytes.buffer);
    }
    return left === 0 ? this.#bytes : this.#bytes.subarray(left);
  }

  add(count: number): void {
    this.#filled += count;
  }

  /** Takes so many bytes that are no frame, if they have all come. */
  takeText(length: number): string | undefined {
    if (this.#filled - this.#end < length) return undefined;
    return latin1(this.#bytes.subarray(this.#end, this.#end += length));
  }

  /** Moves to the next frame, if all of it has come. */
  take(): boolean {
    const at = this.#end;
    if (this.#filled - at < PREFIX_BYTES) return false;
    const end = at + PREFIX_BYTES + this.#view.getUint32(at, true);
    if (end > this.#filled) return false;
    this.kind = this.#bytes[at + 4];
    this.stream = this.#view.getUint32(at + 5, true);
    this.#start = at + PREFIX_BYTES;
    this.#end = end;
    return true;
  }

  payload(): Uint8Array<ArrayBuffer> {
    return this.#bytes.subarray(this.#start, this.#end);
  }

  credit(): number {
    return this.#view.getUint32(this.#start, true);
  }

  /** Making a string costs far more than slicing one, so the whole head becomes one string. */
  request(): RequestFrame {
    const start = this.#start;
    const methodEnd = this.#after(start);
    const targetEnd = this.#after(methodEnd);
    const lines = this.#view.getUint32(targetEnd, true);
    let end = targetEnd + 4;
    for (let line = 0; line < lines; line++) end = this.#after(this.#after(end));

    const text = latin1(this.#bytes.subarray(start, end));
    return {
      method: text.slice(4, methodEnd - start),
      target: text.slice(methodEnd + 4 - start, targetEnd - start),
      headers: this.#headers(text, start, targetEnd + 4),
      body: end < this.#end ? this.#bytes.subarray(end, this.#end) : undefined,
    };
  }

  head(): HeadFrame {
    const start = this.#start;
    const high = this.#view.getUint32(start + 6, true);
    return {
      status: this.#view.getUint16(start, true),
      length: high === ALL_ONES
        ? undefined
        : high * 2 ** 32 + this.#view.getUint32(start + 2, true),
      headers: this.#headers(latin1(this.payload()), start, start + 14),
    };
  }

  /** The lines from `at` to the end of `text`, which holds the bytes from `start`. */
  #headers(text: string, start: number, at: number): HeaderList {
    const headers: HeaderList = [];
    while (at < start + text.length) {
      const middle = this.#after(at);
      const name = text.slice(at + 4 - start, middle - start);
      at = this.#after(middle);
      headers.push([name, text.slice(middle + 4 - start, at - start)]);
    }
    return headers;
  }

  /** The end of the string that begins at `at`. */
  #after(at: number): number {
    return at + 4 + this.#view.getUint32(at, true);
  }
}

/** Frames that wait to be written. */
export class Outbox {
  length = 0;
  /** Where the last frame begins. */
  #last = 0;
  #bytes = new Uint8Array(BUFFER_BYTES);
  #view = new DataView(this.#bytes.buffer);

  /** Empties it. What it held is good until the next frame is put. */
  take(): Uint8Array {
    const bytes = this.#bytes.subarray(0, this.length);
    this.length = this.#last = 0;
    return bytes;
  }

  putText(text: string): void {
    this.#reserve(text.length);
    this.#characters(text);
    this.#last = this.length;
  }

  put(kind: number, stream: number, payload?: Uint8Array): void {
    this.#begin(kind, stream, payload?.length ?? 0);
    if (payload !== undefined) this.#raw(payload);
  }

  /** Lengthens the last frame if it can, since each frame costs a system call at every hop. */
  putData(stream: number, payload: Uint8Array): void {
    const last = this.#last;
    const size = this.length - last - PREFIX_BYTES + payload.length;
    const joins = this.length > last && this.#bytes[last + 4] === DATA &&
      this.#view.getUint32(last + 5, true) === stream && size <= MAX_DATA_BYTES;
    if (!joins) return this.put(DATA, stream, payload);
    this.#reserve(payload.length);
    this.#view.setUint32(last, size, true);
    this.#raw(payload);
  }

  putCredit(stream: number, bytes: number): void {
    this.#begin(CREDIT, stream, 4);
    this.#number(bytes);
  }

  putHead(stream: number, status: number, length: number | undefined, headers: HeaderList): void {
    this.#begin(HEAD, stream, 10 + sizeOf(headers));
    this.#view.setUint16(this.length, status, true);
    this.length += 2;
    this.#number(length ?? ALL_ONES);
    this.#number(length === undefined ? ALL_ONES : length / 2 ** 32);
    this.#headers(headers);
  }

  putRequest(stream: number, { method, target, headers, body }: RequestFrame): void {
    const size = 8 + method.length + target.length + sizeOf(headers) + (body?.length ?? 0);
    this.#begin(REQUEST, stream, size);
    this.#string(method);
    this.#string(target);
    this.#headers(headers);
    if (body !== undefined) this.#raw(body);
  }

  #begin(kind: number, stream: number, size: number): void {
    this.#reserve(PREFIX_BYTES + size);
    this.#last = this.length;
    this.#number(size);
    this.#bytes[this.length++] = kind;
    this.#number(stream);
  }

  #reserve(size: number): void {
    const needed = this.length + size;
    if (needed <= this.#bytes.length) return;
    this.#bytes = grown(this.#bytes, this.length, Math.max(needed, 2 * this.#bytes.length));
    this.#view = new DataView(this.#bytes.buffer);
  }

  #number(value: number): void {
    this.#view.setUint32(this.length, value, true);
    this.length += 4;
  }

  #raw(bytes: Uint8Array): void {
    this.#bytes.set(bytes, this.length);
    this.length += bytes.length;
  }

  /** Each character stands for one byte, as in `Headers`. */
  #characters(text: string): void {
    const bytes = this.#bytes;
    const start = this.length;
    for (let at = 0; at < text.length; at++) bytes[start + at] = text.charCodeAt(at);
    this.length += text.length;
  }

  #string(text: string): void {
    this.#number(text.length);
    this.#characters(text);
  }

  #headers(headers: HeaderList): void {
    this.#number(headers.length);
    for (let at = 0; at < headers.length; at++) {
      this.#string(headers[at][0]);
      this.#string(headers[at][1]);
    }
  }
}

/** The bytes that these take in a frame. */
export function sizeOf(headers: HeaderList): number {
  let size = 4;
  for (let at = 0; at < headers.length; at++) {
    size += 8 + headers[at][0].length + headers[at][1].length;
  }
  return size;
}

function grown(bytes: Uint8Array, used: number, size: number): Uint8Array<ArrayBuffer> {
  const larger = new Uint8Array(size);
  larger.set(bytes.subarray(0, used));
  return larger;
}
