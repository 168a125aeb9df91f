// What a rollout and a canary both show.

import { h } from "../dom.ts";
import { moment, second } from "../format.ts";
import type { RolloutEvent } from "../types.ts";

export function shareBar(name: string, percent: number): HTMLElement {
  return h(
    "label",
    { class: "share" },
    h("span", { class: "spread" }, name, h("strong", {}, `${percent}%`)),
    h("progress", { max: 100, value: percent }),
  );
}

/** Newest first. */
export function eventList(events: RolloutEvent[]): HTMLElement {
  const line = ({ at, text }: RolloutEvent) =>
    h("li", {}, h("time", { class: "muted", title: moment(at) }, second(at)), h("span", {}, text));
  return h("ol", { class: "events" }, events.toReversed().map(line));
}
