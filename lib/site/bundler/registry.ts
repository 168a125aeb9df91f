// `npm:` and `jsr:` specifiers. Deno installs all that a site names into one folder of the cache, so that
// they share their dependencies. Install scripts are not run.

import { existsSync } from "node:fs";
import { Refusal } from "./messages.ts";
import { digest } from "./remote.ts";

export interface Requirement {
  /** As npm knows it. */
  name: string;
  range: string;
  /** Empty, or starting with a slash. */
  subpath: string;
}

export function parseRequirement(specifier: string): Requirement {
  const [, scheme, name, range, subpath] =
    /^(npm|jsr):\/?((?:@[\w.~-]+\/)?\w[\w.~-]*)(?:@([^/]+))?(\/.*)?$/.exec(specifier) ?? [];
  if (!name) throw new Refusal(`"${specifier}" is not of the form npm:name@version/path`);
  return {
    name: scheme === "jsr" ? `@jsr/${name.slice(1).replace("/", "__")}` : name,
    range: decodeURIComponent(range ?? "*"),
    subpath: subpath ?? "",
  };
}

/** Deno's own hint names a setting that an owner cannot reach here. */
const TOO_NEW_HINT = /\s*hint: [^]*?(minimum.?dependency.?age|min.?dep.?age)[^]*/i;
const TOO_NEW =
  "\nA version must be a day old before an `npm:` import can use it, which keeps out most hijacked " +
  "releases. Name an older version, or `npm install` the package and import it by its bare name";

export class Registry {
  /** The folder whose `node_modules` has what is installed. */
  dir: string | undefined;
  readonly #wanted = new Set<string>();
  #aliases = new Map<string, string>();

  /** `npmrc` is the site's, which may name private registries. */
  constructor(private readonly cache: string, private readonly npmrc: string) {}

  /** The name that it is installed under, or nothing until `install` has run. */
  alias({ name, range }: Requirement): string | undefined {
    this.#wanted.add(`${name}@${range}`);
    return this.#aliases.get(`${name}@${range}`);
  }

  get incomplete(): boolean {
    return this.#wanted.size > this.#aliases.size;
  }

  async install(): Promise<void> {
    const aliases = new Map<string, string>();
    const dependencies: Record<string, string> = {};
    for (const wanted of [...this.#wanted].sort()) {
      const name = wanted.slice(0, wanted.indexOf("@", 1));
      const alias = Object.hasOwn(dependencies, name) ? `${name}--${aliases.size}` : name;
      dependencies[alias] = `npm:${wanted}`;
      aliases.set(wanted, alias);
    }
    const manifest = JSON.stringify({ dependencies });
    const npmrc = await Deno.readTextFile(this.npmrc).catch(() => "");
    const dir = `${this.cache}/${digest(manifest + npmrc).slice(0, 32)}`;
    if (!existsSync(dir)) await this.#installInto(dir, manifest, npmrc);
    this.dir = dir;
    this.#aliases = aliases;
  }

  async #installInto(dir: string, manifest: string, npmrc: string): Promise<void> {
    await Deno.mkdir(this.cache, { recursive: true });
    const draft = await Deno.makeTempDir({ dir: this.cache });
    try {
      await Deno.writeTextFile(`${draft}/package.json`, manifest);
      await Deno.writeTextFile(`${draft}/deno.json`, "{}");
      await Deno.writeTextFile(`${draft}/.npmrc`, npmrc);
      const { DENO_NO_PACKAGE_JSON: _, ...env } = Deno.env.toObject();
      const options = { args: ["install", "--quiet", "--no-lock"], cwd: draft, env, clearEnv: true };
      const { success, stderr } = await new Deno.Command(Deno.execPath(), options).output();
      if (!success) {
        const cause = new TextDecoder().decode(stderr).trim().replace(/^error: /, "").replace(
          TOO_NEW_HINT,
          TOO_NEW,
        );
        throw new Refusal(`cannot install ${[...this.#wanted].sort().join(", ")}: ${cause}`);
      }
      await Deno.remove(`${draft}/.npmrc`);
      await Deno.rename(draft, dir).catch((error) => {
        // Another build may have installed the same set meanwhile.
        if (!existsSync(dir)) throw error;
      });
    } finally {
      await Deno.remove(draft, { recursive: true }).catch(() => {});
    }
  }
}
