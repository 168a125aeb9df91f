// Functions for the warm-up, shaped like a function image's entry. They use what most sites use.

// Most npm packages need some of these, which can take tens of milliseconds to set up.
import "node:async_hooks";
import "node:buffer";
import "node:crypto";
import "node:module";
import "node:process";

import type { Handler } from "./exchange.ts";

const handlers: Record<string, Handler> = {
  text: () => new Response("text"),

  guard(request, { cookies }) {
    request.headers.set("x-name", cookies.get("name") ?? "");
    cookies.set({ name: "id", value: crypto.randomUUID(), path: "/", maxAge: 60 });
  },

  json(request, context) {
    const name = new URL(request.url).searchParams.get("name");
    console.log("sample", { name });
    context.waitUntil(Promise.resolve());
    const headers = { "cache-control": "no-store" };
    return Response.json({ name, draw: Math.random() }, { headers });
  },

  async transform(_request, context) {
    const response = await context.next();
    response.headers.set("x-path", context.url.pathname);
    return new Response((await response.text()).toUpperCase(), response);
  },

  stream() {
    const words = new ReadableStream<string>({
      start(controller) {
        controller.enqueue("word");
        setTimeout(() => controller.close());
      },
    });
    return new Response(words.pipeThrough(new TextEncoderStream()));
  },

  // A streamed body goes over HTTP.
  upload(request, context) {
    const body = new Response("body").body!.pipeThrough(new TransformStream());
    return context.next(new Request(request.url, { method: "POST", body }));
  },

  redirect: () => Response.redirect("/elsewhere"),

  rewrite: (request) => new URL("/elsewhere", request.url),

  async echo(request) {
    request.signal.throwIfAborted();
    return new Response(await request.text(), { headers: { "content-type": "text/html" } });
  },
};

export default Object.fromEntries(
  Object.entries(handlers).map(([name, handler]) => [name, { default: handler }]),
);
