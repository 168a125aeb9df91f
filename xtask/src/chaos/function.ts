// The function of every site in a chaos run. `site.rs` fills in the two constants.

const VERSION = "$VERSION";
const WITNESS = "$WITNESS";

declare const Netlify: { env: { get(name: string): string | undefined } };

const stamp = () => `${Netlify.env.get("SITE_NAME")} ${VERSION}\n`;
const sleep = (millis: number) => new Promise((done) => setTimeout(done, millis));

async function* drip(last: string) {
  for (const line of [stamp(), stamp(), stamp(), last]) {
    yield new TextEncoder().encode(line);
    await sleep(60);
  }
}

async function answer(request: Request, next: () => Promise<Response>) {
  const url = new URL(request.url);
  const echo = `request${url.search}\n`;
  switch (url.pathname) {
    case "/run/rewrite":
      return new URL(`/only/${VERSION}.txt`, url);
    case "/run/stream":
      return new Response(ReadableStream.from(drip(echo)));
    case "/run/next.txt": {
      const origin = await next();
      if (origin.status < 500) {
        return new Response(stamp() + await origin.text() + echo, { status: origin.status });
      }
      throw new Error(`next() gave ${origin.status}`);
    }
    default: {
      const body = (await request.text()).trim();
      await (await fetch(`${WITNESS}/${body}/${crypto.randomUUID()}`)).text();
      // It has now run, and this is the time in which a fault tempts the edge to run it again.
      await sleep(400);
      return new Response(`${stamp()}request?${body}\n`);
    }
  }
}

export default async (request: Request, context: { next(): Promise<Response> }) => {
  try {
    return await answer(request, () => context.next());
  } catch (error) {
    return new Response(String(error), { status: 503, headers: { "x-gave-up": "1" } });
  }
};

export const config = { path: "/run/*" };
