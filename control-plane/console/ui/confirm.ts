// Asks before a change, makes it, and says how it went.

import { ApiError } from "../api.ts";
import { type Child, h, setChildren } from "../dom.ts";
import { sentence } from "../format.ts";
import type { Finding } from "../types.ts";
import { button, code, notice } from "./parts.ts";

const TOAST_MILLIS = 8000;

/** It is in the page from the start, so that screen readers announce what is put in it. */
export const toasts = h("div", { class: "toasts", role: "status" });

interface Change {
  question: string;
  consequence: Child;
  verb: string;
  dangerous?: boolean;
  /** Gives the words for its success. It gets the names of the findings that have been accepted. */
  make: (accept: string[]) => Promise<string>;
}

export function confirmChange({ question, consequence, verb, dangerous, make }: Change): void {
  const accepted = new Set<string>();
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

  /** Each finding is accepted by itself. */
  function offer({ name, message }: Finding): Child {
    const box = h("input", { type: "checkbox" });
    box.addEventListener("change", () => box.checked ? accepted.add(name) : accepted.delete(name));
    return [notice("bad", sentence(message)), h("label", {}, box, " Accept ", code(name))];
  }

  async function run(): Promise<void> {
    // Not `disabled`, which would take the focus away.
    if (proceed.ariaDisabled) return;
    proceed.ariaDisabled = "true";
    proceed.textContent = "Working…";
    cancel.textContent = "Close";
    setChildren(problem);
    try {
      toast(await make([...accepted]));
      dialog.close();
    } catch (error) {
      const findings = error instanceof ApiError ? error.findings : [];
      // Leaving the page takes the dialog away without closing it.
      const isShown = dialog.open && dialog.isConnected;
      if (isShown && findings.length > 0) setChildren(problem, findings.map(offer));
      else if (isShown) setChildren(problem, notice("bad", sentence(error)));
      else report(error);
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

export function report(error: unknown): void {
  toast(`That failed. ${sentence(error)}`);
}

export function toast(text: string): void {
  const element = h("p", {}, text);
  setChildren(toasts, element);
  setTimeout(() => element.remove(), TOAST_MILLIS);
}
