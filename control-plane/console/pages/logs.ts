// A site's log, live, with filters.

import { type Child, h, setChildren, update } from "../dom.ts";
import { count, plural, sentence } from "../format.ts";
import { follow, PAGE_ENTRIES } from "../logs/follow.ts";
import { gapLine, logLine } from "../logs/line.ts";
import { keepInAddress, type Visit } from "../route.ts";
import type { LogPage } from "../types.ts";
import { isPassing } from "../ui/live.ts";
import { badge, button, choice, code, empty, field, notice } from "../ui/parts.ts";

/** In the page at once. The oldest give way. */
const MAX_LINES = 2 * PAGE_ENTRIES;
const MAX_SUGGESTIONS = 100;
const TYPING_MILLIS = 250;

const LEVELS: [string, string][] = [
  ["", "All levels"],
  ["info", "Info and worse"],
  ["warn", "Warnings and errors"],
  ["error", "Errors"],
];

export function logsTab(site: string, { query, signal }: Visit): Child {
  const input = (name: string, placeholder: string) =>
    h("input", { type: "search", placeholder, value: query.get(name) ?? "", spellcheck: "false" });
  const controls = {
    function: input("function", "Any function"),
    level: choice(LEVELS, query.get("level")),
    request: input("request", "x-nf-request-id"),
  };
  const functions = new Set<string>();
  const suggestions = h("datalist", { id: "functions" });
  controls.function.setAttribute("list", suggestions.id);
  const filters = () =>
    Object.fromEntries(Object.entries(controls).map(([name, { value }]) => [name, value.trim()]));

  const lines = h("ol");
  const nothing = h("div");
  // Not announced: a busy log would drown everything else.
  const pane = h(
    "div",
    { class: "card log", role: "log", "aria-live": "off", "aria-label": "Log", tabindex: 0 },
    lines,
    nothing,
  );
  const state = h("span", { role: "status" });
  const problem = h("div", { class: "stack" });
  const pause = button("Pause", () => reading.signal.aborted ? read() : stop());
  let reading = new AbortController();
  let cursor: string | undefined;
  let typing = 0;

  function take(page: LogPage, skipped: boolean): void {
    const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
    cursor = page.cursor;
    if (skipped) setChildren(lines, gapLine("Lines came too fast to show. These are the newest."));
    if (page.missed > 0) lines.append(gapLine(`${plural(page.missed, "line")} expired unread.`));
    lines.append(...page.entries.map(logLine));
    while (lines.childElementCount > MAX_LINES) lines.firstElementChild?.remove();
    for (const entry of page.entries) {
      if (entry.function && functions.size < MAX_SUGGESTIONS) functions.add(entry.function);
    }
    update(suggestions, [...functions].sort().map((value) => h("option", { value })));
    update(nothing, lines.childElementCount === 0 && whyEmpty(filters()));
    update(state, badge("good", "Live"));
    update(problem);
    if (atEnd) pane.scrollTop = pane.scrollHeight;
  }

  function fail(error: unknown): void {
    update(state, isPassing(error) ? badge("warn", "Reconnecting") : badge("bad", "Stopped"));
    update(problem, notice("bad", sentence(error)));
  }

  function read(): void {
    reading.abort();
    reading = new AbortController();
    pause.textContent = "Pause";
    const either = AbortSignal.any([signal, reading.signal]);
    // A request's lines are all shown, whatever was being looked for before.
    const { request } = filters();
    controls.function.disabled = controls.level.disabled = Boolean(request);
    follow(site, request ? { request } : filters(), cursor, { page: take, failure: fail }, either);
  }

  function stop(): void {
    reading.abort();
    pause.textContent = "Resume";
    update(state, badge("plain", "Paused"));
  }

  function refilter(): void {
    if (signal.aborted) return;
    keepInAddress(filters());
    cursor = undefined;
    setChildren(lines);
    setChildren(nothing);
    read();
  }

  const bar = h(
    "div",
    { class: "filters", role: "search" },
    field("Function", controls.function),
    field("Level", controls.level),
    field("Request ID", controls.request),
    h("div", { class: "row" }, state, pause),
  );
  bar.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(refilter, TYPING_MILLIS);
  });
  lines.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLButtonElement)) return;
    const control = target.name === "request" ? controls.request : controls.function;
    control.value = target.value;
    control.focus();
    refilter();
  });
  read();

  const more = h(
    "p",
    { class: "muted" },
    `This starts with the newest ${count(PAGE_ENTRIES)} lines that match. `,
    [code(`tindra logs --site ${site} --since 1d`), " reads further back."],
  );
  return [bar, suggestions, problem, pane, more];
}

function whyEmpty(filters: Record<string, string>): Child {
  if (filters.request) {
    return empty(
      "Nothing from that request",
      "It may have logged nothing. Give its whole ID, or the last 8 characters.",
    );
  }
  if (filters.function || filters.level) {
    return empty("No lines match", "A function's name must match in full. New lines show up here.");
  }
  const advice = ["What a function writes with ", code("console.log"), " or throws shows up here."];
  return empty("Nothing logged yet", advice);
}
