// Lists the files of each serverless function's image: its code, what that needs, and its `included_files`.
//
// Argument: a file with the job. None of the site's code runs here.

import { nodeFileTrace } from "@vercel/nft";
import * as esbuild from "esbuild";
import { globSync } from "glob";
import { existsSync, lstatSync, readFileSync, readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { readExports } from "./exports.ts";
import {
  type Message,
  type Packaged,
  type PackagingJob,
  type Part,
  Refusal,
  send,
  type ServerlessSource,
} from "./messages.ts";
import { isTypeScript, transpile, type Transpiled, withoutTypes } from "./transpile.ts";

/** Variables come from the platform. A file of them is shipped only if `included_files` asks for it. */
const ENV_FILE = /^\.env(\..*)?$/;

const job: PackagingJob = JSON.parse(Deno.readTextFileSync(Deno.args[0]!));
const traceCache = {};

/** Nothing outside this folder is shipped, whatever path the code names. A workspace keeps packages above the site. */
const repository = (() => {
  const folders = ancestors(job.base);
  const isWorkspace = (dir: string) =>
    ["package.json", "node_modules"].every((it) => existsSync(join(dir, it)));
  const top = folders.find((dir) => existsSync(join(dir, ".git"))) ?? folders.findLast(isWorkspace);
  const packages = join(job.base, "node_modules");
  return commonFolder([
    job.root,
    top ?? job.root,
    existsSync(packages) ? dirname(realpathSync(packages)) : job.root,
  ]);
})();

async function pack(source: ServerlessSource, inputs: Set<string>): Promise<Omit<Packaged, "inputs">> {
  const { hasHandler, usesImports, config } = readExports(await withoutTypes(source.path, job.root));
  if (!hasHandler) return { config, parts: [] };
  const own = (config ?? {}) as { nodeBundler?: unknown; includedFiles?: unknown };
  const traced = source.traced && own.nodeBundler !== "none";

  // A framework's output is ready to run, and a CommonJS module may look for files beside itself.
  const needsWork = isTypeScript(source.path) || (traced && usesImports && !source.generated);
  const transpiled = needsWork ? await transpile(source.path, job.root) : undefined;
  transpiled?.inputs.forEach((path) => inputs.add(path));
  const main = transpiled?.path ?? source.path;

  const wanted = [
    globs(source.includedFiles, source.includedFilesBase),
    globs(Array.isArray(own.includedFiles) ? own.includedFiles.map(String) : [], dirname(source.path)),
  ];
  const excluded = new Set(wanted.flatMap((it) => it.excluded));
  const found = [...traced ? await trace(main, transpiled) : [], ...wanted.flatMap((it) => it.included)];
  const files = new Set([main, ...found.filter((path) => !excluded.has(path))]);
  for (const path of files) inputs.add(path);
  for (const folder of wanted.flatMap((it) => it.folders)) inputs.add(folder);

  // It becomes the function's working directory.
  const root = commonFolder([...[...files].map(dirname), ...traced ? [job.base] : []]);
  const isBehindLink = (file: string) => ancestors(dirname(file)).some((folder) => files.has(folder));
  const parts = [...files].filter((file) => !isBehindLink(file)).map((file): Part => {
    const path = relative(root, file);
    if (file === transpiled?.path) return { path, text: transpiled.code };
    if (!lstatSync(file).isSymbolicLink()) return { path, file };
    const target = resolve(dirname(file), readlinkSync(file));
    const isLoneFile = !files.has(target) && existsSync(file) && lstatSync(realpathSync(file)).isFile();
    return isLoneFile ? { path, file } : { path, link: relative(dirname(file), target) || "." };
  });
  return { entry: relative(root, main), config, parts };
}

async function trace(main: string, transpiled: Transpiled | undefined): Promise<string[]> {
  const { fileList } = await nodeFileTrace([main], {
    base: repository,
    processCwd: job.base,
    cache: traceCache,
    mixedModules: true,
    ignore: (path) =>
      path.startsWith("..") || path.split("/").includes(".git") || ENV_FILE.test(basename(path)),
    readFile(path) {
      if (path === transpiled?.path) return Promise.resolve(transpiled.traceable);
      const isFile = lstatSync(path, { throwIfNoEntry: false }) && existsSync(path) &&
        lstatSync(realpathSync(path)).isFile();
      return Promise.resolve(isFile ? readFileSync(path, "utf8") : null);
    },
  });
  return [...fileList].map((path) => join(repository, path));
}

/** A pattern that starts with `!` also removes files that were traced. */
function globs(patterns: string[], cwd: string): Record<"included" | "excluded" | "folders", string[]> {
  const match = (patterns: string[]) => globSync(patterns, { cwd, dot: true, withFileTypes: true });
  const included = match(patterns.filter((it) => !it.startsWith("!")));
  const excluded = match(patterns.filter((it) => it.startsWith("!")).map((it) => it.slice(1)));
  return {
    included: included.filter((it) => !it.isDirectory()).map((it) => it.fullpath()),
    excluded: excluded.map((it) => it.fullpath()),
    folders: included.map((it) => dirname(it.fullpath())),
  };
}

/** From `dir` up. */
function ancestors(dir: string): string[] {
  return dir === dirname(dir) ? [dir] : [dir, ...ancestors(dirname(dir))];
}

function commonFolder(folders: string[]): string {
  const holds = (outer: string, inner: string) => outer === "/" || `${inner}/`.startsWith(`${outer}/`);
  return folders.reduce((common, folder) => ancestors(common).find((it) => holds(it, folder))!);
}

function describe(error: unknown, source: ServerlessSource): Message {
  const [first] = (error as Partial<esbuild.BuildFailure>).errors ?? [];
  if (first?.location) {
    const { file, line, column, lineText } = first.location;
    return { text: first.text, file, line, column: column + 1, lineText };
  }
  const text = error instanceof Refusal ? error.message : `cannot package this function: ${error}`;
  return { text, file: relative(job.root, source.path) };
}

for (const source of job.functions) {
  const inputs = new Set([source.path]);
  const packaged = await pack(source, inputs).catch((failure) => {
    const error = describe(failure, source);
    if (error.file) inputs.add(resolve(job.root, error.file)).add(dirname(resolve(job.root, error.file)));
    return { error, config: null, parts: [] };
  });
  send({ ...packaged, inputs: [...inputs] });
}
await esbuild.stop();
Deno.exit(0);
