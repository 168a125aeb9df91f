import type { Config, Context } from "@netlify/edge-functions";

const MAX_ROWS = 10_000_000;
const BATCH = 1000;

// The next batch is made only when the visitor has taken the last, so memory stays flat.
function* csv(rows: number) {
  yield "n,square\n";
  for (let first = 1; first <= rows; first += BATCH) {
    const length = Math.min(BATCH, rows - first + 1);
    yield Array.from({ length }, (_, at) => `${first + at},${(first + at) ** 2}\n`).join("");
  }
}

export default (_request: Request, { url }: Context) => {
  const rows = Number(url.searchParams.get("rows") ?? BATCH);
  if (!Number.isInteger(rows) || rows < 0 || rows > MAX_ROWS) {
    return new Response(`rows must be a whole number up to ${MAX_ROWS}\n`, { status: 400 });
  }
  const body = ReadableStream.from(csv(rows)).pipeThrough(new TextEncoderStream());
  return new Response(body, { headers: { "content-type": "text/csv" } });
};

export const config: Config = { path: "/squares.csv" };
