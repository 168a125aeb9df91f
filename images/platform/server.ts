// The invoke port, and the way to the agent.

import { Exchange, type Host } from "./exchange.ts";
import { invoke, report, STREAM_FAILED } from "./invoke.ts";
import { logError } from "./log.ts";

/** `unix:/path` or `vsock:PORT`. */
export type Address = { transport: "unix"; path: string } | { transport: "vsock"; port: number };

const ANY_CID = -1;
const HOST_CID = 2;

export function parseAddress(text: string): Address {
  if (text.startsWith("unix:/")) return { transport: "unix", path: text.slice("unix:".length) };
  if (/^vsock:\d+$/.test(text)) {
    return { transport: "vsock", port: Number(text.slice("vsock:".length)) };
  }
  throw new Error(`"${text}" is neither unix:/PATH nor vsock:PORT`);
}

export function clientFor(address: Address): Deno.HttpClient {
  const proxy = address.transport === "unix" ? address : { ...address, cid: HOST_CID };
  return Deno.createHttpClient({ proxy, http2: false });
}

/** Serves invocations. A request that is not one goes to `otherwise`. */
export function serve(
  address: Address,
  host: Host,
  otherwise: (request: Request) => Response | Promise<Response>,
): Deno.HttpServer {
  const handler = (request: Request) => {
    const exchange = Exchange.of(host, request);
    return exchange === undefined ? otherwise(request) : invoke(exchange, request);
  };
  const options = {
    // The edge compresses.
    automaticCompression: false,
    onListen() {},
    onError(error: unknown) {
      if (error !== STREAM_FAILED) logError(error);
      return report({ kind: "error" });
    },
  };
  return address.transport === "unix"
    ? Deno.serve({ ...options, path: address.path }, handler)
    : Deno.serve({ ...options, cid: ANY_CID, port: address.port }, handler);
}
