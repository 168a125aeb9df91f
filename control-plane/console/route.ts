// The address of each page. It is all in the fragment, which no server or proxy sees.

import type { Token } from "./types.ts";

/** What a page is given. */
export interface Visit {
  token: Token;
  query: URLSearchParams;
  /** Aborts when the page is left. */
  signal: AbortSignal;
}

export function currentRoute(): { path: string[]; query: URLSearchParams } {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return { path: path.split("/").filter(Boolean), query: new URLSearchParams(query.join("?")) };
}

export function href(path: string[], query: Record<string, string> = {}): string {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${path.join("/")}${search.size ? `?${search}` : ""}`;
}

/** Makes the address fit for sharing, with no new entry in the history and no new page. */
export function keepInAddress(query: Record<string, string>): void {
  history.replaceState(null, "", href(currentRoute().path, query));
}
