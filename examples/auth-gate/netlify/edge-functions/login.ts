import type { Config, Context } from "@netlify/edge-functions";
import { COOKIE, isPassword, LIFETIME_SECONDS, newSession } from "../lib/session.ts";

export default async (request: Request, { cookies, url }: Context) => {
  const form = await request.formData().catch(() => new FormData());
  if (!await isPassword(String(form.get("password") ?? ""))) {
    return new Response("That is not the password.\n", { status: 403 });
  }
  cookies.set({
    name: COOKIE,
    value: await newSession(),
    path: "/",
    maxAge: LIFETIME_SECONDS,
    httpOnly: true,
    sameSite: "Lax",
    secure: url.protocol === "https:",
  });
  return Response.redirect(new URL("/members/", url), 303);
};

export const config: Config = {
  path: "/login",
  method: "POST",
  rateLimit: { windowLimit: 10, windowSize: 60, aggregateBy: ["ip"] },
};
