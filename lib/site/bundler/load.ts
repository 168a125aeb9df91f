// Loads the bundle in the current folder as an instance would, and reports each function's `config`.
//
// Arguments: the functions' names.

import { pathToFileURL } from "node:url";
import { type Draw, watchDraws } from "../../../images/platform/common/draws.ts";
import { DRAW_HOOKS } from "../../../images/platform/deno/draw_hooks.ts";
import { BUNDLE, type Message, PROGRESS, Refusal, send, SITE_SCHEME, VARIABLE_PREFIX } from "./messages.ts";

interface Module {
  default?: { fetch?: unknown; config?: unknown };
  config?: unknown;
}

const { exit, env } = Deno;
const names = [...Deno.args];
const image = pathToFileURL(`${Deno.cwd()}/`).href;
/** The function whose modules are running. */
let current: string | undefined;

function start(index: number): void {
  current = names[index];
  send({ started: index });
}

/** Gives top-level code what it finds in an instance, outside a request. */
function furnish(): void {
  const given = Object.entries(env.toObject());
  for (const [name] of given) env.delete(name);
  env.set("NODE_ENV", "production");
  for (const [name, value] of given) {
    if (name.startsWith(VARIABLE_PREFIX)) env.set(name.slice(VARIABLE_PREFIX.length), value);
  }
  // Addons' loaders ask for `process.report`, which lists these through a socket.
  Deno.networkInterfaces = () => [];

  const outsideRequest = () => Promise.reject(new Error("a cache can only be used during a request"));
  const methods = ["match", "matchAll", "put", "add", "addAll", "delete"];
  const cache = {
    ...Object.fromEntries(methods.map((name) => [name, outsideRequest])),
    keys: () => Promise.resolve([]),
  };
  const caches = {
    open: () => Promise.resolve(cache),
    has: () => Promise.resolve(false),
    delete: () => Promise.resolve(false),
    keys: () => Promise.resolve([]),
    match: outsideRequest,
  };
  const { get, has, set, delete: remove, toObject } = env;
  const Netlify = { env: { get, has, set, delete: remove, toObject }, context: null };
  // Deno's own `localStorage` needs no permission, and is one file for every site's builds.
  const globals = { Netlify, window: globalThis, caches, localStorage: sessionStorage, [PROGRESS]: start };
  for (const [name, value] of Object.entries(globals)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }

  const redirect = Response.redirect.bind(Response);
  Response.redirect = (url, status) =>
    redirect(typeof url === "string" && url.startsWith("/") ? new URL(url, "http://localhost") : url, status);
  // Work left running is not awaited, and it has no network here: its failure says nothing about the site.
  addEventListener("unhandledrejection", (event) => event.preventDefault());
}

function configOf(module: Module): unknown {
  const handler = module.default;
  if (typeof handler !== "function" && typeof handler?.fetch !== "function") {
    throw new Refusal(
      "the default export must be a function, or an object with a `fetch` method\n" +
        "Every file directly in the functions folder is a function: move shared code to a subfolder",
    );
  }
  const config = module.config ?? (typeof handler === "function" ? undefined : handler.config) ?? null;
  if (typeof config !== "object") throw new Refusal(`\`config\` must be an object, not a ${typeof config}`);
  try {
    return JSON.parse(JSON.stringify(config, (key, value) => {
      if (value instanceof RegExp) throw new Error(`\`${key}\` holds a RegExp; give its source as a string`);
      return value;
    }));
  } catch (error) {
    throw new Refusal(`\`config\` cannot be written as JSON: ${(error as Error).message}`);
  }
}

function describe(error: unknown): Message {
  if (error instanceof Refusal) return { text: error.message };
  const subject = current === undefined ? "a module" : `the function \`${current}\``;
  if (!(error instanceof Error)) return { text: `${subject} does not load: it threw ${Deno.inspect(error)}` };

  const lines = [
    `${subject} does not load: ${error.name}: ${error.message.replace(/, run again with .*/, "")}`,
  ];
  if (/NotCapable|Requires \w+ access/.test(`${error.name} ${error.message}`)) {
    lines.push("At deploy, top-level code has no network, cannot write, and reads only what is deployed");
  }
  return locate(lines, error.stack ?? "", error.message);
}

function describeDraw({ source, stack }: Draw): Message {
  return locate(
    [
      `this draws from ${source} as it loads. Clones of a snapshot would repeat the value, so the site gets ` +
      "no snapshot and starts `pooled`, which is slower",
      "To get snapshots, draw it inside the handler",
    ],
    stack,
    "",
  );
}

/** Places the `lines` of a message at the site's own frame of `stack`. */
function locate(lines: string[], stack: string, message: string): Message {
  const frames = stack.split("\n").filter((line) => /^\s+at /.test(line)).map((line) => line.trim());
  const own = new RegExp(`[ (]${SITE_SCHEME}(.+):(\\d+):(\\d+)\\)?$`);
  // An import that cannot be linked has its place in the message.
  const places = [message, ...frames].map((frame) => own.exec(frame)).filter((place) => place !== null);
  const place = places.find(([, file]) => !file?.includes("node_modules/")) ?? places[0];
  const shown = frames.filter((frame) => /site:|https?:|node_modules/.test(frame));
  if (shown.length > 1 || !place) lines.push(...shown.map((frame) => frame.replace(SITE_SCHEME, "")));
  const text = lines.join("\n").replaceAll(image, "");
  if (!place?.[1]) return { text };
  return { text, file: decodeURIComponent(place[1]), line: Number(place[2]), column: Number(place[3]) };
}

try {
  furnish();
  const draws = watchDraws(DRAW_HOOKS);
  const modules: Record<string, Module> = (await import(image + BUNDLE)).default;
  const configs = names.map((name, index) => {
    start(index);
    return configOf(modules[name] ?? {});
  });
  if (draws.first) send({ warning: describeDraw(draws.first) });
  send({ configs });
} catch (error) {
  send({ failed: describe(error) });
}
exit(0);
