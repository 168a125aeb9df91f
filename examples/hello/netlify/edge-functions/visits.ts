import type { Config, Context } from "@netlify/edge-functions";

// A function that edits a static page on its way out.
export default async (_request: Request, { cookies, next }: Context) => {
  const page = await next();
  if (page.status !== 200) return page;

  const visits = (Number(cookies.get("visits")) || 0) + 1;
  cookies.set({ name: "visits", value: String(visits), path: "/", sameSite: "Lax" });

  // The page now differs with each visit.
  page.headers.delete("etag");
  page.headers.set("cache-control", "no-store");
  const html = await page.text();
  return new Response(html.replace("<!-- visits -->", `This is visit number ${visits}.`), page);
};

export const config: Config = { path: "/" };
