// The tokens that this one manages: making them, and revoking them.

import { call, change } from "../api.ts";
import { type Child, h, setChildren } from "../dom.ts";
import { moment } from "../format.ts";
import type { Visit } from "../route.ts";
import { describe, sitesOf } from "../scope.ts";
import type { CreatedToken, Permission, Token } from "../types.ts";
import { confirmChange } from "../ui/confirm.ts";
import { changeForm, textInput } from "../ui/form.ts";
import { live } from "../ui/live.ts";
import {
  button,
  card,
  choice,
  code,
  field,
  heading,
  muted,
  notice,
  table,
  when,
} from "../ui/parts.ts";

const PERMISSIONS: Permission[] = ["read", "preview", "publish", "secrets", "admin"];
const LIFETIMES: [days: string, text: string][] = [["90", "90 days"], ["7", "7 days"], [
  "365",
  "A year",
], ["", "Until it is revoked"]];

export function tokensPage({ signal, token: own }: Visit): Child {
  const list = live(signal, 10_000, async () => {
    const rows = table(
      await call<Token[]>("tokens", { signal }),
      {
        name: "Token",
        cell: (
          { id, name },
        ) => [h("div", { class: "name" }, name), muted(code(id), id === own.id && " · yours")],
      },
      { name: "Scope", cell: (token) => describe(token.scope) },
      { name: "Created", cell: (token) => when(token.created_at) },
      { name: "Expires", cell: ({ expires_at }) => expires_at ? moment(expires_at) : "Never" },
      { name: "Actions", cell: (token) => revokeButton(token, list.refresh), kind: "actions" },
    );
    return card("Valid tokens", "A secret is shown only when its token is made.", rows);
  });
  const made = h("div", { class: "stack" });
  const form = creation(own, async ({ token, secret }) => {
    const words = `Keep the secret of ${token.name} now. It is not shown again.`;
    setChildren(made, notice("good", words, h("pre", { class: "secret" }, secret)));
    await list.refresh();
  });
  return [heading("Tokens"), form, made, list.element];
}

function creation(own: Token, show: (created: CreatedToken) => Promise<void>): Child {
  const [name, sites] = [textInput("ci"), textInput("shop, blog")];
  sites.defaultValue = sitesOf(own.scope).join(", ");
  const lifetime = choice(LIFETIMES, "90");
  const boxes = PERMISSIONS.map((value) =>
    h("input", { type: "checkbox", value, checked: value === "publish" })
  );
  const scopes = h(
    "fieldset",
    { class: "row" },
    h("legend", { class: "muted" }, "Scopes"),
    boxes.map((box) => h("label", { class: "check" }, box, box.value)),
  );
  const fields = [field("Name", name), field("Its sites", sites), field("Lasts", lifetime), scopes];
  return changeForm("Create", fields, async () => {
    const names = sites.value.split(/[\s,]+/).filter(Boolean);
    const body = {
      name: name.value.trim(),
      scope: {
        sites: { names, scopes: boxes.filter((box) => box.checked).map((box) => box.value) },
      },
      ttl_seconds: lifetime.value ? Number(lifetime.value) * 86_400 : null,
    };
    await show(await call<CreatedToken>("tokens", { method: "POST", body }));
    return `${body.name} is created.`;
  });
}

function revokeButton({ id, name }: Token, refresh: () => Promise<void>): Child {
  const ask = () =>
    confirmChange({
      question: `Revoke ${name}?`,
      consequence: "It stops working at once, and cannot be brought back.",
      verb: "Revoke",
      dangerous: true,
      make: async () => {
        await change("DELETE", `tokens/${id}`);
        await refresh();
        return `${name} is revoked.`;
      },
    });
  return button("Revoke", ask, { label: `Revoke ${name} ${id}` });
}
