// Keeps part of a page up to date.

import { ApiError } from "../api.ts";
import { type Child, h, update } from "../dom.ts";
import { second, sentence } from "../format.ts";
import { notice } from "./parts.ts";

export interface Live {
  element: HTMLElement;
  refresh: () => Promise<void>;
}

/**
 * Shows what `render` gives, and again `every` so many milliseconds while the tab is in view. After a
 * failure the last good content stays, dimmed, under the reason.
 */
export function live(signal: AbortSignal, every: number, render: () => Promise<Child>): Live {
  const problem = h("div", { class: "stack" });
  const content = h("div", { class: "stack" }, h("p", { class: "loading" }, "Loading…"));
  let [turn, timer, loadedAt] = [0, 0, 0];

  async function refresh(): Promise<void> {
    clearTimeout(timer);
    if (signal.aborted || (loadedAt && document.hidden)) return;
    const own = ++turn;
    const outcome = await render().then((fresh) => ({ fresh }), (error: unknown) => ({ error }));
    if (own !== turn || signal.aborted) return;
    if ("fresh" in outcome) {
      loadedAt = Date.now();
      update(problem);
      update(content, outcome.fresh);
    } else {
      if (!loadedAt) update(content);
      const age = loadedAt > 0 && ` What follows is from ${second(loadedAt)}.`;
      update(problem, notice("bad", sentence(outcome.error), advice(outcome.error), age));
    }
    content.classList.toggle("stale", "error" in outcome);
    timer = setTimeout(refresh, every);
  }

  document.addEventListener("visibilitychange", refresh, { signal });
  refresh();
  return { element: h("div", { class: "stack" }, problem, content), refresh };
}

export function isPassing(error: unknown): boolean {
  return !(error instanceof ApiError) || error.status === 0 || error.status >= 500;
}

function advice(error: unknown): Child {
  return isPassing(error) ? " Trying again." : [" ", h("a", { href: "#/sites" }, "See your sites")];
}
