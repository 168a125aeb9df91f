// The sites that the token may use.

import { call } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { href, type Visit } from "../route.ts";
import type { Site } from "../types.ts";
import { live } from "../ui/live.ts";
import { badge, code, empty, heading, outsideLink, table, when } from "../ui/parts.ts";

/** A cluster may have a great many. */
const LIST_MILLIS = 20_000;

export function sitesPage({ signal }: Visit): Child {
  const search = h("input", {
    type: "search",
    placeholder: "Find a site",
    "aria-label": "Find a site by its name or domain",
  });
  const list = live(signal, 10_000, async () => {
    const sites = await call<Site[]>("sites", { signal, millis: LIST_MILLIS });
    return h("div", { class: "card" }, listing(sites, search.value.trim().toLowerCase()));
  });
  let typing = 0;
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(list.refresh, 150);
  });
  return [h("div", { class: "spread" }, heading("Sites"), search), list.element];
}

function listing(sites: Site[], wanted: string): Child {
  if (sites.length === 0) {
    const advice = "Deploy a folder, and it shows up here.";
    return empty("No sites yet", advice, "tindra deploy --site hello --prod");
  }
  const found = sites.filter((site) => [site.name, ...site.domains].join(" ").includes(wanted));
  if (found.length === 0) return empty("No site matches", "Try part of a name or of a domain.");
  return table(
    found,
    {
      name: "Site",
      cell: ({ name }) => h("a", { href: href(["sites", name]), class: "name" }, name),
    },
    { name: "Address", cell: addresses },
    {
      name: "State",
      cell: (site) => site.published ? badge("good", "Live") : badge("plain", "Not published"),
    },
    { name: "Deploy", cell: (site) => site.published ? code(site.published) : "–" },
    { name: "Created", cell: (site) => when(site.created_at) },
  );
}

export function addresses(site: Site): HTMLElement {
  const at = (domain: string) => Object.assign(new URL(site.url), { hostname: domain }).origin;
  const urls = [...new Set([...site.domains.map(at), site.url])];
  return h("span", { class: "row" }, urls.map((url) => outsideLink(url)));
}
