// The small pieces that pages are made of.

import { type Child, h } from "../dom.ts";
import { ago, moment } from "../format.ts";

export type Tone = "good" | "warn" | "bad" | "info" | "plain";

export function badge(tone: Tone, text: string): HTMLElement {
  return h("span", { class: `badge ${tone}` }, text);
}

export function notice(tone: Tone, ...content: Child[]): HTMLElement {
  return h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, content);
}

export function code(text: string): HTMLElement {
  return h("code", {}, text);
}

export function muted(...content: Child[]): HTMLElement {
  return h("span", { class: "muted" }, content);
}

/** `label` is for when the text alone does not say which thing it acts on. */
export function button(
  text: string,
  act: () => void,
  { kind, label }: { kind?: "primary" | "danger" | "quiet"; label?: string } = {},
): HTMLButtonElement {
  const element = h("button", { type: "button", class: kind, "aria-label": label }, text);
  element.addEventListener("click", act);
  return element;
}

/** A link to a site. The page that opens cannot reach back to this one. */
export function outsideLink(url: string, text = url.replace(/^https?:\/\//, "")): HTMLElement {
  return h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, text);
}

export function when(at: number): HTMLElement {
  return h("time", { datetime: new Date(at).toISOString(), title: moment(at) }, ago(at));
}

export function heading(title: string, ...beside: Child[]): HTMLElement {
  return h("div", { class: "heading" }, h("h1", {}, title), h("p", { class: "muted" }, beside));
}

export function card(title: string, about: Child, ...content: Child[]): HTMLElement {
  const head = h("header", {}, h("h2", {}, title), h("p", { class: "muted" }, about));
  return h("section", { class: "card" }, head, content);
}

/** Says why there is nothing, and what would change that. */
export function empty(title: string, advice: Child, command?: string): HTMLElement {
  return h(
    "div",
    { class: "empty" },
    h("p", {}, h("strong", {}, title)),
    h("p", { class: "muted" }, advice),
    command && h("pre", {}, code(command)),
  );
}

export function figures(...items: [name: string, value: string, note: string][]): HTMLElement {
  const figure = ([name, value, note]: [string, string, string]) =>
    h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value), h("dd", {}, muted(note)));
  return h("dl", { class: "figures" }, items.map(figure));
}

export interface Column<Row> {
  name: string;
  cell: (row: Row) => Child;
  kind?: "number" | "actions";
}

/** On a narrow screen each row becomes a block, headed by its first cell. */
export function table<Row>(rows: Row[], ...columns: Column<Row>[]): HTMLElement {
  const head = columns.map(({ name, kind }) =>
    h("th", { scope: "col", class: kind }, h("span", {}, name))
  );
  const line = (row: Row) =>
    columns.map(({ name, kind, cell }) =>
      h("td", { class: kind, "data-name": name }, h("div", {}, cell(row)))
    );
  const body = rows.map((row) => h("tr", {}, line(row)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

export function field(name: string, control: HTMLElement): HTMLElement {
  return h("label", { class: "field" }, h("span", {}, name), control);
}

export function choice(options: [value: string, text: string][], chosen: string | null) {
  const option = ([value, text]: [string, string]) =>
    h("option", { value, selected: value === chosen }, text);
  return h("select", {}, options.map(option));
}
