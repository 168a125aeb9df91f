// Sockets, and HTTP over them.

import type { Address, Bytes, HttpHandler, Listener, Reply, Socket } from "../common/types.ts";
import { type HeaderList, OUTCOME, REASON, toHeader } from "../common/wire.ts";
import { core, innerRequest, type ServedRequest, slots } from "./internals.ts";
import { contentOf, nativeFetch, responseOf, takeResponse } from "./messages.ts";

const ANY_CID = -1;
const HOST_CID = 2;

/** For requests over a socket that the client fixes. Deno would look up a name even so. */
const SOCKET_ORIGIN = "http://127.0.0.1";

/** Taken before any function loads. */
const { connect: dial, createHttpClient } = Deno;

/** Makes each byte a character. */
export const latin1: (bytes: Uint8Array) => string = core.encodeBinaryString;

/** A socket's own methods keep a list of its pending reads, and cannot write all of a buffer. */
export function socketOf(connection: Deno.Conn): Socket {
  const rid = slots(connection)[core.internalRidSymbol] as number;
  return {
    read: (into) => core.read(rid, into),
    write: (bytes) => core.writeAll(rid, bytes),
    close: () => connection.close(),
  };
}

export async function connect(at: Address): Promise<Socket> {
  return socketOf(await (at.transport === "unix" ? dial(at) : dial({ ...at, cid: HOST_CID })));
}

export function listen(at: Address, accept: (socket: Socket) => void): Listener {
  const listener = at.transport === "unix" ? Deno.listen(at) : Deno.listen({ ...at, cid: ANY_CID });
  const serve = async () => {
    for await (const connection of listener) accept(socketOf(connection));
  };
  return { closed: serve(), close: () => listener.close() };
}

export function serveHttp(at: Address, answer: HttpHandler): Listener {
  const toResponse = ({ status, headers, content }: Reply) => responseOf(status, headers, content);
  const handler = async (request: Request) => {
    const served = innerRequest<ServedRequest>(request);
    // Deno drops an unread body with the response, and background work may still want it.
    const body = contentOf(request) === null ? undefined : await request.bytes();
    return toResponse(await answer(served, body?.length ? body : undefined));
  };
  const options = {
    // The edge compresses.
    automaticCompression: false,
    onListen() {},
    onError: () => responseOf(200, [[OUTCOME, toHeader({ kind: "error" })]], null),
  };
  const server = at.transport === "unix"
    ? Deno.serve({ ...options, path: at.path }, handler)
    : Deno.serve({ ...options, cid: ANY_CID, port: at.port }, handler);
  return { closed: server.finished, close: () => void server.shutdown() };
}

/** Making one takes a tenth as long as a boot. */
export class HttpClient {
  readonly #client: Deno.HttpClient;

  constructor(at: Address) {
    const proxy = at.transport === "unix" ? at : { ...at, cid: HOST_CID };
    this.#client = createHttpClient({ proxy, http2: false });
  }

  async post(
    path: string,
    headers: HeaderList,
    body: ReadableStream<Uint8Array> | Bytes | undefined,
    signal: AbortSignal | undefined,
  ): Promise<Reply> {
    const client = this.#client;
    const init = { method: "POST", headers, body, signal, redirect: "manual", client } as const;
    const response = await nativeFetch(SOCKET_ORIGIN + path, init);
    const reply = takeResponse(response);
    return { ...reply, headers: [...reply.headers, [REASON, response.statusText]] };
  }

  close(): void {
    this.#client.close();
  }
}
