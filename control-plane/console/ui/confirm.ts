// Asks before a change, makes it, and says how it went.

import { type Child, h, setChildren } from "../dom.ts";
import { sentence } from "../format.ts";
import { button, notice } from "./parts.ts";

const TOAST_MILLIS = 8000;

/** It is in the page from the start, so that screen readers announce what is put in it. */
export const toasts = h("div", { class: "toasts", role: "status" });

interface Change {
  question: string;
  consequence: Child;
  verb: string;
  dangerous?: boolean;
  /** Gives the words for its success. */
  make: () => Promise<string>;
}

export function confirmChange({ question, consequence, verb, dangerous, make }: Change): void {
  const problem = h("div", { class: "stack" });
  const cancel = button("Cancel", () => dialog.close());
  const proceed = button(verb, run, { kind: dangerous ? "danger" : "primary" });
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question", "aria-describedby": "consequence" },
    h("h2", { id: "question" }, question),
    h("p", { id: "consequence" }, consequence),
    problem,
    h("footer", {}, cancel, proceed),
  );

  async function run(): Promise<void> {
    // Not `disabled`, which would take the focus away.
    if (proceed.ariaDisabled) return;
    proceed.ariaDisabled = "true";
    proceed.textContent = "Working…";
    cancel.textContent = "Close";
    setChildren(problem);
    try {
      toast(await make());
      dialog.close();
    } catch (error) {
      if (dialog.open) setChildren(problem, notice("bad", sentence(error)));
      else toast(`That failed. ${sentence(error)}`);
    }
    proceed.ariaDisabled = null;
    proceed.textContent = verb;
  }

  dialog.addEventListener("close", () => {
    dialog.remove();
    // What opened it is often gone by now.
    if (document.activeElement === document.body) document.querySelector("main")?.focus();
  });
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
}

function toast(text: string): void {
  const element = h("p", {}, text);
  setChildren(toasts, element);
  setTimeout(() => element.remove(), TOAST_MILLIS);
}
