import type { Config, Context } from "@netlify/edge-functions";

// A function that answers by itself.
export default (_request: Request, { url }: Context) =>
  new Response(`Hello, ${url.searchParams.get("name") || "world"}!\n`);

export const config: Config = { path: "/hello" };
