// Nodes, the edges' breakers, and which services sit where.

import { call } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { capital, compact, count, lasting, percent, plural } from "../format.ts";
import { href, type Visit } from "../route.ts";
import type { Breaker, Cluster, ClusterNode, DownNode, Placement } from "../types.ts";
import { live } from "../ui/live.ts";
import { badge, card, code, empty, figures, heading, muted, notice, table } from "../ui/parts.ts";

const STATE_TONES = {
  ready: "good",
  standby: "plain",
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
      h(
        "div",
        { class: "stack" },
        cluster.protecting && notice("warn", PROTECTING),
        missing(cluster),
      ),
      summary(cluster),
      card("Nodes", "Breakers are as the edges last reported them.", nodes(cluster, placement)),
      card("Services", "The busiest, and the nodes that get their requests.", services(placement)),
      card("Edges", "Whether each serves the latest change.", edges(cluster)),
    ];
  });
  return [heading("Cluster"), content.element];
}

function missing({ nodes, down }: Cluster): Child {
  const names = [...nodes.filter((node) => node.state === "silent"), ...down].map((node) =>
    node.id
  );
  const advice =
    "One that is gone for good leaves this page after a day, or with tindra node remove.";
  return names.length > 0 && notice("warn", `Down: ${names.join(", ")}. ${advice}`);
}

function downOf({ down }: Cluster, role: DownNode["role"]): DownNode[] {
  return down.filter((node) => node.role === role);
}

function lastHeard(state: string, at: number): Child {
  return [
    badge("bad", state),
    h("div", { class: "muted" }, `Last heard ${lasting(Date.now() - at)} ago`),
  ];
}

function downState({ stopped, seen_at }: DownNode): Child {
  return lastHeard(stopped ? "Down: stopped" : "Down", seen_at);
}

function summary(cluster: Cluster): Child {
  const { nodes, edges } = cluster;
  const ready = nodes.filter((node) => node.state === "ready").length;
  const current = edges.filter((edge) => !edge.lagging_since).length;
  const total = (of: "instances" | "requests") =>
    count(nodes.reduce((sum, node) => sum + node.load[of], 0));
  return figures(
    ["Nodes", count(nodes.length + downOf(cluster, "agent").length), `${ready} ready`],
    ["Edges", count(edges.length + downOf(cluster, "edge").length), `${current} up to date`],
    ["Instances", total("instances"), "on all nodes"],
    ["Requests", total("requests"), "running or queued"],
  );
}

function nodes(cluster: Cluster, placement: Placement): Child {
  const rows = [...cluster.nodes, ...downOf(cluster, "agent")];
  if (rows.length === 0) {
    const advice = "Functions cannot run until an agent joins. This makes a token for one.";
    return empty("No nodes", advice, "tindra join-token agent");
  }
  const ifKnown = (cell: (node: ClusterNode) => Child) => (node: ClusterNode | DownNode) =>
    "role" in node ? "–" : cell(node);
  const load = (of: "instances" | "requests") =>
    ifKnown((node) => node.state === "silent" ? "–" : count(node.load[of]));
  return table(
    rows,
    { name: "Node", cell: member },
    { name: "State", cell: nodeState },
    { name: "Isolation", cell: ifKnown((node) => capital(node.isolation ?? "unknown")) },
    { name: "Breakers", cell: ifKnown((node) => breakers(node, placement)) },
    { name: "Region", cell: ifKnown((node) => node.region) },
    { name: "Fleet", cell: ifKnown((node) => node.fleet) },
    { name: "Instances", cell: load("instances"), kind: "number" },
    { name: "Requests", cell: load("requests"), kind: "number" },
  );
}

function nodeState(node: ClusterNode | DownNode): Child {
  if ("role" in node) return downState(node);
  return node.state === "silent"
    ? lastHeard("Down", node.seen_at)
    : badge(STATE_TONES[node.state], capital(node.state));
}

function member({ id, endpoint }: { id: string; endpoint?: string }): Child {
  return [h("div", { class: "name" }, id), endpoint && muted(code(endpoint))];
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

function edges(cluster: Cluster): Child {
  const rows = [...cluster.edges, ...downOf(cluster, "edge")];
  if (rows.length === 0) {
    const advice = "No change reaches visitors until one connects. This makes a token for one.";
    return empty("No edges", advice, "tindra join-token edge");
  }
  return table(
    rows,
    { name: "Edge", cell: member },
    { name: "Region", cell: (edge) => "role" in edge ? "–" : edge.region },
    {
      name: "State",
      cell: (edge) => {
        if ("role" in edge) return downState(edge);
        if (!edge.lagging_since) return badge("good", "Up to date");
        return badge("warn", `Behind for ${lasting(Date.now() - edge.lagging_since)}`);
      },
    },
  );
}
