// A row of fields that makes one change.

import { type Child, h, setChildren } from "../dom.ts";
import { sentence } from "../format.ts";
import { toast } from "./confirm.ts";
import { notice } from "./parts.ts";

/** `make` gives the words for its success. After a failure, the fields keep what was typed. */
export function changeForm(
  verb: string,
  fields: Child[],
  make: () => Promise<string>,
): HTMLElement {
  const problem = h("div", { class: "stack" });
  const submit = h("button", { class: "primary" }, verb);
  const form = h(
    "form",
    { class: "card padded stack" },
    h("div", { class: "fields" }, fields, submit),
    problem,
  );
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    setChildren(problem);
    try {
      toast(await make());
      form.reset();
    } catch (error) {
      setChildren(problem, notice("bad", sentence(error)));
    }
    submit.ariaDisabled = null;
  });
  return form;
}

export function textInput(placeholder: string, required = true): HTMLInputElement {
  return h("input", { placeholder, required, autocomplete: "off", spellcheck: "false" });
}
