// What these scripts and `site/src/bundle` say to each other: one line of JSON in, marked lines out.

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

export interface LoadJob {
  names: string[];
  variables: Record<string, string>;
}

export type Loading = { started: number } | { failed: Message } | { configs: unknown[] };

/** Starts the name of one of the site's files in the source map, where Deno accepts only URLs. */
export const SITE_SCHEME = "site:";

/** The bundle calls this global, if there is one, with the index of each function that it starts on. */
export const PROGRESS = "__tindraLoading";

/** A fault of the site's, as opposed to one of these scripts. */
export class Refusal extends Error {}

// The owner's modules may replace any of these.
const { exit, stdin, stdout } = Deno;
const { stringify } = JSON;
const encoder = new TextEncoder();

export async function receive<T>(): Promise<T> {
  const decoder = new TextDecoder();
  const buffer = new Uint8Array(65536);
  let text = "";
  while (!text.endsWith("\n")) {
    const read = await stdin.read(buffer) ?? exit(1);
    text += decoder.decode(buffer.subarray(0, read), { stream: true });
  }
  return JSON.parse(text);
}

/** Ends this process when the one that started it is gone. */
export function followParent(): void {
  stdin.read(new Uint8Array(1)).finally(() => exit(1));
}

export function send(message: Bundled | Loading): void {
  const wellFormed = (_key: string, value: unknown) =>
    typeof value === "string" ? value.toWellFormed() : value;
  let bytes = encoder.encode(`\n\x1etindra ${stringify(message, wellFormed)}\n`);
  while (bytes.length > 0) bytes = bytes.subarray(stdout.writeSync(bytes));
}
