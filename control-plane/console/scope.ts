// What a token may do. It only decides what to offer: the API has the last word.

import type { Permission, Scope } from "./types.ts";

/** Those that a scope names. An admin's names none. */
export function sitesOf(scope: Scope): string[] {
  if (scope === "admin" || "join" in scope) return [];
  return "site" in scope ? [scope.site] : scope.sites.names;
}

function permissions(scope: Scope): Permission[] {
  if (scope === "admin") return ["admin"];
  if ("join" in scope) return [];
  return "site" in scope ? ["publish", "secrets"] : scope.sites.scopes;
}

export function may(scope: Scope, wanted: "publish" | "secrets" | "admin"): boolean {
  return permissions(scope).some((held) => held === wanted || held === "admin");
}

export function describe(scope: Scope): string {
  if (scope === "admin") return "Everything";
  if ("join" in scope) return `Join as an ${scope.join}`;
  return `${permissions(scope).join(", ")} on ${sitesOf(scope).join(", ")}`;
}
