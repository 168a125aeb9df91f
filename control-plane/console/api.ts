// Calls the control plane's API, which is at the console's own address.

import { storedToken } from "./session.ts";
import type { Finding } from "./types.ts";

/** A change waits for functions to load and for edges to confirm. A read has no such reason. */
export const READ_MILLIS = 5000;
const CHANGE_MILLIS = 420_000;
const DOWNLOAD_MILLIS = 3_600_000;

/** Fires `refused` when the stored token has stopped working. */
export const tokenEvents = new EventTarget();

export class ApiError extends Error {
  /** 0 if there was no answer. */
  status: number;
  /** What stops a publish, unless each is accepted. */
  findings: Finding[];

  constructor(status: number, message: string, findings: Finding[] = []) {
    super(message);
    this.status = status;
    this.findings = findings;
  }
}

interface Options {
  method?: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  body?: unknown;
  signal?: AbortSignal;
  /** In place of the stored one. */
  token?: string;
  /** How long the whole answer may take, in place of the usual. */
  millis?: number;
}

/** `path` follows `/v1/`. Anything but success is thrown as an `ApiError`. */
async function send(path: string, options: Options = {}): Promise<Response> {
  const { method, body, signal, token, millis = method ? CHANGE_MILLIS : READ_MILLIS } = options;
  const timeout = AbortSignal.timeout(millis);
  const response = await fetch(`v1/${path}`, {
    method,
    signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    body: JSON.stringify(body),
    headers: { authorization: `Bearer ${token ?? storedToken()}` },
  }).catch(() => {
    throw new ApiError(0, "The control plane does not answer. Check that it is running.");
  });
  if (response.ok) return response;
  if (response.status === 401 && !token) tokenEvents.dispatchEvent(new Event("refused"));
  const problem: { message?: string; findings?: Finding[] } = await response.json().catch(
    () => ({}),
  );
  const message = problem.message ?? `The answer was ${response.status}.`;
  throw new ApiError(response.status, message, problem.findings);
}

export async function call<T>(path: string, options?: Options): Promise<T> {
  return await (await send(path, options)).json();
}

/** For a change whose answer is empty. */
export async function change(
  method: Options["method"],
  path: string,
  body?: unknown,
): Promise<void> {
  await send(path, { method, body });
}

/** Saves the answer as a file. A plain link could not carry the token. */
export async function download(path: string, name: string): Promise<void> {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await send(path, { millis: DOWNLOAD_MILLIS })).blob());
  link.download = name;
  link.click();
  URL.revokeObjectURL(link.href);
}

export function sitePath(site: string, rest = ""): string {
  return `sites/${encodeURIComponent(site)}${rest}`;
}
