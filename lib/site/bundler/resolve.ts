// The esbuild plugin: where each import leads, and what is found there.

import type * as esbuild from "esbuild";
import { existsSync } from "node:fs";
import { isBuiltin } from "node:module";
import { basename, dirname, join, relative } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { resolveSpecifier } from "./import_map.ts";
import { type Job, PROGRESS, Refusal } from "./messages.ts";
import * as modules from "./modules.ts";
import { ancestors, declaresAddon, manifestOf, packageOf, Packages } from "./packages.ts";
import { parseRequirement, Registry } from "./registry.ts";
import { type Download, Remote } from "./remote.ts";

/** Types alone live here, and the platform supplies them. */
const NETLIFY_TYPES =
  /^(netlify:edge|(npm:)?@netlify\/edge-functions(@[^/]+)?|https:\/\/edge\.netlify\.com(\/(v1\/(index|mod)\.ts)?)?(\?.*)?)$/;

const UNSUPPORTED: [RegExp, string][] = [
  [/@netlify\/identity\b/, "Netlify Identity is not supported; nobody is logged in"],
];

/** Marks a resolution that this plugin asked for, which esbuild must do by itself. */
const PLAIN = Symbol();

type Resolved = esbuild.OnResolveResult | undefined;

export const ENTRY = "tindra:entry";

/** Keeps what it learns from one pass of esbuild to the next. */
export class Resolver {
  readonly packages = new Packages();
  readonly registry: Registry;
  readonly inputs = new Set<string>();
  /** Files for the image, by their path in it: their bytes, or where they are on this machine. */
  readonly assets = new Map<string, Uint8Array | string>();
  /** Packages seen to have an addon, which a later pass should leave unbundled. */
  readonly addons = new Set<string>();
  /** Why `npm:` and `jsr:` imports fail, once installing has. */
  installError: string | undefined;
  readonly #remote: Remote;
  readonly #downloads = new Map<string, Download>();
  readonly #checked = new Set<string>();

  constructor(private readonly job: Job, cache: string) {
    this.#remote = new Remote(`${cache}/remote`, job.maxBytes);
    this.registry = new Registry(`${cache}/npm`, `${job.base}/.npmrc`);
  }

