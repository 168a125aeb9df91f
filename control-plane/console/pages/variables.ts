// A site's variables, one deploy context at a time.

import { call, change, sitePath } from "../api.ts";
import { type Child, h, setChildren } from "../dom.ts";
import { keepInAddress, type Visit } from "../route.ts";
import { may } from "../scope.ts";
import { confirmChange, report } from "../ui/confirm.ts";
import { changeForm, textInput } from "../ui/form.ts";
import { live } from "../ui/live.ts";
import { button, card, code, empty, field, table } from "../ui/parts.ts";

const CONTEXTS = ["production", "deploy-preview", "branch-deploy", "dev"];

export function variablesTab(site: string, { query, signal, token }: Visit): Child {
  const chosen = h("input", { list: "contexts", value: query.get("context") ?? "production" });
  const context = () => chosen.value.trim() || "production";
  const path = (route: string, context: string) =>
    sitePath(site, `/${route}?${new URLSearchParams({ context })}`);
  const mayChange = may(token.scope, "secrets");
  /** A value is fetched only when it is asked for. */
  const revealed = h("div", { class: "stack" });

  async function reveal(name: string, context: string): Promise<void> {
    const values = await call<Record<string, string>>(path("variables", context), { signal });
    const value = h("pre", { class: "secret" }, new Map(Object.entries(values)).get(name));
    const hide = button("Hide", () => setChildren(revealed));
    setChildren(
      revealed,
      h(
        "div",
        { class: "card padded stack" },
        h("div", { class: "spread" }, code(name), hide),
        value,
      ),
    );
    hide.focus();
  }

  function actions(name: string, context: string): Child {
    const label = `Remove ${name} from ${context}`;
    const make = async () => {
      await change("PATCH", path("variables", context), { [name]: null });
      await list.refresh();
      return `${name} is removed from ${context}.`;
    };
    const consequence =
      "The site's functions are loaded without it first, and restart if that works.";
    return [
      button("Show", () => reveal(name, context).catch(report), {
        label: `Show ${name} in ${context}`,
      }),
      button(
        "Remove",
        () =>
          confirmChange({
            question: `${label}?`,
            consequence,
            verb: "Remove",
            dangerous: true,
            make,
          }),
        { label },
      ),
    ];
  }

  const list = live(signal, 10_000, async () => {
    const shown = context();
    const names = await call<string[]>(path("variable-names", shown), { signal });
    if (names.length === 0) {
      return h(
        "div",
        { class: "card" },
        empty(`No variables in ${shown}`, "Previews get none of production's."),
      );
    }
    const rows = table(
      names,
      { name: "Name", cell: code },
      { name: "Actions", cell: (name) => mayChange && actions(name, shown), kind: "actions" },
    );
    return card(`Variables in ${shown}`, "A change needs no redeploy.", rows);
  });
  chosen.addEventListener("change", () => {
    keepInAddress({ context: context() });
    setChildren(revealed);
    list.refresh();
  });

  const name = textInput("API_KEY");
  // A line of input would drop the line breaks of a pasted key.
  const value = h("textarea", { rows: 1, spellcheck: "false" });
  const form = changeForm("Set", [field("Name", name), field("Value", value)], async () => {
    const [key, shown] = [name.value.trim(), context()];
    await change("PATCH", path("variables", shown), { [key]: value.value });
    setChildren(revealed);
    await list.refresh();
    return `${key} is set in ${shown}.`;
  });
  const suggestions = h(
    "datalist",
    { id: "contexts" },
    CONTEXTS.map((value) => h("option", { value })),
  );
  return [
    h("div", { class: "filters" }, field("Context or branch", chosen)),
    suggestions,
    mayChange && form,
    revealed,
    list.element,
  ];
}
