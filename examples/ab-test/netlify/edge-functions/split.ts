import type { Config, Context } from "@netlify/edge-functions";

const COOKIE = "variant";
const THIRTY_DAYS = 30 * 24 * 60 * 60;

export default (_request: Request, { cookies, url }: Context) => {
  let variant = cookies.get(COOKIE);
  if (variant !== "a" && variant !== "b") {
    const percentB = Number(Netlify.env.get("PERCENT_B") ?? 50);
    variant = Math.random() * 100 < percentB ? "b" : "a";
    cookies.set({ name: COOKIE, value: variant, path: "/", maxAge: THIRTY_DAYS, sameSite: "Lax" });
    console.log(`assigned variant ${variant}`);
  }
  // A rewrite: the visitor's address stays `/`, and the edge serves the file.
  return new URL(`/variants/${variant}/`, url);
};

export const config: Config = { path: "/" };
