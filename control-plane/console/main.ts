// Finds out who the user is, and shows the page that the address names.

import { ApiError, call, tokenEvents } from "./api.ts";
import { type Child, h, setChildren } from "./dom.ts";
import { capital, sentence } from "./format.ts";
import { clusterPage } from "./pages/cluster.ts";
import { loginPage } from "./pages/login.ts";
import { rolloutPage } from "./pages/rollout.ts";
import { sitePage } from "./pages/site.ts";
import { sitesPage } from "./pages/sites.ts";
import { tokensPage } from "./pages/tokens.ts";
import { may, sitesOf } from "./scope.ts";
import { currentRoute, href, type Visit } from "./route.ts";
import { forgetToken, storedToken } from "./session.ts";
import type { Token } from "./types.ts";
import { toasts } from "./ui/confirm.ts";
import { frame } from "./ui/frame.ts";
import { button, empty, heading, notice } from "./ui/parts.ts";
import { applyTheme } from "./ui/theme.ts";

/** A page may put the name in a command for the user to copy, so a link must not smuggle one in. */
const SITE_NAME = /^[a-z0-9-]{1,63}$/;

const root = h("div");
let token: Token | undefined;
let leaving = new AbortController();

function page([section, site, tab]: string[], visit: Visit): Child {
  const admin = visit.token.scope === "admin";
  if (section === "sites" && !site) return sitesPage(visit);
  if (section === "sites" && site && SITE_NAME.test(site)) return sitePage(site, tab, visit);
  if (section === "cluster" && admin) return clusterPage(visit);
  if (section === "rollout" && admin) return rolloutPage(visit);
  if (section === "tokens" && may(visit.token.scope, "admin")) return tokensPage(visit);
  const title = ["cluster", "rollout", "tokens"].includes(section ?? "")
    ? "This page needs an admin's token"
    : "There is no such page";
  return [heading("Not here"), empty(title, h("a", { href: "#/sites" }, "See your sites"))];
}

function show(title: string, render: (signal: AbortSignal) => Child): void {
  leaving.abort();
  leaving = new AbortController();
  document.title = `${title} · Tindra`;
  setChildren(root, render(leaving.signal));
  root.querySelector<HTMLElement>("main")?.focus({ preventScroll: true });
  root.querySelector<HTMLElement>("[type=password]")?.focus();
  scrollTo(0, 0);
}

function navigate(): void {
  const user = token;
  if (!user) return;
  if (currentRoute().path.length === 0) {
    const sites = sitesOf(user.scope);
    const home = sites.length === 1 ? ["sites", ...sites] : ["sites"];
    history.replaceState(null, "", href(home));
  }
  const { path, query } = currentRoute();
  const [section = "", site, tab] = path;
  const title = site ? (tab ? `${capital(tab)} · ${site}` : site) : capital(section);
  show(title, (signal) => frame(user, section, leave, page(path, { token: user, query, signal })));
}

function enter(user: Token): void {
  token = user;
  navigate();
}

/** The address stays, so that signing in leads to the page that was asked for. */
function askForToken(reason?: string): void {
  token = undefined;
  forgetToken();
  show("Sign in", () => loginPage(enter, reason));
}

function leave(): void {
  history.replaceState(null, "", "#/");
  askForToken();
}

async function start(): Promise<void> {
  if (!storedToken()) return askForToken();
  try {
    enter(await call<Token>("whoami"));
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) return;
    const content = [notice("bad", sentence(error)), button("Try again", start)];
    show("No answer", () => h("main", { class: "gate stack" }, content));
  }
}

applyTheme();
document.body.append(root, toasts);
addEventListener("hashchange", navigate);
// Another tab has signed out, or changed the theme.
addEventListener("storage", () => token && !storedToken() ? askForToken() : applyTheme());
tokenEvents.addEventListener("refused", () => {
  askForToken("Your token has expired or was revoked. Sign in with another.");
});
start();
