// One site's heading and tabs.

import { call, sitePath } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { href, type Visit } from "../route.ts";
import type { Site } from "../types.ts";
import { links } from "../ui/frame.ts";
import { empty, heading } from "../ui/parts.ts";
import { deploysTab } from "./deploys.ts";
import { domainsTab } from "./domains.ts";
import { formsTab } from "./forms.ts";
import { logsTab } from "./logs.ts";
import { overviewTab } from "./overview.ts";
import { addresses } from "./sites.ts";
import { variablesTab } from "./variables.ts";

const TABS = [
  { path: [], title: "Overview", render: overviewTab },
  { path: ["deploys"], title: "Deploys", render: deploysTab },
  { path: ["forms"], title: "Forms", render: formsTab },
  { path: ["logs"], title: "Logs", render: logsTab },
  { path: ["variables"], title: "Variables", render: variablesTab },
  { path: ["domains"], title: "Domains", render: domainsTab },
];

export function sitePage(name: string, tab: string | undefined, visit: Visit): Child {
  const current = TABS.find(({ path }) => path[0] === tab);
  const to = (path: string[]) => href(["sites", name, ...path]);
  const about = h("span");
  call<Site>(sitePath(name), { signal: visit.signal }).then(
    (site) => about.append(addresses(site)),
    // The tab meets the same failure, and shows it.
    () => {},
  );
  const tabs = TABS.map(({ title, path }): [string, string] => [title, to(path)]);
  return [
    heading(name, about),
    h("div", { class: "tabs" }, links("Site", current ? to(current.path) : "", tabs)),
    current?.render(name, visit) ?? empty("There is no such page", "Choose a tab above."),
  ];
}
