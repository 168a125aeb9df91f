// Nodes, the edges' breakers, and which services sit where.

import { call } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { capital, compact, count, percent, plural } from "../format.ts";
import { href, type Visit } from "../route.ts";
import type { Breaker, Cluster, ClusterNode, Placement } from "../types.ts";
import { live } from "../ui/live.ts";
import { badge, card, code, empty, figures, heading, muted, notice, table } from "../ui/parts.ts";

const STATE_TONES = {
  ready: "good",
  silent: "bad",
  draining: "warn",
  decommissioned: "plain",
} as const;

const PROTECTING = "So many nodes are silent that the control plane doubts itself, and evicts " +
  "none. Check its own network first.";

export function clusterPage({ signal }: Visit): Child {
  const content = live(signal, 2000, async () => {
    const [cluster, placement] = await Promise.all([
      call<Cluster>("cluster", { signal }),
      call<Placement>("placement", { signal }),
    ]);
    return [
      h("div", { class: "stack" }, cluster.protecting && notice("warn", PROTECTING)),
      summary(cluster),
      card("Nodes", "Breakers are as the edges last reported them.", nodes(cluster, placement)),
      card("Services", "The busiest, and the nodes that get their requests.", services(placement)),
      card("Edges", "Those that are polling the control plane.", edges(cluster)),
    ];
  });
  return [heading("Cluster"), content.element];
}

function summary({ nodes, edges, version }: Cluster): Child {
  const ready = nodes.filter((node) => node.state === "ready").length;
  const current = edges.filter((edge) => edge.applied >= version).length;
  const total = (of: "instances" | "requests") =>
    count(nodes.reduce((sum, node) => sum + node.load[of], 0));
  return figures(
    ["Nodes", count(nodes.length), `${ready} ready`],
    ["Edges", count(edges.length), `${current} up to date`],
    ["Instances", total("instances"), "on all nodes"],
    ["Requests", total("requests"), "running or queued"],
  );
}

function nodes(cluster: Cluster, placement: Placement): Child {
  if (cluster.nodes.length === 0) {
    const advice = "Functions cannot run until an agent joins. This makes a token for one.";
    return empty("No nodes", advice, "tindra join-token agent");
  }
  return table(
    cluster.nodes,
    { name: "Node", cell: member },
    { name: "State", cell: ({ state }) => badge(STATE_TONES[state], capital(state)) },
    { name: "Isolation", cell: (node) => capital(node.isolation ?? "unknown") },
    { name: "Breakers", cell: (node) => breakers(node, placement) },
    { name: "Region", cell: (node) => node.region },
    { name: "Fleet", cell: (node) => node.fleet },
    { name: "Instances", cell: (node) => count(node.load.instances), kind: "number" },
    { name: "Requests", cell: (node) => count(node.load.requests), kind: "number" },
  );
}

function member({ id, endpoint }: { id: string; endpoint: string }): Child {
  return [h("div", { class: "name" }, id), muted(code(endpoint))];
}

/** Edges that say the same of a node share a line. */
function breakers(node: ClusterNode, placement: Placement): Child {
  if (placement.breakers.length === 0) return muted("No edge reports");
  const verdicts = new Map<string, { breaker: Breaker; edges: string[] }>();
  for (const { edge, nodes } of placement.breakers) {
    const breaker = nodes.find((breaker) => breaker.node === node.id);
    if (!breaker) continue;
    const edges = verdicts.get(verdict(breaker))?.edges ?? [];
    verdicts.set(verdict(breaker), { breaker, edges: [...edges, edge] });
  }
  if (verdicts.size === 0) return muted("None tripped");
  return [...verdicts].map(([text, { breaker, edges }]) => {
    const tone = breaker.ejected ? "bad" : breaker.symptom || breaker.throttled ? "warn" : "info";
    const where = edges.length > 2 ? plural(edges.length, "edge") : edges.join(" and ");
    return h("div", {}, badge(tone, text), " ", muted(`at ${where}`));
  });
}

function verdict({ ejected, symptom, throttled }: Breaker): string {
  if (ejected) return `Ejected: ${symptom ?? "recovering"}`;
  if (symptom) return `${capital(symptom)}, kept in`;
  return throttled > 0 ? `Throttled by ${percent(Math.ceil(throttled * 100) / 100)}` : "Ramping up";
}

function services(placement: Placement): Child {
  if (placement.services.length === 0) {
    return empty("No recent requests", "A service is listed while its functions have visitors.");
  }
  return table(
    placement.services,
    {
      name: "Site",
      cell: ({ site }) => h("a", { href: href(["sites", site]), class: "name" }, site),
    },
    { name: "Deploy", cell: (service) => code(service.deploy) },
    {
      name: "Nodes",
      cell: ({ nodes }) => h("span", { class: "row" }, nodes.map((id) => badge("plain", id))),
    },
    { name: "Requests a second", cell: (service) => compact(service.rate), kind: "number" },
  );
}

function edges({ edges, version }: Cluster): Child {
  if (edges.length === 0) {
    const advice = "No change reaches visitors until one connects. This makes a token for one.";
    return empty("No edges", advice, "tindra join-token edge");
  }
  return table(
    edges,
    { name: "Edge", cell: member },
    { name: "Region", cell: (edge) => edge.region },
    {
      name: "View",
      cell: ({ applied }) =>
        applied >= version
          ? badge("good", "Up to date")
          : badge("warn", `${plural(version - applied, "version")} behind`),
    },
  );
}
