// Light or dark: the system's choice, until the user makes another.

import { h, svg } from "../dom.ts";

const KEY = "tindra.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme(): void {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? "";
}

export function themeButton(): HTMLElement {
  const label = "Switch between light and dark";
  const icon = svg(
    "svg",
    { viewBox: "0 0 16 16", width: 16, height: 16, "aria-hidden": "true" },
    svg("circle", { cx: 8, cy: 8, r: 6.5, fill: "none", stroke: "currentColor" }),
    svg("path", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z", fill: "currentColor" }),
  );
  const element = h("button", { class: "quiet", "aria-label": label, title: label }, icon);
  element.addEventListener("click", () => {
    if (localStorage.getItem(KEY) === (system.matches ? "light" : "dark")) {
      localStorage.removeItem(KEY);
    } else {
      localStorage.setItem(KEY, system.matches ? "light" : "dark");
    }
    applyTheme();
  });
  return element;
}
