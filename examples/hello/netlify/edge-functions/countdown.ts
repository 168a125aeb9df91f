import type { Config } from "@netlify/edge-functions";

async function* countdown() {
  for (let count = 5; count > 0; count--) {
    yield `data: ${count}\n\n`;
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
  yield "data: Lift-off!\n\n";
}

// A function that streams. If the visitor leaves, the generator stops.
export default () =>
  new Response(ReadableStream.from(countdown()).pipeThrough(new TextEncoderStream()), {
    headers: { "content-type": "text/event-stream" },
  });

export const config: Config = { path: "/countdown" };
