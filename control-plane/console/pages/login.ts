// Asks for a token, and keeps it once the control plane knows it.

import { ApiError, call } from "../api.ts";
import { h, setChildren } from "../dom.ts";
import { sentence } from "../format.ts";
import { storeToken } from "../session.ts";
import type { Token } from "../types.ts";
import { brand } from "../ui/frame.ts";
import { code, field, notice } from "../ui/parts.ts";

const REFUSED = "That token is unknown, expired or revoked. Check that you copied all of it.";
const IN_THE_CLEAR = "This connection is not encrypted, so others on the network can read your " +
  "token. Use HTTPS or an SSH tunnel.";

export function loginPage(enter: (token: Token) => void, reason?: string): HTMLElement {
  // It has no name, so that no submission could carry it.
  const input = h("input", {
    type: "password",
    autocomplete: "current-password",
    placeholder: "tindra_…",
    required: true,
  });
  const lasting = h("input", { type: "checkbox" });
  const problem = h("div", { class: "stack" }, reason && notice("warn", reason));
  const form = h(
    "form",
    { class: "card stack" },
    h("h1", {}, "Sign in"),
    !isSecureContext && notice("warn", IN_THE_CLEAR),
    problem,
    field("Token", input),
    h("label", { class: "check" }, lasting, "Stay signed in on this browser"),
    h("button", { class: "primary" }, "Sign in"),
  );

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const secret = input.value.trim();
    try {
      // Anything else cannot go in a header.
      if (!/^[!-~]+$/.test(secret)) throw new Error(REFUSED);
      const token = await call<Token>("whoami", { token: secret });
      storeToken(secret, lasting.checked);
      enter(token);
    } catch (error) {
      const refused = error instanceof ApiError && error.status === 401;
      setChildren(problem, notice("bad", refused ? REFUSED : sentence(error)));
      input.select();
    }
  });

  const help = h(
    "p",
    { class: "muted" },
    ["The first token is in ", code("admin.token"), ", in the server's data folder. "],
    ["An admin makes more with ", code("tindra tokens"), "."],
  );
  return h("main", { class: "gate stack" }, brand(), form, help);
}
