// The globals that Netlify's runtime has and Deno's lacks, or has otherwise.

import { CacheStorage } from "./caches.ts";
import { fetch } from "./fetch.ts";
import { currentScope } from "./scope.ts";

function define(name: string, value: unknown): void {
  Object.defineProperty(globalThis, name, { value, configurable: true, writable: true });
}

/** Deno itself provides Node's `process`, `Buffer`, `global` and `setImmediate`. */
export function installGlobals(): void {
  const { env } = Deno;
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
  define("window", globalThis);
  define("caches", new CacheStorage());
  define("fetch", fetch);

  const { redirect } = Response;
  Response.redirect = (url, status) => {
    const relative = typeof url === "string" && url.startsWith("/");
    return redirect(relative ? new URL(url, currentScope()?.exchange.call.url) : url, status);
  };
}