  plugin(): esbuild.Plugin {
    return {
      name: "tindra",
      setup: (build) => {
        build.onResolve({ filter: /^/ }, (args) => refusing(() => this.#resolve(build, args)));
        build.onLoad({ filter: /^/, namespace: "file" }, (args) => refusing(() => this.#loadFile(args)));
        build.onLoad({ filter: /^/, namespace: "url" }, (args) => refusing(() => this.#loadUrl(args)));
        build.onLoad(
          { filter: /^/, namespace: "tindra" },
          ({ path }) => ({ contents: this.#generate(path) }),
        );
      },
    };
  }

  async #resolve(build: esbuild.PluginBuild, args: esbuild.OnResolveArgs): Promise<Resolved> {
    if (args.pluginData === PLAIN) return undefined;
    if (args.path.startsWith("tindra:")) return generated(args.path.slice("tindra:".length));
    if (args.namespace === "tindra") {
      if (args.path.startsWith("../node_modules/")) return { path: args.path, external: true };
      return await this.#find(build, args, args.path, this.job.root);
    }
    if (NETLIFY_TYPES.test(args.path)) return generated("types");

    const isRemote = args.namespace === "url";
    const referrer = isRemote ? args.importer : pathToFileURL(args.importer).href;
    // Packages follow Node's rules, which have no import maps and where a path is not a URL.
    const inPackage = !isRemote && packageOf(args.importer) !== undefined;
    const url = inPackage
      ? URL.parse(args.path)?.href
      : resolveSpecifier(this.job.importMap, args.path, referrer);
    const target = url ?? args.path;
    const warnings = UNSUPPORTED.filter(([name]) => !inPackage && name.test(target)).map(([, text]) => ({
      text,
    }));

    if (NETLIFY_TYPES.test(target)) return generated("types");
    if (isBuiltin(target) || target.startsWith("node:")) {
      if (!isBuiltin(target) && !inPackage) throw new Refusal(`there is no built-in module "${target}"`);
      return { path: target.replace(/^(node:)?/, "node:"), external: true, sideEffects: false };
    }
    if (url === undefined) {
      return {
        ...await this.#find(build, args, target, isRemote ? this.job.base : args.resolveDir),
        warnings,
      };
    }
    switch (new URL(url).protocol) {
      case "file:":
        if (isRemote && args.path.startsWith("file:")) {
          throw new Refusal("a remote module cannot import a local file");
        }
        return await this.#find(build, args, fileURLToPath(url), this.job.root);
      case "http:":
      case "https:": {
        const download = await this.#remote.get(url);
        this.#downloads.set(download.url, download);
        return { path: download.url, namespace: "url", warnings };
      }
      case "npm:":
      case "jsr:":
        return { ...await this.#findInRegistry(build, args, url), warnings };
      case "data:":
        return await build.resolve(url, { kind: args.kind, pluginData: PLAIN });
      default:
        // Such as `cloudflare:workers`, which portable code tries and does without.
        if (args.kind !== "import-statement") return { path: url, external: true };
        throw new Refusal(`cannot import "${url}": that scheme is not supported`);
    }
  }

  /** Prefers the site's own copy if that is plainly what is meant, so that the package is loaded once. */
  async #findInRegistry(
    build: esbuild.PluginBuild,
    args: esbuild.OnResolveArgs,
    url: string,
  ): Promise<Resolved> {
    const requirement = parseRequirement(url);
    const { name, range, subpath } = requirement;
    const own = join(this.job.base, "node_modules", name);
    this.inputs.add(join(own, "package.json"));
    const version = manifestOf(own)?.version;
    if (version && (range === "*" || `${version}.`.startsWith(`${range}.`))) {
      return await this.#find(build, args, name + subpath, this.job.base);
    }
    const alias = this.registry.alias(requirement);
    if (alias && this.registry.dir) return await this.#find(build, args, alias + subpath, this.registry.dir);
    if (this.installError) throw new Refusal(this.installError);
    return { path: url, external: true };
  }

  /** Looks on disk, by Node's rules. */
  async #find(
    build: esbuild.PluginBuild,
    args: esbuild.OnResolveArgs,
    path: string,
    resolveDir: string,
  ): Promise<Resolved> {
    const found = await build.resolve(path, { kind: args.kind, resolveDir, pluginData: PLAIN });
    if (found.errors.length > 0) return this.#missing(args, path, resolveDir);
    const dir = packageOf(found.path);
    if (dir && !this.#checked.has(dir)) {
      this.#checked.add(dir);
      this.inputs.add(join(dir, "package.json"));
      if (declaresAddon(dir)) this.addons.add(dir);
    }
    const place = dir && this.packages.placeOf(dir);
    if (!place) {
      // Deno runs every module of the site's own, whatever its `package.json` says of side effects.
      return { path: found.path, external: found.external, sideEffects: found.sideEffects || !dir };
    }

    const file = `../${place}${found.path.slice(dir.length)}`;
    const type = ancestors(dirname(found.path)).map(manifestOf).find(Boolean)?.type;
    const isEsm = file.endsWith(".mjs") || type === "module" && file.endsWith(".js");
    if (isEsm) return { path: file, external: true };
    // The `module` and `browser` fields are for bundlers; unbundled, a package is entered by `main`.
    const byMain = !manifestOf(dir)?.exports && /^(@[^/]+\/)?[^./][^/]*$/.test(path);
    return generated(`require/${byMain ? `../${place}` : file}`);
  }

  #missing(args: esbuild.OnResolveArgs, path: string, resolveDir: string): Resolved {
    const name = /^(@[^/]+\/)?[^./#][^/]*/.exec(path)?.[0];
    const candidates = name
      ? [...ancestors(resolveDir)].map((dir) => join(dir, "node_modules", name, "package.json"))
      : ["", ".ts", ".js"].map((extension) =>
        join(path.startsWith("/") ? "/" : resolveDir, path + extension)
      );
    for (const candidate of candidates) this.inputs.add(candidate);
    // A package may be there but for its entry file, as while it is being installed.
    if (name) { for (const candidate of candidates) this.inputs.add(dirname(candidate)); }
    // esbuild knows whether the code catches the failure, and says no more than we could if it does not.
    if (args.kind !== "import-statement" && path === args.path || packageOf(args.importer)) return undefined;
    if (!name) {
      throw new Refusal(
        `cannot import "${args.path}": there is no file ${relative(this.job.root, candidates[0]!)}`,
      );
    }
    if (candidates.some((it) => existsSync(it))) {
      throw new Refusal(`cannot import "${args.path}": the package does not export it`);
    }
    throw new Refusal(
      `cannot import "${args.path}": the package is not installed\n` +
        `Run \`npm install ${name}\`, or import "npm:${path}", or name it in the import map that ` +
        "`deno_import_map` in netlify.toml points to",
    );
  }

  async #loadFile({ path, with: attributes }: esbuild.OnLoadArgs): Promise<esbuild.OnLoadResult | undefined> {
    this.inputs.add(path);
    if (attributes.type) return undefined;
    if (path.endsWith(".wasm")) {
      return { ...this.#wasm(await Deno.readFile(path)), resolveDir: dirname(path) };
    }
    const loader = modules.loaderOf(path);
    if (!loader || loader === "json" || packageOf(path)) return undefined;

    const code = modules.withJsxRuntime(await Deno.readTextFile(path));
    if (!modules.usesOwnLocation(code)) return { contents: code, loader };
    for (const neighbour of modules.neighbours(code)) {
      const file = fileURLToPath(new URL(neighbour, pathToFileURL(path)));
      if (existsSync(file) && !Deno.statSync(file).isFile) continue;
      this.inputs.add(file);
      if (existsSync(file)) this.assets.set(this.#placeOf(file), file);
    }
    const url = this.#placeOf(path).split("/").map(encodeURIComponent).join("/");
    return await relocated(code, loader, basename(path), url);
  }

  /** Where one of the site's own files is in the image. The padding leaves room for files above the site. */
  #placeOf(file: string): string {
    return join("files/_/_/_/site", relative(this.job.root, file).replace(/^(\.\.\/){5,}/, "../../../../"));
  }

  async #loadUrl({ path, with: attributes }: esbuild.OnLoadArgs): Promise<esbuild.OnLoadResult> {
    const download = this.#downloads.get(path)!;
    const { bytes } = download;
    if (attributes.type) {
      return {
        contents: bytes,
        loader: attributes.type === "bytes" ? "binary" : attributes.type as esbuild.Loader,
      };
    }
    if (new TextDecoder().decode(bytes.subarray(0, 4)) === "\0asm") return this.#wasm(bytes);
    const loader = modules.loaderOfDownload(download);
    if (loader === "json") return { contents: bytes, loader };
    const code = modules.withJsxRuntime(new TextDecoder().decode(bytes));
    return modules.usesOwnLocation(code)
      ? await relocated(code, loader, path, path)
      : { contents: code, loader };
  }

  #wasm(bytes: Uint8Array<ArrayBuffer>): esbuild.OnLoadResult {
    const { path, code } = modules.wasmModule(bytes);
    this.assets.set(path, bytes);
    return { contents: code, loader: "js" };
  }

  #generate(name: string): string {
    const quote = JSON.stringify;
    const { functions } = this.job;
    const [kind] = name.split("/");
    const argument = name.slice(name.indexOf("/") + 1);
    switch (kind) {
      case "entry":
        return [
          ...functions.map(({ path }, index) =>
            `import "tindra:start/${index}"; import * as function${index} from ${quote(path)};`
          ),
          `export default { ${
            functions.map(({ name }, index) => `[${quote(name)}]: function${index}`).join(", ")
          } };`,
        ].join("\n");
      case "start":
        return `globalThis.${PROGRESS}?.(${argument});`;
      case "require":
        return `module.exports = require(${quote(argument)});`;
      case "image":
        return modules.IMAGE_MODULE;
      default:
        // CommonJS, so that any name can be imported from it.
        return "module.exports = {};";
    }
  }
}

function generated(path: string): Resolved {
  return { path, namespace: "tindra" };
}

async function relocated(
  code: string,
  loader: esbuild.Loader,
  name: string,
  url: string,
): Promise<esbuild.OnLoadResult> {
  try {
    return {
      contents: await modules.relocate(code, loader, name, url),
      loader: loader.endsWith("x") ? "jsx" : "js",
    };
  } catch {
    // The bundling pass meets the same syntax error, and reports it with the file's full name.
    return { contents: code, loader };
  }
}

/** Lets esbuild place a refusal at the import that led to it. */
async function refusing<T>(work: () => Promise<T>): Promise<T | { errors: esbuild.PartialMessage[] }> {
  try {
    return await work();
  } catch (error) {
    return { errors: [{ text: error instanceof Refusal ? error.message : String(error) }] };
  }
}
