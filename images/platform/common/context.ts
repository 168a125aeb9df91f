// The second argument of a function.

import { keepAliveFor } from "./background.ts";
import {
  type Cookie,
  type CookieKey,
  deleteCookieLine,
  readCookie,
  setCookieLine,
} from "./cookies.ts";
import type { Exchange } from "./exchange.ts";
import { logError } from "./log.ts";
import type { Geo, Step } from "./wire.ts";

export interface NextOptions {
  sendConditionalRequest?: boolean;
}

export interface Cookies {
  get(name: string | { name: string }): string | undefined;
  set(cookie: string | Cookie, value?: string): void;
  delete(cookie: string | CookieKey): void;
}

export type Next = (first?: Request | NextOptions, options?: NextOptions) => Promise<Response>;
export type Rewrite = (target: string | URL) => Promise<Response>;

/** Every member is the object's own and ignores `this`: sites destructure and spread contexts. */
export class Context {
  declare readonly url: URL;
  readonly account: { id: string };
  readonly cookies: Cookies;
  readonly deploy: { context: string; id: string; published: boolean; skewProtectionToken: string };
  readonly geo: Geo;
  readonly ip: string;
  readonly params: Record<string, string>;
  readonly requestId: string;
  readonly server: { region: string };
  readonly site: { id: string; name: string; url: string };
  readonly spanID = "";
  readonly json = json;
  readonly log = log;
  readonly next: Next;
  readonly rewrite: Rewrite;
  readonly waitUntil: (work: unknown) => void;

  readonly #request: Request;
  #url: URL | undefined;

  /** Parsing a URL costs more than all the other members together, so it waits for a reader. */
  static readonly #lazyUrl = {
    configurable: true,
    enumerable: true,
    get(this: Context) {
      return this.#url ??= new URL(this.#request.url);
    },
  };

  constructor(exchange: Exchange, step: Step, request: Request, next: Next, rewrite: Rewrite) {
    const { call, about } = exchange;
    this.#request = request;
    this.account = { id: about.accountId };
    this.cookies = cookiesOf(exchange, request);
    this.deploy = {
      context: about.deployContext,
      id: about.deployId,
      published: about.published,
      skewProtectionToken: about.deployId,
    };
    this.geo = call.geo ?? {};
    this.ip = call.ip;
    this.params = step.params ?? {};
    this.requestId = call.id;
    this.server = { region: about.region };
    this.site = { id: about.siteId, name: about.siteName, url: about.siteUrl };
    this.next = next;
    this.rewrite = rewrite;
    this.waitUntil = waitUntilOf(exchange);
    Object.defineProperty(this, "url", Context.#lazyUrl);
  }
}

function json(value: unknown, init?: ResponseInit): Response {
  return Response.json(value, init);
}

function log(...values: unknown[]): void {
  console.log(...values);
}

/**
 * V8 allocates a function that is written as `object.name = () => …` among its long-lived objects.
 * From there it would keep each request's garbage until a full collection.
 */
function waitUntilOf(exchange: Exchange): Context["waitUntil"] {
  return (...work: unknown[]) => {
    if (work.length === 0) throw new TypeError("waitUntil() needs a promise");
    exchange.outlivesResponse = true;
    keepAliveFor(Promise.resolve(work[0]).catch(logBackgroundFailure));
  };
}

function logBackgroundFailure(error: unknown): void {
  logError(error, undefined, "In waitUntil(): ");
}

function cookiesOf(exchange: Exchange, request: Request): Cookies {
  return {
    get: (key) =>
      readCookie(request.headers.get("cookie"), typeof key === "string" ? key : key.name),
    set(cookie, value = "") {
      const line = setCookieLine(typeof cookie === "string" ? { name: cookie, value } : cookie);
      (exchange.cookies ??= []).push(line);
    },
    delete(cookie) {
      const line = deleteCookieLine(typeof cookie === "string" ? { name: cookie } : cookie);
      (exchange.cookies ??= []).push(line);
    },
  };
}
