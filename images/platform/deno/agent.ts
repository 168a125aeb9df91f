// The two ways to the agent, which passes callbacks on to the edge.

import { CallLink } from "./calls.ts";

/** `unix:/path` or `vsock:PORT`. */
export type Address = { transport: "unix"; path: string } | { transport: "vsock"; port: number };

const HOST_CID = 2;

/** Taken before any function loads. */
const { connect, createHttpClient } = Deno;

/** Each is opened when it is first needed. */
export class Agent {
  #link: CallLink | undefined;
  #client: Deno.HttpClient | undefined;

  constructor(private readonly linkAt: Address, private readonly httpAt: Address) {}

  link(): CallLink {
    if (this.#link?.closed === false) return this.#link;
    const at = this.linkAt;
    const socket = at.transport === "unix" ? connect(at) : connect({ ...at, cid: HOST_CID });
    return this.#link = new CallLink(socket);
  }

  /** For what a link cannot carry. Making it takes a tenth as long as a boot. */
  httpClient(): Deno.HttpClient {
    const at = this.httpAt;
    const proxy = at.transport === "unix" ? at : { ...at, cid: HOST_CID };
    return this.#client ??= createHttpClient({ proxy, http2: false });
  }

  async close(): Promise<void> {
    this.#client?.close();
    await this.#link?.close();
  }
}
