// The latest rollout: how far it has got, and the way back.

import { call } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { capital, count, sentence } from "../format.ts";
import type { Visit } from "../route.ts";
import type { Fleets, Phase, Rollout } from "../types.ts";
import { confirmChange } from "../ui/confirm.ts";
import { live } from "../ui/live.ts";
import { badge, button, card, empty, heading, notice, table } from "../ui/parts.ts";
import { eventList, shareBar } from "../ui/progress.ts";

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
      progress(fleets, rollout, content.refresh),
      card("Fleets", "", fleetTable(fleets, rollout)),
      card("Events", "Newest first.", eventList(rollout.events)),
    ];
  });
  return [heading("Rollout"), content.element];
}

function progress(fleets: Fleets, rollout: Rollout, refresh: () => Promise<void>): Child {
  const { id, from, to, release, phase, failure } = rollout;
  const undoable = !failure && phase !== "stopping" && phase !== "done";
  const title = h(
    "div",
    {},
    h("h2", { class: "row" }, `Rollout ${id}`, h("span", { role: "status" }, state(rollout))),
    h("p", { class: "muted" }, `From ${from} to ${to}`, release && `, release ${release}`),
  );
  const isOldDead = serving(fleets, from) === 0;
  return h(
    "section",
    { class: "card padded stack" },
    h("div", { class: "spread" }, title, undoable && abortButton(rollout, isOldDead, refresh)),
    failure ? notice("warn", sentence(failure)) : steps(phase),
    failure && isOldDead && notice("bad", `${from} has no node that serves. Start one.`),
    shareBar(`Traffic on ${to}`, trafficOn(fleets, to)),
  );
}

function serving({ nodes }: Fleets, fleet: string): number {
  return nodes.filter((node) => node.fleet === fleet && ["ready", "standby"].includes(node.state))
    .length;
}

function trafficOn({ traffic }: Fleets, fleet: string): number {
  return new Map(Object.entries(traffic)).get(fleet) ?? 0;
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

function abortButton(
  { id, from, to }: Rollout,
  isOldDead: boolean,
  refresh: () => Promise<void>,
): Child {
  // It says so, since a button that looks the same keeps its listener.
  const label = `Abort rollout ${id}${isOldDead ? `, although ${from} is down` : ""}`;
  const stays = `${from} has no node that serves, so ${to} keeps the traffic until you start one.`;
  const ask = () =>
    confirmChange({
      question: `${label}?`,
      consequence: isOldDead
        ? stays
        : `All traffic goes back to ${from}, and the nodes of ${to} are drained.`,
      verb: "Abort",
      dangerous: true,
      make: async () => {
        await call(`rollouts/${id}/abort`, { method: "POST" });
        await refresh();
        const isBack = trafficOn(await call<Fleets>("fleets"), from) > 0;
        return `Rollout ${id} is aborted. ${isBack ? `All traffic goes to ${from}.` : stays}`;
      },
    });
  return button("Abort", ask, { kind: "danger", label });
}

function fleetTable(fleets: Fleets, { from, to }: Rollout): Child {
  const members = (fleet: string) => fleets.nodes.filter((node) => node.fleet === fleet);
  const requests = (fleet: string) =>
    count(members(fleet).reduce((sum, node) => sum + node.load.requests, 0));
  return table(
    [from, to],
    { name: "Fleet", cell: (fleet) => h("span", { class: "name" }, fleet) },
    { name: "Role", cell: (fleet) => fleet === from ? "Old (blue)" : "New (green)" },
    {
      name: "Nodes ready",
      cell: (fleet) => `${serving(fleets, fleet)} of ${members(fleet).length}`,
    },
    { name: "Requests", cell: requests, kind: "number" },
    { name: "Traffic", cell: (fleet) => `${trafficOn(fleets, fleet)}%`, kind: "number" },
  );
}
