import type { Config, Context } from "@netlify/edge-functions";
import { COOKIE } from "../lib/session.ts";

export default (_request: Request, { cookies, url }: Context) => {
  cookies.delete(COOKIE);
  return Response.redirect(new URL("/", url), 303);
};

export const config: Config = { path: "/logout", method: "POST" };
