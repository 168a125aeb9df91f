// Packages that cannot be bundled, and so are copied into the image with all that they depend on.
//
// Whatever layout they were installed in, each gets the folder `node_modules/.store/ID/node_modules/NAME`,
// with links to its dependencies beside it.

import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import type { Image } from "./image.ts";

interface Manifest {
  name?: string;
  version?: string;
  type?: string;
  exports?: unknown;
  dependencies?: object;
  optionalDependencies?: object;
  peerDependencies?: object;
  os?: string[];
  cpu?: string[];
  libc?: string[];
  gypfile?: boolean;
  napi?: unknown;
  binary?: unknown;
}

interface Shipped {
  /** Its folder in the image. */
  place: string;
  /** The `node_modules` folder that it is in. */
  store: string;
  /** Each dependency's name, and its folder on this machine. */
  dependencies: Map<string, string>;
}

/** Files that no program loads. */
const UNUSED = /\.(d\.[cm]?ts|[cm]?[jt]s\.map)$/;

export function manifestOf(dir: string): Manifest | undefined {
  try {
    return JSON.parse(new TextDecoder().decode(readFileSync(join(dir, "package.json"))));
  } catch {
    return undefined;
  }
}

/** The folder of the installed package that holds `file`. */
export function packageOf(file: string): string | undefined {
  return /^.*\/node_modules\/(?:@[^/]+\/)?[^/]+(?=\/)/.exec(file)?.[0];
}

export function* ancestors(dir: string): Generator<string> {
  for (; dir !== dirname(dir); dir = dirname(dir)) yield dir;
  yield dir;
}

export function declaresAddon(dir: string): boolean {
  const { gypfile, napi, binary } = manifestOf(dir) ?? {};
  return Boolean(gypfile || napi || binary) || existsSync(join(dir, "binding.gyp"));
}

/** Whether bundled code, whose comments are gone, imports something that is known only at run time. */
export function importsAtRunTime(code: string): boolean {
  // A name that the module binds to a built-in's specifier only hides that import from bundlers.
  const isBuiltIn = (name: string) => new RegExp(`\\b${name} = "[a-z]+:`).test(code);
  const calls = code.matchAll(
    /(?<![\w$.'"`])(?:import|__require)\(\s*(?:\/\*[^*]*\*\/\s*)*(?:(\w+)\s*\)|(?!["\s/)]|\w+\s*\))|"[^"]*" \+)/g,
  );
  return calls.some(([, name]) => !name || !isBuiltIn(name));
}

/** Whether a package's bundled code needs to be a real file among its neighbours. */
export function needsItsFiles(code: string): boolean {
  const locates =
    /\b__(?:dirname|filename)\b|\bimport\.meta\.(?:url|dirname|filename|resolve)\b|\b__require\.resolve\b|\b__glob\(/;
  return locates.test(code) || importsAtRunTime(code);
}

export class Packages {
  readonly #shipped = new Map<string, Shipped>();
  readonly #ids = new Set<string>();

  get size(): number {
    return this.#shipped.size;
  }

  /** Where the package in `dir` is in the image, if it is shipped. */
  placeOf(dir: string): string | undefined {
    return this.#shipped.get(dir)?.place;
  }

  ship(dir: string): void {
    if (this.#shipped.has(dir)) return;
    const manifest = manifestOf(dir) ?? {};
    const name = /(?:@[^/]+\/)?[^/]+$/.exec(dir)?.[0] ?? "package";
    let id = `${name}@${manifest.version}`.replace(/[^\w.@-]/g, "+");
    while (this.#ids.has(id)) id += "_";
    this.#ids.add(id);
    const store = `node_modules/.store/${id}/node_modules`;
    const dependencies = new Map<string, string>();
    this.#shipped.set(dir, { place: `${store}/${name}`, store, dependencies });

    const named = {
      ...manifest.dependencies,
      ...manifest.optionalDependencies,
      ...manifest.peerDependencies,
    };
    for (const dependency of Object.keys(named).sort()) {
      if (dependency === name || !/^(@[\w.~-]+\/)?\w[\w.~-]*$/.test(dependency)) continue;
      const found = ancestors(dir).map((it) => join(it, "node_modules", dependency)).find((it) =>
        existsSync(it)
      );
      if (!found || !runsInAnInstance(manifestOf(found) ?? {})) continue;
      dependencies.set(dependency, realpathSync(found));
      this.ship(realpathSync(found));
    }
  }

  /** Copies them all, and adds what was read to `inputs`. */
  copyInto(image: Image, inputs: Set<string>): void {
    const hoisted = new Set<string>();
    const link = (path: string, target: string) => image.link(path, relative(dirname(path), target));
    for (const [dir, { place, store, dependencies }] of this.#shipped) {
      copyFolder(image, dir, place, inputs);
      for (const [name, found] of dependencies) link(`${store}/${name}`, this.placeOf(found)!);
      // For packages that use one another without saying so.
      const name = place.slice(store.length + 1);
      if (!hoisted.has(name)) link(`node_modules/${name}`, place);
      hoisted.add(name);
    }
  }
}

function runsInAnInstance({ os, cpu, libc }: Manifest): boolean {
  const allows = (list: string[] | undefined, value: string) =>
    !Array.isArray(list) || list.includes(value) ||
    list.every((it) => it.startsWith("!") && it !== `!${value}`);
  return allows(os, "linux") && allows(libc, "glibc") &&
    allows(cpu, Deno.build.arch === "x86_64" ? "x64" : "arm64");
}

function copyFolder(image: Image, from: string, to: string, inputs: Set<string>): void {
  inputs.add(from);
  for (const { name, isDirectory } of Deno.readDirSync(from)) {
    const path = join(from, name);
    if (name === "node_modules" && existsSync(join(from, "package.json")) || name === ".git") continue;
    if (isDirectory) {
      copyFolder(image, path, `${to}/${name}`, inputs);
    } else if (!UNUSED.test(name) && existsSync(path) && Deno.statSync(path).isFile) {
      inputs.add(path);
      image.copy(`${to}/${name}`, path);
    }
  }
}
