// One entry of a log.

import { h } from "../dom.ts";
import { day, moment, second } from "../format.ts";
import type { LogEntry } from "../types.ts";

/** Control characters, and those that reorder the text around them. */
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu;

/** Its buttons name a filter and its value, for a listener on the list. */
export function logLine(entry: LogEntry): HTMLElement {
  if (entry.dropped > 0) return gapLine(entry.message);
  const { at, level, request } = entry;
  const filter = (name: string, value: string, text: string) =>
    h("button", { name, value, title: `Show only the ${name} ${value}` }, text);
  const origin = entry.function
    ? filter("function", entry.function, visible(entry.function))
    : entry.source === "platform" && "platform";
  const today = day(at) === day(Date.now());
  return h(
    "li",
    { class: level },
    h("time", { title: moment(at) }, !today && `${day(at)} `, second(at)),
    h("span", { class: "level" }, level),
    h("span", { class: "origin" }, origin),
    h("pre", {}, visible(entry.message)),
    h("span", { class: "request" }, request && filter("request", request, `…${request.slice(-8)}`)),
  );
}

export function gapLine(text: string): HTMLElement {
  return h("li", { class: "gap" }, text);
}

function visible(text: string): string {
  const escape = (character: string) => `\\u{${character.charCodeAt(0).toString(16)}}`;
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, escape);
}
