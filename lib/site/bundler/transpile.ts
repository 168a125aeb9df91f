// Turns a serverless function and the site's modules that it imports into one file that Node can run.

import * as esbuild from "esbuild";
import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { dropNeedlessNames } from "./names.ts";

/** What code that was written for CommonJS expects to find. */
const COMMONJS_NAMES = "var require = process.getBuiltinModule('module').createRequire(import.meta.url), " +
  "{ filename: __filename, dirname: __dirname } = import.meta;";

export interface Transpiled {
  /** Beside the source, so that paths from it still hold. No such file need exist. */
  path: string;
  code: string;
  /** The same, with `require`, `__filename` and `__dirname` as a tracer knows them. */
  traceable: string;
  inputs: string[];
}

export function isTypeScript(path: string): boolean {
  return /\.([cm]?ts|tsx)$/.test(path);
}

/** One file's text as plain JavaScript. */
export async function withoutTypes(path: string, root: string): Promise<string> {
  const { outputFiles } = await esbuild.build({
    entryPoints: [path],
    absWorkingDir: root,
    write: false,
    logLevel: "silent",
  });
  return outputFiles![0]!.text;
}

/** Packages stay imports, to be traced. As on Netlify, the result is CommonJS unless the source must be ESM. */
export async function transpile(path: string, root: string): Promise<Transpiled> {
  const isModule = /\.m[jt]s$/.test(path) ||
    (!/\.c[jt]s$/.test(path) && packageType(dirname(path)) === "module");
  if (isModule) return await build(path, root, "esm");
  return await build(path, root, "cjs").catch(() => build(path, root, "esm"));
}

async function build(source: string, root: string, format: "esm" | "cjs"): Promise<Transpiled> {
  const path = source.replace(/\.\w+$/, format === "esm" ? ".mjs" : ".cjs");
  const { outputFiles, metafile } = await esbuild.build({
    entryPoints: [source],
    absWorkingDir: root,
    outfile: path,
    allowOverwrite: true,
    write: false,
    metafile: true,
    bundle: true,
    packages: "external",
    platform: "node",
    target: "node24",
    format,
    banner: format === "esm" ? { js: COMMONJS_NAMES } : {},
    keepNames: true,
    sourcemap: "inline",
    sourcesContent: false,
    logLevel: "silent",
    logOverride: { "empty-import-meta": "error" },
  });
  const inputs = Object.keys(metafile!.inputs).map((name) => resolve(root, name));
  const code = dropNeedlessNames(outputFiles![0]!.text, format === "esm" ? "module" : "script");
  const traceable = code.replace(COMMONJS_NAMES, "").replaceAll("__require(", "require(");
  return { path, code, traceable, inputs };
}

function packageType(dir: string): unknown {
  const file = join(dir, "package.json");
  if (existsSync(file)) return JSON.parse(new TextDecoder().decode(Deno.readFileSync(file))).type;
  return dir === dirname(dir) ? undefined : packageType(dirname(dir));
}
