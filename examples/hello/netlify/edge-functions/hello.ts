import type { Config, Context } from "@netlify/edge-functions";

// A function that answers by itself. Parameters come as they are in the URL, still encoded.
export default (_request: Request, { params }: Context) =>
  new Response(`Hello, ${decodeURIComponent(params.name ?? "world")}!\n`);

export const config: Config = { path: "/hello/:name?" };
