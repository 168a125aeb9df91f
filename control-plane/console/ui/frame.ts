// What surrounds every page once the user has signed in.

import { type Child, h } from "../dom.ts";
import { may } from "../scope.ts";
import type { Token } from "../types.ts";
import { button } from "./parts.ts";
import { themeButton } from "./theme.ts";

export function brand(): HTMLElement {
  const icon = h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 });
  return h("span", { class: "brand" }, icon, "Tindra");
}

export function links(label: string, current: string, items: [text: string, to: string][]) {
  const link = ([text, to]: [string, string]) =>
    h("a", { href: to, "aria-current": to === current && "page" }, text);
  return h("nav", { "aria-label": label }, items.map(link));
}

export function frame(token: Token, section: string, signOut: () => void, page: Child): Child {
  const main = h("main", { class: "stack", tabindex: -1 }, page);
  const skip = button("Skip to the content", () => main.focus());
  skip.className = "skip";
  const sections: [string, string][] = [["Sites", "#/sites"]];
  if (token.scope === "admin") sections.push(["Cluster", "#/cluster"], ["Rollout", "#/rollout"]);
  if (may(token.scope, "admin")) sections.push(["Tokens", "#/tokens"]);
  const account = h(
    "div",
    { class: "account" },
    h("span", { class: "muted", title: "The token that you signed in with" }, token.name),
    themeButton(),
    button("Sign out", signOut, { kind: "quiet" }),
  );
  const bar = h("div", {}, brand(), links("Main", `#/${section}`, sections), account);
  return [skip, h("header", { class: "top" }, bar), main];
}
