// A site's deploys: publishing one, and going back.

import { call, sitePath } from "../api.ts";
import { type Child, h } from "../dom.ts";
import { plural, sentence } from "../format.ts";
import type { Visit } from "../route.ts";
import { may } from "../scope.ts";
import type { Deploy, Served, Site } from "../types.ts";
import { confirmChange } from "../ui/confirm.ts";
import { live } from "../ui/live.ts";
import { badge, button, card, code, empty, muted, outsideLink, table, when } from "../ui/parts.ts";
import { canaryCard } from "./canary.ts";

export function deploysTab(name: string, { signal, token }: Visit): Child {
  const mayPublish = may(token.scope, "publish");
  const list = live(signal, 2000, async () => {
    const [site, deploys] = await Promise.all([
      call<Site>(sitePath(name), { signal }),
      call<Deploy[]>(sitePath(name, "/deploys"), { signal }),
    ]);
    if (deploys.length === 0) {
      const command = `tindra deploy --site ${name} --prod`;
      const nothing = empty("No deploys yet", "Run this in the site's folder.", command);
      return h("div", { class: "card" }, nothing);
    }
    const about =
      "Newest first. A preview stays at its own address. A production deploy answers only while it is published.";
    const canaries = deploys.map((deploy) =>
      deploy.canary?.state === "running" &&
      canaryCard(deploy, deploy.canary, mayPublish, list.refresh)
    );
    return [
      h("div", { class: "stack" }, canaries),
      card("Deploys", about, listing(site, deploys, mayPublish, list.refresh)),
    ];
  });
  return list.element;
}

function listing(
  site: Site,
  deploys: Deploy[],
  mayPublish: boolean,
  refresh: () => Promise<void>,
): Child {
  const state = (deploy: Deploy) => {
    const { state, publishing, canary, failure } = deploy;
    const why = (reason: string | null) => reason && h("div", { class: "muted" }, sentence(reason));
    if (publishing) return badge("info", "Publishing");
    if (state === "published") return [badge("good", "Published"), why(failure)];
    if (state === "uploading") return badge("warn", "Uploading");
    if (canary?.state === "running") return badge("info", `Canary at ${canary.share}%`);
    if (failure) return [badge("bad", "Publish failed"), why(failure)];
    if (canary?.failure && deploy.id !== site.previous) {
      return [badge("warn", "Withdrawn"), why(canary.failure)];
    }
    return deploy.id === site.previous ? badge("info", "Previous") : badge("plain", "Ready");
  };
  const actions = (deploy: Deploy) => [
    deploy.state !== "uploading" && !deploy.closed &&
    outsideLink(deploy.alias_url ?? deploy.preview_url, "Preview"),
    mayPublish && deploy.state === "ready" && !deploy.publishing &&
    changeButton(deploy, deploy.id === site.previous, refresh),
  ];
  return table(
    deploys,
    {
      name: "Deploy",
      cell: ({ id, message, context, branch, commit }) => [
        h("div", { class: "name" }, message || id),
        muted(
          message && [code(id), " · "],
          context,
          branch && ` · ${branch}`,
          commit && [" ", code(commit.slice(0, 7))],
        ),
      ],
    },
    { name: "State", cell: state },
    {
      name: "Contents",
      cell: ({ functions, serverless, files }) => [
        h(
          "div",
          {},
          `${plural(functions + serverless.length, "function")}, ${plural(files, "file")}`,
        ),
        serverless.map(({ name, paths, schedule }) =>
          h("div", {}, muted(code(name), ` ${schedule ?? paths.join(", ")}`))
        ),
      ],
    },
    { name: "Created", cell: (deploy) => when(deploy.created_at) },
    { name: "Actions", cell: actions, kind: "actions" },
  );
}

function changeButton({ id, site, message }: Deploy, back: boolean, refresh: () => Promise<void>) {
  const verb = back ? "Roll back" : "Publish";
  const label = back ? `Roll back to ${id}` : `Publish ${id}`;
  const make = async (accept: string[]) => {
    // A rollback names its target, so that it does what was confirmed even if the site has moved on.
    const path = sitePath(site, back ? "/rollback" : `/deploys/${id}/publish`);
    const body = back ? { to: id } : { accept };
    const { lagging } = await call<Served>(path, { method: "POST", body });
    await refresh();
    const late = lagging.length > 0 ? ` Still catching up: ${lagging.join(", ")}.` : "";
    return `${site} now serves ${id}.${late}`;
  };
  const consequence = [
    ["Visitors to ", h("strong", {}, site), " will get this deploy", message && ` (${message})`],
    back ? " at once." : " as soon as its functions have loaded.",
  ];
  const ask = () => confirmChange({ question: `${label}?`, consequence, verb, make });
  return button(verb, ask, { label });
}
