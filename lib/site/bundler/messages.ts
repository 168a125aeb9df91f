// What these scripts and `lib/site/src/bundle` say to each other.

export interface EdgeFunction {
  name: string;
  path: string;
  generated: boolean;
}

/** Every address, and every key that is not a bare name, is an absolute URL. */
export interface ImportMap {
  imports: Record<string, string>;
  scopes: Record<string, Record<string, string>>;
}

export interface Job {
  /** The site folder, which file names in messages and in the image are relative to. */
  root: string;
  base: string;
  functions: EdgeFunction[];
  importMap: ImportMap;
  maxBytes: number;
}

export interface Message {
  text: string;
  file?: string;
  line?: number;
  column?: number;
  lineText?: string;
}

export interface Bundled {
  error?: Message;
  warnings: Message[];
  /** Files and folders whose change, or appearance, could change the result. */
  inputs: string[];
  native: boolean;
}

/** A serverless function, and what configuration files say of its packaging. */
export interface ServerlessSource {
  path: string;
  generated: boolean;
  /** Globs, which start from `includedFilesBase`. */
  includedFiles: string[];
  includedFilesBase: string;
  /** Whether its imports are followed. */
  traced: boolean;
}

export interface PackagingJob {
  root: string;
  base: string;
  functions: ServerlessSource[];
}

/** One file of an image: a copy of a file, a link, or a text. */
export type Part = { path: string } & ({ file: string } | { link: string } | { text: string });

/** There is one for each function of the job, in order. */
export interface Packaged {
  error?: Message;
  /** Its module among `parts`. Absent if it exports no handler. */
  entry?: string;
  config: unknown;
  parts: Part[];
  inputs: string[];
}

export type Loading =
  | { started: number }
  | { warning: Message }
  | { failed: Message }
  | { configs: unknown[] };

/** Starts the name of one of the site's files in the source map, where Deno accepts only URLs. */
export const SITE_SCHEME = "site:";

/**
 * The function image's entry. Deno parses a module itself, before V8 does, unless it lies in `node_modules`.
 * That would be most of the time that an import takes.
 */
export const BUNDLE = "node_modules/.functions.mjs";

/** The bundle calls this global, if there is one, with the index of each function that it starts on. */
export const PROGRESS = "__tindraLoading";

/** The site's variables reach `load.ts` in its environment, under this prefix. */
export const VARIABLE_PREFIX = "SITE_VARIABLE_";

/** A fault of the site's, as opposed to one of these scripts. */
export class Refusal extends Error {}

// The owner's modules may replace any of these.
const { stdout } = Deno;
const { stringify } = JSON;
const encoder = new TextEncoder();

export function send(message: Bundled | Loading | Packaged): void {
  const wellFormed = (_key: string, value: unknown) =>
    typeof value === "string" ? value.toWellFormed() : value;
  let bytes = encoder.encode(`\n\x1etindra ${stringify(message, wellFormed)}\n`);
  while (bytes.length > 0) bytes = bytes.subarray(stdout.writeSync(bytes));
}
