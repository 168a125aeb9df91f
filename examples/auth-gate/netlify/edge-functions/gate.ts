import type { Config, Context } from "@netlify/edge-functions";
import { COOKIE, isSession } from "../lib/session.ts";

// Returning nothing lets the request through, and the file never enters the instance.
export default async (_request: Request, { cookies, url }: Context) => {
  if (await isSession(cookies.get(COOKIE))) return;
  return Response.redirect(new URL("/", url), 303);
};

export const config: Config = { path: ["/members", "/members/*"] };
