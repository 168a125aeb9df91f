// Bundles a site's functions into one module, beside the files that it needs at run time.
//
// Arguments: a file with the job, the folder to fill, and the cache. None of the site's code runs here.

import * as esbuild from "esbuild";
import { relative, resolve } from "node:path";
import { Image } from "./image.ts";
import { BUNDLE, type Job, type Message, Refusal, send, SITE_SCHEME } from "./messages.ts";
import { SYNTAX } from "./modules.ts";
import { dropNeedlessNames } from "./names.ts";
import { importsAtRunTime, needsItsFiles, packageOf } from "./packages.ts";
import { ENTRY, Resolver } from "./resolve.ts";

/** Bundled CommonJS calls this for built-ins and for unbundled packages. */
const REQUIRE = "var require = ((builtIn) => (id) => " +
  'builtIn(id) ?? builtIn("module").createRequire(import.meta.url)(id))(globalThis.process.getBuiltinModule);';

/** Those that esbuild keeps have their lines to themselves. */
const COMMENT = /^ *(\/\/.*|\/\*[^]*?\*\/)/gm;

interface Pass {
  code: string;
  map: string;
  /** Each module's part of `code`, less its comments, by esbuild's name for it. */
  parts: Map<string, string>;
  errors: esbuild.Message[];
  warnings: esbuild.Message[];
}

const [jobFile, stage, cache] = Deno.args as [string, string, string];
const job: Job = JSON.parse(Deno.readTextFileSync(jobFile));
const resolver = new Resolver(job, cache);

async function pass(): Promise<Pass> {
  try {
    const { outputFiles, metafile, warnings } = await esbuild.build({
      ...SYNTAX,
      entryPoints: [ENTRY],
      absWorkingDir: job.root,
      outfile: "index.js",
      write: false,
      metafile: true,
      bundle: true,
      format: "esm",
      platform: "node",
      mainFields: ["module", "browser", "main"],
      conditions: [],
      define: { "process.env.NODE_ENV": '"production"', "import.meta.main": "false" },
      // Hand-written code expects its classes to keep their names. A framework's output has been
      // renamed already, and may send a function's text to browsers, where esbuild's helper is missing.
      keepNames: !job.functions.some((it) => it.generated),
      legalComments: "none",
      sourcemap: "external",
      sourcesContent: false,
      logLevel: "silent",
      plugins: [resolver.plugin()],
    });
    const [map, code] = [".map", ".js"].map((end) =>
      outputFiles.find((it) => it.path.endsWith(end))!.text
    ) as [string, string];
    return { code, map, parts: split(code, metafile), errors: [], warnings };
  } catch (failure) {
    const { errors, warnings } = failure as esbuild.BuildFailure;
    if (!errors) throw failure;
    return { code: "", map: "", parts: new Map(), errors, warnings };
  }
}

/** esbuild heads each module's code with a comment that names it. */
function split(code: string, { inputs }: esbuild.Metafile): Map<string, string> {
  const heads = [...code.matchAll(/^\/\/ (.+)$/gm)].filter(([, name]) => Object.hasOwn(inputs, name!));
  const parts = new Map<string, string>();
  heads.forEach(({ 0: head, 1: name, index }, at) => {
    const part = code.slice(index + head.length, heads[at + 1]?.index).replace(COMMENT, "");
    parts.set(name!, (parts.get(name!) ?? "") + part);
  });
  return parts;
}

function packageNamed(name: string | undefined): string | undefined {
  return name === undefined || /^(url|tindra):/.test(name) ? undefined : packageOf(resolve(job.root, name));
}

/** Bundles until all `npm:` imports are installed, and every package that must be is left unbundled. */
async function settle(): Promise<Pass> {
  const { packages, registry } = resolver;
  while (true) {
    const result = await pass();
    if (registry.incomplete && !resolver.installError) {
      resolver.addons.clear();
      await registry.install().catch((error) => resolver.installError = error.message);
      continue;
    }
    const unfit = [
      ...resolver.addons,
      ...result.errors.map(({ location }) => packageNamed(location?.file)),
      ...[...result.parts].filter(([name, code]) => packageNamed(name) && needsItsFiles(code)).map(([name]) =>
        packageNamed(name)
      ),
    ];
    const before = packages.size;
    for (const dir of unfit.filter((it) => it !== undefined).sort()) packages.ship(dir);
    if (packages.size === before) return result;
  }
}

/** Takes the cache's location out of esbuild's names for modules. */
function portable(text: string): string {
  const { dir } = resolver.registry;
  return dir ? text.replaceAll(`${relative(job.root, dir)}/`, "npm/") : text;
}

function sourceUrl(name: string): string {
  if (name.startsWith("url:")) return name.slice("url:".length);
  if (/^(tindra|https?):/.test(name)) return name;
  return SITE_SCHEME + portable(name).replace(/[%?#]/g, encodeURIComponent);
}

function write(image: Image, { code, map }: Pass): void {
  const head = /^var __require\d* = /m.test(code) ? REQUIRE : "";
  const body = portable(dropNeedlessNames(code, "module"));
  image.write(BUNDLE, `${head}\n${body}//# sourceMappingURL=../functions.map\n`);
  const { sources, mappings, names } = JSON.parse(map);
  image.write(
    "functions.map",
    JSON.stringify({ version: 3, sources: sources.map(sourceUrl), names, mappings: `;${mappings}` }),
  );
  for (const [path, asset] of resolver.assets) {
    if (typeof asset === "string") image.copy(path, asset);
    else image.write(path, asset);
  }
  resolver.packages.copyInto(image, resolver.inputs);
}

function toMessage({ text, location }: esbuild.Message): Message {
  if (!location || location.file.startsWith("tindra:")) return { text };
  const { file, line, column, lineText } = location;
  return { text, file: portable(file.replace(/^url:/, "")), line, column: column + 1, lineText };
}

function warningsOf({ warnings, parts }: Pass): Message[] {
  const isOwn = (name: string) => !/^(url|tindra):/.test(name) && !packageNamed(name);
  // The rest of esbuild's warnings are a linter's.
  const ours = warnings.filter(({ pluginName }) => pluginName === "tindra").map(toMessage);
  const text =
    "this imports a name that is known only at run time; only built-in modules can be found that way";
  const generated = (name: string) =>
    job.functions.some((it) => it.generated && it.path === resolve(job.root, name));
  const dynamic = [...parts].filter(([name, code]) =>
    isOwn(name) && !generated(name) && importsAtRunTime(code)
  );
  return [...ours, ...dynamic.map(([file]) => ({ text, file }))];
}

const image = new Image(stage, job.maxBytes);
const result = await settle();
let error = result.errors.map(toMessage)[0];
try {
  if (!error) write(image, result);
} catch (failure) {
  error = {
    text: failure instanceof Refusal ? failure.message : `cannot fill the function image: ${failure}`,
  };
}
await esbuild.stop();
const inputs = [...resolver.inputs].filter((path) => !path.startsWith(`${cache}/`));
send({ error, warnings: warningsOf(result), inputs, native: image.native });
Deno.exit(0);
