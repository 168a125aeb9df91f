import type { Config } from "@netlify/edge-functions";

// It never ends by itself. When the visitor leaves, the stream is cancelled and `finally` runs.
async function* ticks(first: number) {
  try {
    for (let id = first;; id++) {
      yield `id: ${id}\ndata: ${new Date().toISOString()}\n\n`;
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  } finally {
    console.log("the visitor left");
  }
}

export default (request: Request) => {
  // A browser that reconnects says how far it got.
  const last = Number(request.headers.get("last-event-id")) || 0;
  const body = ReadableStream.from(ticks(last + 1)).pipeThrough(new TextEncoderStream());
  return new Response(body, {
    headers: { "content-type": "text/event-stream", "cache-control": "no-store" },
  });
};

export const config: Config = { path: "/clock" };
