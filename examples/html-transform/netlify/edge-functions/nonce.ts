import type { Config, Context } from "@netlify/edge-functions";

const MARK = "{{nonce}}";

// A mark may be cut in two between chunks, so the end of each waits for the next.
function replacing(mark: string, value: string): TransformStream<string, string> {
  let held = "";
  return new TransformStream({
    transform(chunk, out) {
      const text = (held + chunk).replaceAll(mark, value);
      const cut = Math.max(0, text.length - mark.length + 1);
      out.enqueue(text.slice(0, cut));
      held = text.slice(cut);
    },
    flush: (out) => out.enqueue(held),
  });
}

export default async (_request: Request, { next }: Context) => {
  const page = await next();
  const isHtml = page.headers.get("content-type")?.startsWith("text/html");
  if (page.status !== 200 || !isHtml || !page.body) return page;

  const nonce = crypto.randomUUID();
  page.headers.set("content-security-policy", `script-src 'nonce-${nonce}'; base-uri 'none'`);
  // A nonce is for one response.
  page.headers.set("cache-control", "no-store");
  page.headers.delete("etag");
  const body = page.body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(replacing(MARK, nonce))
    .pipeThrough(new TextEncoderStream());
  return new Response(body, page);
};

export const config: Config = { path: "/*", excludedPath: ["/*.css", "/*.js"] };
