// Sockets, and HTTP over them.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { receivedStream } from "../common/received.ts";
import type { Address, Bytes, HttpHandler, Listener, Reply, Socket } from "../common/types.ts";
import { type HeaderList, REASON } from "../common/wire.ts";
import { listenOn, vsock } from "./internals.ts";

/** More than the agent passes on. */
const MAX_HEAD_BYTES = 1024 * 1024;

/** Makes each byte a character. */
export function latin1(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("latin1");
}

/** The other end keeps to a window, so what waits to be read is bounded. */
function socketOf(socket: net.Socket): Socket {
  const unread: Uint8Array[] = [];
  let ended = false;
  let wake: (() => void) | undefined;
  socket.on("data", (piece: Uint8Array) => {
    unread.push(piece);
    wake?.();
  });
  socket.on("error", () => {});
  socket.on("close", () => {
    ended = true;
    wake?.();
  });
  return {
    async read(into) {
      if (unread.length === 0 && !ended) await new Promise<void>((resolve) => wake = resolve);
      const piece = unread.shift();
      if (piece === undefined) return 0;
      if (piece.length > into.length) unread.unshift(piece.subarray(into.length));
      into.set(piece.subarray(0, into.length));
      return Math.min(piece.length, into.length);
    },
    write: (bytes) =>
      new Promise((resolve, reject) => {
        socket.write(bytes, (error) => error ? reject(error) : resolve());
      }),
    close: () => void socket.destroy(),
  };
}

function dial(at: Address): net.Socket {
  if (at.transport === "unix") return net.connect(at.path);
  return new net.Socket({ handle: vsock(at.port, "SOCKET") } as net.SocketConstructorOpts);
}

export async function connect(at: Address): Promise<Socket> {
  const socket = dial(at);
  if (socket.connecting) await once(socket, "connect");
  return socketOf(socket);
}

function serve(server: net.Server, at: Address): Listener {
  if (at.transport === "unix") server.listen(at.path);
  else listenOn(server, vsock(at.port, "SERVER"));
  return { closed: once(server, "close").then(() => {}), close: () => void server.close() };
}

export function listen(at: Address, accept: (socket: Socket) => void): Listener {
  return serve(net.createServer((socket) => accept(socketOf(socket))), at);
}

export function serveHttp(at: Address, answer: HttpHandler): Listener {
  const respond = async (request: http.IncomingMessage, response: http.ServerResponse) => {
    const body = await buffer(request) as Bytes;
    const arrival = {
      method: request.method!,
      headerList: pairs(request.rawHeaders),
      onCancel(callback: () => void) {
        if (response.closed && !response.writableFinished) callback();
        else response.on("close", () => response.writableFinished || callback());
      },
    };
    const { status, headers, content } = await answer(arrival, body.length > 0 ? body : undefined);
    response.statusCode = status;
    for (const [name, value] of headers) response.appendHeader(name, value);
    if (!(content instanceof ReadableStream)) return void response.end(content ?? undefined);
    response.flushHeaders();
    await pipeline(toReadable(content), response);
  };
  // The agent keeps the time, and closes idle connections.
  const options = { maxHeaderSize: MAX_HEAD_BYTES, requireHostHeader: false, keepAliveTimeout: 0 };
  const server = http.createServer(options, (request, response) => {
    respond(request, response).catch(() => response.destroy());
  });
  return serve(server, at);
}

export class HttpClient {
  readonly #agent = new http.Agent({ keepAlive: true });

  constructor(at: Address) {
    this.#agent.createConnection = () => dial(at);
  }

  async post(
    path: string,
    lines: HeaderList,
    body: ReadableStream<Uint8Array> | Bytes | undefined,
    signal: AbortSignal | undefined,
  ): Promise<Reply> {
    const agent = this.#agent;
    const headers = Object.fromEntries(lines);
    const request = http.request(
      { method: "POST", path, headers, signal, agent, maxHeaderSize: MAX_HEAD_BYTES },
    );
    // Once there is a response, its body reports a failure.
    request.on("error", () => {});
    const answered = once(request, "response");
    if (body instanceof ReadableStream) pipeline(toReadable(body), request).catch(() => {});
    else request.end(body);

    const response: http.IncomingMessage = (await answered)[0];
    const pieces = response[Symbol.asyncIterator]();
    // A copy, since a stream of bytes takes over each buffer, and Node shares these.
    const next = () => pieces.next().then((it) => it.done ? undefined : new Uint8Array(it.value));
    return {
      status: response.statusCode!,
      headers: [...pairs(response.rawHeaders), [REASON, response.statusMessage ?? ""]],
      content: receivedStream(next, () => response.destroy()),
    };
  }

  close(): void {
    this.#agent.destroy();
  }
}

function toReadable(stream: ReadableStream<Uint8Array>): Readable {
  return Readable.fromWeb(stream as Parameters<typeof Readable.fromWeb>[0]);
}

function pairs(flat: string[]): HeaderList {
  const list: HeaderList = [];
  for (let at = 0; at < flat.length; at += 2) list.push([flat[at].toLowerCase(), flat[at + 1]]);
  return list;
}
