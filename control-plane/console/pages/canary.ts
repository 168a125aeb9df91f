// A running canary: how far it has got, how it compares, and the way back.

import { call, sitePath } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { count, percent } from "../format.ts";
import type { Canary, CanarySide, Deploy } from "../types.ts";
import { confirmChange } from "../ui/confirm.ts";
import { button } from "../ui/parts.ts";
import { eventList, shareBar } from "../ui/progress.ts";

export function canaryCard(
  { id, site }: Deploy,
  canary: Canary,
  mayPublish: boolean,
  refresh: () => Promise<void>,
): Child {
  const { from, steps, share, events } = canary;
  const withdraw = () =>
    confirmChange({
      question: `Withdraw ${id}?`,
      consequence: `Every visitor gets ${from} again, at once.`,
      verb: "Withdraw",
      dangerous: true,
      make: async () => {
        await call(sitePath(site, "/rollback"), { method: "POST", body: { to: from } });
        await refresh();
        return `${site} now serves ${from}.`;
      },
    });
  const title = h(
    "div",
    {},
    h("h2", {}, `Canary ${id}`),
    h("p", { class: "muted" }, `Steps: ${steps.join("%, ")}%`),
  );
  return h(
    "section",
    { class: "card padded stack" },
    h(
      "div",
      { class: "spread" },
      title,
      mayPublish && button("Withdraw", withdraw, { kind: "danger", label: `Withdraw ${id}` }),
    ),
    shareBar("Visitors on the new deploy", share),
    h(
      "p",
      {},
      `Failed requests: ${failures(canary.new)} on the new deploy, ${
        failures(canary.old)
      } on ${from}.`,
    ),
    eventList(events),
  );
}

function failures({ failed, requests }: CanarySide): string {
  return `${count(failed)} of ${count(requests)}${
    requests > 0 ? ` (${percent(failed / requests)})` : ""
  }`;
}
