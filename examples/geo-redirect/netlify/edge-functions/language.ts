import type { Config, Context } from "@netlify/edge-functions";

const LANGUAGES = ["en", "de", "sv"];
const BY_COUNTRY: Record<string, string> = { AT: "de", DE: "de", SE: "sv" };
const A_YEAR = 365 * 24 * 60 * 60;

const known = (language?: string | null) => LANGUAGES.find((ours) => ours === language);

export default (_request: Request, { cookies, geo, url }: Context) => {
  const chosen = known(url.searchParams.get("language"));
  if (chosen) cookies.set({ name: "language", value: chosen, path: "/", maxAge: A_YEAR });

  // Where people are is only a guess at what they read, so their own choice comes first.
  const language = chosen ?? known(cookies.get("language")) ?? BY_COUNTRY[geo.country?.code ?? ""];
  const headers = { location: `/${language ?? "en"}/`, "cache-control": "private, no-store" };
  return new Response(null, { status: 302, headers });
};

export const config: Config = { path: "/" };
