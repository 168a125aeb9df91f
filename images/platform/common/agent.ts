// The two ways to the agent, which passes callbacks on to the edge.

import { connect, HttpClient } from "#runtime";
import { CallLink } from "./calls.ts";
import type { Address } from "./types.ts";

/** Each is opened when it is first needed. */
export class Agent {
  #link: CallLink | undefined;
  #client: HttpClient | undefined;

  constructor(private readonly linkAt: Address, private readonly httpAt: Address) {}

  link(): CallLink {
    if (this.#link?.closed === false) return this.#link;
    return this.#link = new CallLink(connect(this.linkAt));
  }

  /** For what a link cannot carry. */
  httpClient(): HttpClient {
    return this.#client ??= new HttpClient(this.httpAt);
  }

  async close(): Promise<void> {
    this.#client?.close();
    await this.#link?.close();
  }
}
