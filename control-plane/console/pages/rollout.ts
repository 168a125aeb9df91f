// The latest rollout: how far it has got, and the way back.

import { call } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { capital, count, moment, second, sentence } from "../format.ts";
import type { Visit } from "../route.ts";
import type { Fleets, Phase, Rollout } from "../types.ts";
import { confirmChange } from "../ui/confirm.ts";
import { live } from "../ui/live.ts";
import { badge, button, card, empty, heading, notice, table } from "../ui/parts.ts";

/** A rollout goes between shifting and watching once for each share, so they are one step here. */
const STEPS: [name: string, ...phases: Phase[]][] = [
  ["Start", "starting"],
  ["Join", "joining"],
  ["Check", "checking"],
  ["Warm", "warming"],
  ["Shift", "shifting", "watching"],
  ["Drain", "draining"],
  ["Stop", "stopping"],
];

export function rolloutPage({ signal }: Visit): Child {
  const content = live(signal, 1000, async () => {
    const fleets = await call<Fleets>("fleets", { signal });
    const { rollout } = fleets;
    if (!rollout) {
      const advice = "A rollout replaces the nodes with new ones while they serve, and goes " +
        "back by itself if the new ones do worse.";
      const nothing = empty("No rollouts yet", advice, "tindra fleet roll --wait");
      return h("div", { class: "card" }, nothing);
    }
    return [
      progress(rollout, content.refresh),
      card("Fleets", "", fleetTable(fleets, rollout)),
      card("Events", "Newest first.", events(rollout)),
    ];
  });
  return [heading("Rollout"), content.element];
}

function progress(rollout: Rollout, refresh: () => Promise<void>): Child {
  const { id, from, to, release, phase, share, failure } = rollout;
  const undoable = !failure && phase !== "stopping" && phase !== "done";
  const title = h(
    "div",
    {},
    h("h2", { class: "row" }, `Rollout ${id}`, h("span", { role: "status" }, state(rollout))),
    h("p", { class: "muted" }, `From ${from} to ${to}`, release && `, release ${release}`),
  );
  const traffic = h(
    "label",
    { class: "share" },
    h("span", { class: "spread" }, `Traffic on ${to}`, h("strong", {}, `${share}%`)),
    h("progress", { max: 100, value: share }),
  );
  return h(
    "section",
    { class: "card padded stack" },
    h("div", { class: "spread" }, title, undoable && abortButton(rollout, refresh)),
    failure ? notice("warn", sentence(failure)) : steps(phase),
    traffic,
  );
}

function state({ phase, failure }: Rollout): Child {
  if (phase === "done") return badge("good", "Done");
  if (phase === "rolled_back") return badge("warn", "Rolled back");
  return failure ? badge("warn", `Rolling back: ${phase}`) : badge("info", capital(phase));
}

function steps(phase: Phase): Child {
  const now = phase === "done" ? STEPS.length : STEPS.findIndex((step) => step.includes(phase));
  const step = ([name]: [string, ...Phase[]], at: number) =>
    h("li", { class: at < now && "done", "aria-current": at === now && "step" }, name);
  return h("ol", { class: "steps" }, STEPS.map(step));
}

function abortButton({ id, from, to }: Rollout, refresh: () => Promise<void>): Child {
  const label = `Abort rollout ${id}`;
  const ask = () =>
    confirmChange({
      question: `${label}?`,
      consequence: `All traffic goes back to ${from}, and the nodes of ${to} are drained.`,
      verb: "Abort",
      dangerous: true,
      make: async () => {
        await call(`rollouts/${id}/abort`, { method: "POST" });
        await refresh();
        return `Rollout ${id} is aborted. All traffic goes to ${from}.`;
      },
    });
  return button("Abort", ask, { kind: "danger", label });
}

function fleetTable({ nodes, shares }: Fleets, { from, to }: Rollout): Child {
  const members = (fleet: string) => nodes.filter((node) => node.fleet === fleet);
  const ready = (fleet: string) => members(fleet).filter((node) => node.state === "ready").length;
  const requests = (fleet: string) =>
    count(members(fleet).reduce((sum, node) => sum + node.load.requests, 0));
  const traffic = new Map(Object.entries(shares));
  return table(
    [from, to],
    { name: "Fleet", cell: (fleet) => h("span", { class: "name" }, fleet) },
    { name: "Role", cell: (fleet) => fleet === from ? "Old (blue)" : "New (green)" },
    { name: "Nodes ready", cell: (fleet) => `${ready(fleet)} of ${members(fleet).length}` },
    { name: "Requests", cell: requests, kind: "number" },
    { name: "Traffic", cell: (fleet) => `${traffic.get(fleet) ?? 0}%`, kind: "number" },
  );
}

function events({ events }: Rollout): Child {
  const line = ({ at, text }: { at: number; text: string }) =>
    h("li", {}, h("time", { class: "muted", title: moment(at) }, second(at)), h("span", {}, text));
  return h("ol", { class: "events" }, events.toReversed().map(line));
}
