// Turns a file or a download into a module for esbuild, with the meaning that it has in Deno.

import * as esbuild from "esbuild";
import { extname } from "node:path";
import { Refusal } from "./messages.ts";
import { digest, type Download } from "./remote.ts";

/** The module that turns a path in the image into `import.meta` fields. */
const IMAGE_URL = "tindra:image";

/** The site's `tsconfig.json` is for its own build, and Deno does not read it. */
export const SYNTAX = {
  target: "esnext",
  supported: { decorators: false },
  tsconfigRaw: {},
} satisfies esbuild.CommonOptions;

const LOADERS: Record<string, esbuild.Loader> = {
  ".js": "js",
  ".mjs": "js",
  ".cjs": "js",
  ".jsx": "jsx",
  ".ts": "ts",
  ".mts": "ts",
  ".cts": "ts",
  ".tsx": "tsx",
  ".json": "json",
};

export function loaderOf(path: string): esbuild.Loader | undefined {
  return LOADERS[extname(path)];
}

export function loaderOfDownload({ url, type }: Download): esbuild.Loader {
  const byName = loaderOf(new URL(url).pathname);
  if (/html/.test(type)) throw new Refusal(`${url} is a web page, not a module`);
  if (byName === "jsx" || byName === "tsx") return byName;
  if (/typescript/.test(type)) return "ts";
  if (/(java|ecma)script/.test(type)) return "js";
  return (/\/(json|jsx|tsx)\b/.exec(type)?.[1] as esbuild.Loader | undefined) ?? byName ?? "js";
}

/** In Deno, naming the JSX import source is enough to choose the automatic runtime. */
export function withJsxRuntime(code: string): string {
  const implied = code.includes("@jsxImportSource") && !code.includes("@jsxRuntime");
  return implied ? `${code}\n/** @jsxRuntime automatic */` : code;
}

export function usesOwnLocation(code: string): boolean {
  return /\bimport\.meta\.(url|dirname|filename)\b/.test(code);
}

/** The relative paths in `new URL("./path", import.meta.url)`. */
export function neighbours(code: string): string[] {
  return [...code.matchAll(/\bnew URL\(\s*(["'`])([^"'`$:]+)\1\s*,\s*import\.meta\.url\b/g)].map((match) =>
    match[2]!
  );
}

/** Compiles a module so that `import.meta` says `url`, which may be relative to the image. */
export async function relocate(
  code: string,
  loader: esbuild.Loader,
  name: string,
  url: string,
): Promise<string> {
  const fields = ["url", "dirname", "filename"];
  const compiled = await esbuild.transform(code, {
    ...SYNTAX,
    loader,
    jsx: "preserve",
    sourcefile: name,
    sourcemap: "inline",
    banner:
      `import { locate as __locate } from "${IMAGE_URL}"; const __meta = __locate(${JSON.stringify(url)});` +
      (code.match(/@jsx\w*\s+[^\s*]+/g) ?? []).map((pragma) => `/** ${pragma} */`).join(""),
    define: Object.fromEntries(fields.map((field) => [`import.meta.${field}`, `__meta.${field}`])),
  });
  return compiled.code;
}

/** The module behind `IMAGE_URL`. */
export const IMAGE_MODULE = `
export function locate(path) {
  const { href, pathname } = new URL(path, new URL("..", import.meta.url));
  if (!href.startsWith("file:")) return { url: href };
  const filename = decodeURIComponent(pathname);
  return { url: href, filename, dirname: filename.slice(0, filename.lastIndexOf("/")) };
}`;

/**
 * A module that instantiates `bytes`, which go into the image at `path`. Its imports are the Wasm module's,
 * and so are its exports.
 */
export function wasmModule(bytes: Uint8Array<ArrayBuffer>): { path: string; code: string } {
  let module;
  try {
    module = new WebAssembly.Module(bytes);
  } catch (error) {
    throw new Refusal(`this is not valid WebAssembly: ${(error as Error).message}`);
  }
  const quote = JSON.stringify;
  const path = `wasm/${digest(bytes).slice(0, 16)}.wasm`;
  const sources = [...new Set(WebAssembly.Module.imports(module).map((it) => it.module))];
  const code = [
    ...sources.map((source, index) => `import * as source${index} from ${quote(source)};`),
    `import { locate } from "${IMAGE_URL}";`,
    `const compiled = new WebAssembly.Module(Deno.readFileSync(locate(${quote(path)}).filename));`,
    `const imports = { ${sources.map((source, index) => `[${quote(source)}]: source${index}`).join(", ")} };`,
    `const wasm = new WebAssembly.Instance(compiled, imports).exports;`,
    ...WebAssembly.Module.exports(module).map(({ name, kind }, index) =>
      `const export${index} = wasm[${quote(name)}]${kind === "global" ? ".value" : ""};` +
      `export { export${index} as ${quote(name)} };`
    ),
  ];
  return { path, code: code.join("\n") };
}
