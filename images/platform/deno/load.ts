// Imports a deploy's functions.

import type { Handler } from "./exchange.ts";
import { PURGE_TOKEN } from "./fetch.ts";
import type { Load } from "../common/wire.ts";

type Modules = Record<string, { default?: unknown }>;

export function loadFunctions(entry: string, load: Load): Promise<Map<string, Handler>> {
  Deno.env.set(PURGE_TOKEN.name, PURGE_TOKEN.placeholder);
  for (const name in load.variables) Deno.env.set(name, load.variables[name]);
  return loadModules("file://" + entry);
}

export async function loadModules(url: string): Promise<Map<string, Handler>> {
  const modules: Modules = (await import(url)).default;
  const functions = new Map<string, Handler>();
  for (const name of Object.keys(modules)) {
    functions.set(name, handlerOf(name, modules[name].default));
  }
  return functions;
}

function handlerOf(name: string, exported: unknown): Handler {
  if (typeof exported === "function") return exported as Handler;
  const object = exported as { fetch?: Handler } | null | undefined;
  if (typeof object?.fetch === "function") return object.fetch.bind(object);
  throw new TypeError(
    `The default export of "${name}" must be a function, or an object with a fetch method.`,
  );
}
