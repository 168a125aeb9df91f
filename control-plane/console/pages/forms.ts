// What visitors have sent with a site's forms.

import { call, change, download, sitePath } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { plural } from "../format.ts";
import { href, type Visit } from "../route.ts";
import type { Form, Submission } from "../types.ts";
import { confirmChange, report } from "../ui/confirm.ts";
import { live } from "../ui/live.ts";
import { button, card, empty, muted, table, when } from "../ui/parts.ts";

const PAGE = 50;

export function formsTab(site: string, { signal, query }: Visit): Child {
  const form = query.get("form");
  const page = live(signal, 10_000, async () => {
    if (form === null) {
      return listing(site, await call<Form[]>(sitePath(site, "/forms"), { signal }));
    }
    const path = sitePath(site, `/forms/${encodeURIComponent(form)}`);
    const range = new URLSearchParams({ limit: String(PAGE) });
    if (query.has("before")) range.set("before", query.get("before") ?? "");
    const all = await call<Submission[]>(`${path}/submissions?${range}`, { signal });
    const last = all.at(-1);
    if (!last) {
      return h(
        "div",
        { class: "card" },
        empty("No more submissions", formLink(site, form, "Back to the newest")),
      );
    }
    const exported = () => download(`${path}/export`, `${form}.csv`).catch(report);
    const older = h(
      "a",
      { href: href(["sites", site, "forms"], { form, before: last.id }) },
      "Older",
    );
    const about = ["Newest first. ", button("Export CSV", exported)];
    return card(form, about, submissions(site, path, all, page.refresh), h("p", {}, older));
  });
  return page.element;
}

function formLink(site: string, form: string, text: string): Child {
  return h("a", { href: href(["sites", site, "forms"], { form }) }, text);
}

function listing(site: string, forms: Form[]): Child {
  if (forms.length === 0) {
    const advice = "Deploy a page with a form like this. It appears here once it is submitted.";
    return h(
      "div",
      { class: "card" },
      empty("No submissions yet", advice, '<form name="contact" data-netlify="true">'),
    );
  }
  const rows = table(
    forms,
    { name: "Form", cell: ({ name }) => formLink(site, name, name) },
    { name: "Received", cell: (form) => plural(form.submissions, "submission") },
  );
  return card("Forms", "From every deploy of the site.", rows);
}

function submissions(
  site: string,
  path: string,
  all: Submission[],
  refresh: () => Promise<void>,
): Child {
  const contents = ({ id, fields, files }: Submission) => [
    fields.map(({ name, value }) => h("div", { class: "submitted" }, muted(`${name}: `), value)),
    files.map(({ field, name }, number) => {
      const save = () =>
        download(sitePath(site, `/submissions/${id}/files/${number}`), name).catch(report);
      return h(
        "div",
        { class: "submitted" },
        muted(`${field}: `),
        button(name, save, { label: `Download ${name}` }),
      );
    }),
  ];
  const deleteButton = ({ id }: Submission) => {
    const make = async () => {
      await change("DELETE", `${path}/submissions/${id}`);
      await refresh();
      return "The submission is deleted.";
    };
    const deletion = {
      question: "Delete this submission?",
      consequence: "It and its files cannot be brought back.",
      verb: "Delete",
      dangerous: true,
      make,
    };
    return button("Delete", () => confirmChange(deletion), { label: `Delete ${id}` });
  };
  return table(
    all,
    { name: "Submission", cell: contents },
    {
      name: "Received",
      cell: ({ created_at, context }) => [when(created_at), muted(` · ${context}`)],
    },
    { name: "Actions", cell: deleteButton, kind: "actions" },
  );
}
