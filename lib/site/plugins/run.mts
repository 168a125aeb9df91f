// Runs a site's build command between its plugins' hooks, on Node.
//
// Argument: a file with the job. Standard input is a socket to Tindra. Once the site is built, this sends one byte
// there and waits for one: `s` if the site was deployed, `n` if it was not meant to be, and else it failed. Plugins
// may put files back as they end, so Tindra reads the site in between.

import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { join, relative } from "node:path";
import process from "node:process";
import { type Declared, Failure, load, type Plugin, PluginFailure, utils } from "./plugin.mts";

const LISTS = ["redirects", "headers", "edge_functions"] as const;

type Config = Record<typeof LISTS[number], object[]> & {
  build: { command?: string; publish: string; environment: Record<string, unknown> };
  functions: Record<string, object>;
  functionsDirectory: string;
  images: { remote_images: string[] };
};

interface Job {
  /** Has the site's `netlify.toml`. In a monorepo the working folder is above it. */
  folder: string;
  /** Takes what the plugins add to the configuration. */
  changesFile: string;
  plugins: Declared[];
  config: Config;
}

const { folder, changesFile, plugins: declared, config }: Job = JSON.parse(
  readFileSync(process.argv[2], "utf8"),
);
const original = { ...structuredClone(config), entries: new Set(LISTS.flatMap((list) => config[list])) };
const plugins = new Set<Plugin>();
const generated = join(folder, ".netlify");
const packageFile = join(folder, "package.json");

function eventFor({ inputs }: Plugin, error: unknown): object {
  const local = (path: string) => relative(".", path) || ".";
  const constants = {
    CONFIG_PATH: local(join(folder, "netlify.toml")),
    PACKAGE_PATH: relative(".", folder) || undefined,
    PUBLISH_DIR: local(config.build.publish),
    FUNCTIONS_SRC: existsSync(config.functionsDirectory) ? local(config.functionsDirectory) : undefined,
    FUNCTIONS_DIST: local(join(generated, "functions")),
    INTERNAL_FUNCTIONS_SRC: local(join(generated, "functions-internal")),
    INTERNAL_EDGE_FUNCTIONS_SRC: local(join(generated, "edge-functions")),
    CACHE_DIR: local(join(generated, "cache")),
    SITE_ID: process.env.SITE_ID,
    IS_LOCAL: true,
    // The version of Netlify's build whose folders Tindra reads.
    NETLIFY_BUILD_VERSION: "37.7.6",
  };
  return {
    constants,
    inputs,
    error,
    netlifyConfig: config,
    packageJson: existsSync(packageFile) ? JSON.parse(readFileSync(packageFile, "utf8")) : {},
    featureFlags: {},
    utils: utils(constants.CACHE_DIR, constants.INTERNAL_FUNCTIONS_SRC),
  };
}

async function fire(hook: string, error?: unknown): Promise<void> {
  const isAfterBuild = ["onSuccess", "onError", "onEnd"].includes(hook);
  for (const plugin of plugins) {
    try {
      await plugin.hooks[hook]?.(eventFor(plugin, error));
    } catch (failure) {
      const isKnown = failure instanceof Failure || failure instanceof PluginFailure;
      const why = isKnown ? failure.message : (failure as Error)?.stack ?? failure;
      const message = `the build plugin ${plugin.name} failed in ${hook}: ${why}`;
      if (!isAfterBuild && !(failure instanceof PluginFailure)) throw new Failure(message);
      console.warn(`warning: ${message}`);
      if (!isAfterBuild) plugins.delete(plugin);
    }
    for (const [name, value] of Object.entries(config.build.environment)) {
      if (value !== original.build.environment[name]) process.env[name] = String(value);
    }
  }
}

function runCommand(command: string | undefined): void {
  if (!command) return;
  console.log(`$ ${command}`);
  const { status, error } = spawnSync("bash", ["-c", command], { stdio: ["ignore", "inherit", "inherit"] });
  if (status !== 0) throw new Failure(`the build command failed (${error ?? `exit status: ${status}`})`);
}

/** In the form of the Frameworks API's `config.json`. */
function changes(): object {
  const added = (entries: object[]) => entries.filter((entry) => !original.entries.has(entry));
  const first = Math.max(config.redirects.findIndex((entry) => original.entries.has(entry)), 0);
  const isMoved = config.build.publish !== original.build.publish;
  return {
    "redirects!": config.redirects.slice(0, first),
    redirects: added(config.redirects.slice(first)),
    headers: added(config.headers),
    edge_functions: added(config.edge_functions),
    functions: JSON.stringify(config.functions) === JSON.stringify(original.functions)
      ? {}
      : config.functions,
    images: { remote_images: config.images.remote_images.slice(original.images.remote_images.length) },
    build: isMoved ? { publish: relative(folder, config.build.publish) } : {},
  };
}

async function build(): Promise<void> {
  for (const plugin of declared) plugins.add(await load(plugin, folder));
  await fire("onPreBuild");
  runCommand(config.build.command);
  await fire("onBuild");
  await fire("onPostBuild");
  writeFileSync(changesFile, JSON.stringify(changes(), null, 2));
}

async function outcome(): Promise<string | undefined> {
  writeSync(0, "b");
  for await (const reply of process.stdin) return String(reply);
}

let error: unknown;
try {
  await build();
  const ended = await outcome();
  if (ended === "s") await fire("onSuccess");
  else if (ended !== "n") error = new Failure("the deploy failed");
} catch (failure) {
  console.error(failure instanceof Failure ? `error: ${failure.message}` : failure);
  error = failure;
}
if (error) await fire("onError", error);
await fire("onEnd", error);
process.exit(error ? 1 : 0);
