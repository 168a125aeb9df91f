// The domains that serve a site's published deploy.

import { call, change, sitePath } from "../api.ts";
import { type Child, h } from "../dom.ts";
import type { Visit } from "../route.ts";
import { may } from "../scope.ts";
import type { Site } from "../types.ts";
import { confirmChange } from "../ui/confirm.ts";
import { changeForm, textInput } from "../ui/form.ts";
import { live } from "../ui/live.ts";
import { badge, button, card, empty, field, table } from "../ui/parts.ts";

export function domainsTab(site: string, { signal, token }: Visit): Child {
  const mayChange = may(token.scope, "admin");

  async function make(method: "PUT" | "DELETE", host: string, rest = ""): Promise<void> {
    await change(method, sitePath(site, `/domains/${encodeURIComponent(host)}${rest}`));
    await list.refresh();
  }

  function actions(host: string, isPrimary: boolean): Child {
    const promote = () =>
      confirmChange({
        question: `Make ${host} primary?`,
        consequence: "The site's functions restart, with it as their URL.",
        verb: "Make primary",
        make: () => make("PUT", host, "/primary").then(() => `${host} is the primary domain.`),
      });
    const remove = () =>
      confirmChange({
        question: `Remove ${host}?`,
        consequence: "Its visitors will get 404.",
        verb: "Remove",
        dangerous: true,
        make: () => make("DELETE", host).then(() => `${host} is removed.`),
      });
    return [
      !isPrimary && button("Make primary", promote, { label: `Make ${host} primary` }),
      button("Remove", remove, { label: `Remove ${host}` }),
    ];
  }

  const list = live(signal, 10_000, async () => {
    const { domains, url } = await call<Site>(sitePath(site), { signal });
    const about = mayChange
      ? "Point each at an edge in DNS."
      : "Changing them needs a token with the scope admin.";
    if (domains.length === 0) {
      return h("div", { class: "card" }, empty(`The site is only at ${url}`, about));
    }
    const rows = table(
      domains,
      {
        name: "Domain",
        cell: (host) =>
          h(
            "span",
            { class: "row" },
            h("span", { class: "name" }, host),
            host === domains[0] && badge("info", "Primary"),
          ),
      },
      {
        name: "Actions",
        cell: (host) => mayChange && actions(host, host === domains[0]),
        kind: "actions",
      },
    );
    return card("Domains", about, rows);
  });

  const input = textInput("www.example.com");
  const form = changeForm("Add", [field("New domain", input)], async () => {
    const host = input.value.trim();
    await make("PUT", host);
    return `${host} is added.`;
  });
  return [mayChange && form, list.element];
}
