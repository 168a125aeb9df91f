// The messages of `call.rs` and `guest.rs` in `lib/protocol`, where each is explained.

export const PREFIX = "tindra-";
export const CALL = "tindra-call";
export const ABOUT = "tindra-about";
export const OUTCOME = "tindra-outcome";
export const RETURN = "tindra-return";
export const LENGTH = "tindra-length";
export const TOKEN = "tindra-token";
export const ONWARD = "tindra-onward";
export const FAILED = "tindra-failed";
export const REASON = "tindra-reason";
export const STORED = "tindra-stored";
export const CACHE_MISS = "tindra-miss";
/** On an invocation that no visitor waits for. */
export const EVENT = "x-nf-event";

export const NEXT_PATH = "/call/next";
export const BODY_PATH = "/call/body";
export const FETCH_PATH = "/call/fetch";
export const CACHE_MATCH_PATH = "/call/cache/match";
export const CACHE_PUT_PATH = "/call/cache/put";
export const CACHE_DELETE_PATH = "/call/cache/delete";
export const PURGE_PATH = "/call/purge";
export const BLOBS_PATH = "/call/blobs";
export const WARM_UP_PATH = "/warm-up";

export const MAX_LINKED_CALLBACKS = 256;
export const MAX_LINE_BYTES = 128 * 1024;

export type HeaderList = [string, string][];

export interface Call {
  id: string;
  url: string;
  ip: string;
  geo?: Geo;
  chain: Step[];
  body: "none" | "inline" | "pull";
  visited?: string[];
  token: string;
}

export interface Step {
  name: string;
  params?: Record<string, string>;
  onError?: "fail" | "bypass" | { page: string };
}

export interface About {
  siteId: string;
  siteName: string;
  siteUrl: string;
  accountId: string;
  deployId: string;
  deployContext: string;
  published: boolean;
  region: string;
}

export interface Geo {
  city?: string;
  country?: Place;
  subdivision?: Place;
  latitude?: number;
  longitude?: number;
  timezone?: string;
  postalCode?: string;
}

interface Place {
  code?: string;
  name?: string;
}

export type Outcome = { kind: "onward"; request: Onward; cookies?: string[] } | { kind: "error" };

export interface Onward {
  to?: "next" | "rewrite" | "origin";
  url?: string;
  method?: string;
  headers?: HeaderList;
  body?: "original" | "attached" | "none";
  unconditional?: boolean;
}

export interface Stored {
  status: number;
  headers: HeaderList;
}

export type Order = { kind: "start"; load?: Load | null } | { kind: "park" | "settle" | "ping" };

export interface Load {
  variables: Record<string, string>;
  /** The instance is to be snapshotted once the functions have loaded. */
  snapshot?: boolean;
  /** Set for a serverless function: how long one invocation may take. */
  timeoutSeconds?: number | null;
}

export type Report =
  | { kind: "listening" | "ready" | "parked" | "settled" | "pong" }
  | { kind: "loadFailed"; message: string }
  | { kind: "unparkable"; reason: string }
  | {
    kind: "log";
    level: Level;
    message: string;
    function?: string;
    request?: string;
    deploy?: string;
  };

export type Level = "debug" | "info" | "warn" | "error";

/** Taken before any function loads, since some libraries replace it. */
const stringify = JSON.stringify;

/** A message as the value of a header. */
export function toHeader(message: Call | About | Outcome | Onward | Stored): string {
  return stringify(message).replace(/[\x7f-\uffff]/g, escapeUnit);
}

function escapeUnit(unit: string): string {
  return "\\u" + unit.charCodeAt(0).toString(16).padStart(4, "0");
}

/** A report as a line of the control socket or of standard output. */
export function toLine(report: Report): string {
  return stringify(report) + "\n";
}

/** JSON spends at most six bytes on one UTF-16 unit. The rest of a report is short. */
const MAX_TEXT_UNITS = Math.floor((MAX_LINE_BYTES - 4096) / 6);

/** Makes free text fit in a report. The agent's JSON parser refuses lone surrogates. */
export function fit(text: string): string {
  const excess = text.length - MAX_TEXT_UNITS;
  if (excess > 0) text = `${text.slice(0, MAX_TEXT_UNITS)}… (${excess} more characters)`;
  return text.toWellFormed();
}
