// Loads one build plugin, and gives it the `utils` that Netlify's own build would.

import { bindOpts } from "@netlify/cache-utils";
import { getGitUtils } from "@netlify/git-utils";
import { run, runCommand } from "@netlify/run-utils";
import { cpSync, existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { parse } from "yaml";

export interface Declared {
  package: string;
  inputs?: Record<string, unknown>;
}

type Hooks = Record<string, ((event: object) => unknown) | undefined>;

export interface Plugin {
  name: string;
  hooks: Hooks;
  inputs: Record<string, unknown>;
}

/** Its message is all that the owner needs, so no stack is shown. */
export class Failure extends Error {}

/** It stops one plugin, and the build goes on. */
export class PluginFailure extends Error {}

export async function load(declared: Declared, folder: string): Promise<Plugin> {
  const name = declared.package;
  const isLocal = /^[./]/.test(name);
  let entry;
  try {
    entry = createRequire(join(folder, "netlify.toml")).resolve(isLocal ? join(folder, name) : name);
  } catch {
    const advice = isLocal ? "correct its path" : `run \`npm install --save-dev ${name}\``;
    throw new Failure(`cannot find the build plugin ${name}: ${advice}`);
  }
  const inputs = { ...declared.inputs };
  for (const input of declaredInputs(dirname(entry))) {
    inputs[input.name] ??= input.default;
    if (input.required && inputs[input.name] === undefined) {
      throw new Failure(`the build plugin ${name} needs \`${input.name}\` under [plugins.inputs]`);
    }
  }
  const module = await import(pathToFileURL(entry).href);
  const exported = module.default ?? module;
  return { name, inputs, hooks: typeof exported === "function" ? await exported(inputs, {}) : exported };
}

/** From the nearest `manifest.yml`. */
function declaredInputs(folder: string): { name: string; default?: unknown; required?: boolean }[] {
  const file = ["manifest.yml", "manifest.yaml"].map((name) => join(folder, name)).find((it) =>
    existsSync(it)
  );
  if (file) return parse(readFileSync(file, "utf8"))?.inputs ?? [];
  return folder === dirname(folder) ? [] : declaredInputs(dirname(folder));
}

export function utils(cacheDir: string, functionsDir: string): object {
  const fail = (Kind: typeof Failure) => (message: string, options?: { error?: unknown }) => {
    throw new Kind(options?.error ? `${message}\n${options.error}` : message);
  };
  return {
    build: { failBuild: fail(Failure), cancelBuild: fail(Failure), failPlugin: fail(PluginFailure) },
    status: {
      show: ({ title, summary, text }: Record<string, string | undefined>) =>
        console.log([title, summary, text].filter(Boolean).join("\n")),
    },
    cache: bindOpts({ cacheDir }),
    run: Object.assign(run.bind(null), { command: runCommand }),
    functions: {
      add: (source: string) => cpSync(source, join(functionsDir, basename(source)), { recursive: true }),
    },
    // It fails outside a repository, so only for a plugin that asks.
    get git() {
      return getGitUtils();
    },
  };
}
