// The state of one invocation, which the functions of its chain share.

import { RequestView } from "#runtime";
import type { Agent } from "./agent.ts";
import type { Context } from "./context.ts";
import { Edge } from "./edge.ts";
import { Incoming } from "./incoming.ts";
import type { Scope } from "./scope.ts";
import type { Arrival, Bytes } from "./types.ts";
import {
  ABOUT,
  type About,
  CALL,
  type Call,
  type HeaderList,
  LENGTH,
  PREFIX,
  RETURN,
} from "./wire.ts";

export type Handler = (request: Request, context: Context) => unknown;

/** What invocations run against. The warm-up has its own. */
export interface Host {
  functions: Map<string, Handler>;
  readonly agent: Agent;
  /** Takes log lines in place of standard output. */
  print?: (line: string) => void;
}

/** It seldom differs from one request to the next. */
let lastAbout: { text: string; about: About } | undefined;

function parseAbout(text: string): About {
  if (lastAbout?.text !== text) lastAbout = { text, about: JSON.parse(text) };
  return lastAbout.about;
}

export class Exchange {
  readonly incoming: Incoming;
  readonly view: RequestView;
  readonly request: Request;
  /** Queued `Set-Cookie` lines. */
  cookies: string[] | undefined;
  /** Some `next()` call has not asked for the visitor's `if-*` headers. */
  unconditional = false;
  /** Background work has been begun, and may still need what `next()` fetched. */
  outlivesResponse = false;
  /** The visitor left while a function's stream was being sent. */
  abandoned = false;
  /** Bodies that `next()` is still fetching. Each holds its callback open until it is read or cancelled. */
  fetched: { stream: ReadableStream; length: string | null }[] | undefined;
  /** The last error to leave a function, and the place in the chain that first threw it. */
  failure: { error: unknown; index: number } | undefined;
  /** The last stream that a function returned, and the first function to return it. */
  streamer: { stream: ReadableStream; scope: Scope } | undefined;

  readonly #returnTo: string;
  #edge: Edge | undefined;
  #origin: string | undefined;

  /** Reads an invocation. Gives nothing if the request is not one. */
  static of(host: Host, arrival: Arrival, body: Bytes | undefined): Exchange | undefined {
    // Deno forgets the headers once it has answered, and background work may read them later.
    const all = arrival.headerList;
    const visible: HeaderList = [];
    let call: Call | undefined;
    let about = "";
    let returnTo = "";
    let length: string | undefined;
    for (let at = 0; at < all.length; at++) {
      const pair = all[at];
      const name = pair[0];
      if (name === CALL) call = JSON.parse(pair[1]);
      else if (name === ABOUT) about = pair[1];
      else if (name === RETURN) returnTo = pair[1];
      else if (name === LENGTH || name === "content-length") {
        if (name === LENGTH || length === undefined) length = pair[1];
      } else if (!name.startsWith(PREFIX) && name !== "transfer-encoding") visible.push(pair);
    }
    if (call === undefined) return undefined;
    // An invocation with a pulled body has none of its own, whatever the visitor's length is.
    if (length !== undefined && !(call.body === "pull" && length === "0")) {
      visible.push(["content-length", length]);
    }
    return new Exchange(host, call, parseAbout(about), returnTo, arrival, visible, body);
  }

  private constructor(
    readonly host: Host,
    readonly call: Call,
    readonly about: About,
    returnTo: string,
    arrival: Arrival,
    headers: HeaderList,
    body: Bytes | undefined,
  ) {
    this.#returnTo = returnTo;
    this.incoming = new Incoming(this, arrival, headers, body);
    this.view = new RequestView(this.incoming);
    this.request = this.view.request;
  }

  get edge(): Edge {
    return this.#edge ??= new Edge(this.host.agent, this.call.token, this.#returnTo);
  }

  /** The scheme, host and port of the public URL. */
  get origin(): string {
    return this.#origin ??= new URL(this.call.url).origin;
  }
}
