// The globals that Netlify's runtimes have and ours lack, or have otherwise.

import { edgeGlobals, env } from "#runtime";
import { CacheStorage } from "./caches.ts";
import { fetch } from "./fetch.ts";
import { currentScope } from "./scope.ts";

export function define(name: string, value: unknown): void {
  Object.defineProperty(globalThis, name, { value, configurable: true, writable: true });
}

export function installGlobals(): void {
  define("Netlify", {
    get context() {
      return currentScope()?.context ?? null;
    },
    env: {
      get: (name: string) => env.get(name),
      has: (name: string) => env.has(name),
      set: (name: string, value: string) => env.set(name, value),
      delete: (name: string) => env.delete(name),
      toObject: () => env.toObject(),
    },
  });
  define("caches", new CacheStorage());
  define("fetch", fetch);

  const { redirect } = Response;
  Response.redirect = (url, status) => {
    const relative = typeof url === "string" && url.startsWith("/");
    return redirect(relative ? new URL(url, currentScope()?.exchange.call.url) : url, status);
  };
}

/** A serverless function must not have these: packages take them to mean a browser, or Deno. */
export function installEdgeGlobals(): void {
  const globals = { window: globalThis, ...edgeGlobals() };
  for (const [name, value] of Object.entries(globals)) define(name, value);
}
