// Reads a site's newest log entries, and then each new one as it comes.

import { call, READ_MILLIS, sitePath } from "../api.ts";
import type { LogPage } from "../types.ts";
import { isPassing } from "../ui/live.ts";

/** In one answer. */
export const PAGE_ENTRIES = 500;
/** Short, so that a control plane that has stopped answering is soon noticed. */
const WAIT_MILLIS = 5000;
const RETRY_MILLIS = 2000;
/** Between calls, so that a busy site's lines come in batches. */
const REST_MILLIS = 100;

export interface Reader {
  /** `skipped` says that the site writes too fast to follow, and this page is its newest. */
  page: (page: LogPage, skipped: boolean) => void;
  failure: (error: unknown) => void;
}

/** `cursor` is where an earlier call with the same filters left off. */
export async function follow(
  site: string,
  filters: Record<string, string>,
  cursor: string | undefined,
  reader: Reader,
  signal: AbortSignal,
): Promise<void> {
  let [wait, behind] = [0, 0];
  while (!signal.aborted) {
    const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
    const skipping = behind >= 4;
    query.set("limit", String(PAGE_ENTRIES));
    if (cursor && !skipping) {
      query.set("after", cursor);
      query.set("wait", String(wait));
    }
    try {
      const page = await call<LogPage>(sitePath(site, `/logs?${query}`), {
        signal,
        millis: wait + READ_MILLIS,
      });
      if (signal.aborted) return;
      reader.page(page, skipping);
      cursor = page.cursor;
      wait = WAIT_MILLIS;
      behind = !skipping && page.more && page.entries.length === PAGE_ENTRIES ? behind + 1 : 0;
    } catch (error) {
      if (signal.aborted) return;
      reader.failure(error);
      if (!isPassing(error)) return;
      // So that the first answer after it comes at once, to say that all is well again.
      wait = 0;
      await sleep(RETRY_MILLIS);
    }
    // A browser has six connections to a server, and hidden tabs must not hold them.
    do await sleep(REST_MILLIS); while (document.hidden && !signal.aborted);
  }
}

function sleep(millis: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, millis));
}
