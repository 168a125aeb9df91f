// The `caches` global. The entries are at the edge, which also decides how long each one lives.

import { headersOf, isRequest, isResponse, isSpent } from "#runtime";
import { keepAliveFor } from "./background.ts";
import type { Exchange } from "./exchange.ts";
import { fetch } from "./fetch.ts";
import { log } from "./log.ts";
import { currentScope } from "./scope.ts";
import {
  CACHE_DELETE_PATH,
  CACHE_MATCH_PATH,
  CACHE_PUT_PATH,
  type Onward,
  STORED,
  toHeader,
} from "./wire.ts";

/** Calls that one request may make. Further ones do nothing. */
export const BUDGET = { reads: 100, writes: 20 };

/** How many names `caches.keys()` remembers. Caches with other names work all the same. */
export const MAX_NAMES = 1024;

type Key = RequestInfo | URL;

const spent = new WeakMap<Exchange, typeof BUDGET>();

/** The running request, unless it has used up its calls of this kind. */
function admit(kind: keyof typeof BUDGET): Exchange | undefined {
  const exchange = currentScope()?.exchange;
  if (exchange === undefined) throw new Error("A cache can be used only during a request");
  const counts = spent.get(exchange) ?? { reads: 0, writes: 0 };
  spent.set(exchange, counts);
  if (++counts[kind] <= BUDGET[kind]) return exchange;
  if (counts[kind] === BUDGET[kind] + 1) {
    log("warn", `A request may make ${BUDGET[kind]} cache ${kind}. Further ones do nothing.`);
  }
}

function toRequest(key: Key): Request {
  return isRequest(key) ? key : new Request(new URL(key, currentScope()?.exchange.call.url));
}

function toOnward(request: Request): Onward {
  if (!/^https?:/.test(request.url)) throw new TypeError("A cache key must be an HTTP URL");
  const url = request.url.split("#", 1)[0];
  return { url, method: "GET", headers: headersOf(request), body: "none" };
}

function requireStorable(request: Request, response: Response): void {
  if (request.method !== "GET") throw new TypeError("Only a GET request can be cached");
  if (!isResponse(response)) throw new TypeError("Only a Response can be cached");
  if (!response.ok || response.status === 206) {
    throw new TypeError(`A response with status ${response.status} cannot be cached`);
  }
  if (response.headers.get("vary")?.split(",").some((name) => name.trim() === "*")) {
    throw new TypeError("A response with Vary: * cannot be cached");
  }
  if (isSpent(response)) throw new TypeError("The response's body has already been used");
}

class Cache {
  readonly #query: string;

  constructor(name: string) {
    this.#query = "?cache=" + encodeURIComponent(name);
  }

  async match(key: Key): Promise<Response | undefined> {
    const exchange = admit("reads");
    const request = toRequest(key);
    if (request.method !== "GET") return undefined;
    return await exchange?.edge.lookUp(CACHE_MATCH_PATH + this.#query, {
      onward: toOnward(request),
    });
  }

  async matchAll(key?: Key): Promise<Response[]> {
    const found = key === undefined ? undefined : await this.match(key);
    return found === undefined ? [] : [found];
  }

  async put(key: Key, response: Response): Promise<void> {
    const request = toRequest(key);
    requireStorable(request, response);
    const exchange = admit("writes");
    if (exchange === undefined) return;
    const stored = exchange.edge.call(CACHE_PUT_PATH + this.#query, {
      onward: toOnward(request),
      headers: [[STORED, toHeader({ status: response.status, headers: headersOf(response) })]],
      body: response.body,
    });
    // Sites often leave this unawaited.
    exchange.outlivesResponse = true;
    keepAliveFor(stored);
    await (await stored).body?.cancel();
  }

  async add(key: Key): Promise<void> {
    const request = toRequest(key);
    if (request.method !== "GET") throw new TypeError("Only a GET request can be cached");
    await this.put(request, await fetch(request));
  }

  async addAll(keys: Iterable<Key>): Promise<void> {
    await Promise.all(Array.from(keys, (key) => this.add(key)));
  }

  async delete(key: Key): Promise<boolean> {
    const exchange = admit("writes");
    const request = toRequest(key);
    if (exchange === undefined || request.method !== "GET") return false;
    const onward = toOnward(request);
    const response = await exchange.edge.call(CACHE_DELETE_PATH + this.#query, { onward });
    await response.body?.cancel();
    return response.ok;
  }

  /** Entries cannot be listed. */
  keys(): Promise<Request[]> {
    return Promise.resolve([]);
  }
}

/** The names are those that this instance has opened. */
export class CacheStorage {
  readonly #names = new Set<string>();

  open(name: string): Promise<Cache> {
    if (this.#names.size < MAX_NAMES) this.#names.add(name);
    return Promise.resolve(new Cache(name));
  }

  has(name: string): Promise<boolean> {
    return Promise.resolve(this.#names.has(name));
  }

  delete(name: string): Promise<boolean> {
    return Promise.resolve(this.#names.delete(name));
  }

  keys(): Promise<string[]> {
    return Promise.resolve([...this.#names]);
  }

  async match(key: Key, options?: { cacheName?: string }): Promise<Response | undefined> {
    for (const name of options?.cacheName === undefined ? this.#names : [options.cacheName]) {
      const found = await new Cache(name).match(key);
      if (found !== undefined) return found;
    }
  }
}
