// Imports a deploy's functions.

import { env } from "#runtime";
import type { Handler } from "./exchange.ts";
import { PURGE_TOKEN } from "./fetch.ts";
import { installEdgeGlobals } from "./globals.ts";
import type { Load } from "./wire.ts";

export type Module = Record<string, unknown>;

export async function loadFunctions(entry: string, load: Load): Promise<Map<string, Handler>> {
  env.set(PURGE_TOKEN.name, PURGE_TOKEN.placeholder);
  // Bundled code has this value built in, and packages that are copied whole must agree with it.
  env.set("NODE_ENV", "production");
  for (const name in load.variables) env.set(name, load.variables[name]);
  const seconds = load.timeoutSeconds;
  if (typeof seconds !== "number") {
    installEdgeGlobals();
    return await loadModules("file://" + entry, handlerOf);
  }
  const { prepare, serverlessHandler } = await import("./serverless.ts");
  prepare(entry);
  return await loadModules(
    "file://" + entry,
    (name, module) => serverlessHandler(name, module, seconds, handlerOf),
  );
}

export async function loadModules(url: string, adapt = handlerOf): Promise<Map<string, Handler>> {
  const modules: Record<string, Module> = (await import(url)).default;
  return new Map(Object.keys(modules).map((name) => [name, adapt(name, modules[name])]));
}

function handlerOf(name: string, { default: exported }: Module): Handler {
  if (typeof exported === "function") return exported as Handler;
  const object = exported as { fetch?: Handler } | null | undefined;
  if (typeof object?.fetch === "function") return object.fetch.bind(object);
  throw new TypeError(
    `The default export of "${name}" must be a function, or an object with a fetch method.`,
  );
}
