// The function behind `/.netlify/images`. The edge posts a picture, with options that it has checked.

import type { Metadata, Sharp } from "sharp";

/** Of a source, with all its frames, and of a result. */
const MAX_PIXELS = 50_000_000;
/** Its encoder needs several times the memory of the others. */
const MAX_AVIF_PIXELS = 12_000_000;
/** The longest side that a placeholder is worked out from. */
const BLURHASH_SIDE = 32;
/** Less than the edge waits. */
const SECONDS = 25;

const FORMATS = ["avif", "jpeg", "png", "webp", "gif"] as const;
type Format = typeof FORMATS[number];

class Refusal extends Error {
  constructor(readonly status: number, message: string) {
    super(message);
  }
}

/** One picture at a time, so that the limit on pixels is also one on memory. */
let last: Promise<unknown> = Promise.resolve();

export default function (request: Request): Promise<Response> {
  const answer = last.then(() => transform(request)).catch((error) => {
    if (error instanceof Refusal) return new Response(error.message, { status: error.status });
    throw error;
  });
  last = answer.catch(() => {});
  return answer;
}

async function transform(request: Request): Promise<Response> {
  // Not at the top, where a native addon would rule out a snapshot.
  const { default: sharp } = await import("sharp");
  sharp.cache(false);
  const query = new URL(request.url).searchParams;
  const source = new Uint8Array(await request.arrayBuffer());
  const about = await unreadable(async () =>
    await sharp(source, { limitInputPixels: false }).metadata()
  );
  const format = formatOf(query.get("fm")!, about);
  const animated = format === "gif" || format === "webp";
  const frames = animated ? about.pages ?? 1 : 1;
  limit("source", about.width * about.height * frames, MAX_PIXELS);

  const [width, height] = ["w", "h"].map((side) => Number(query.get(side)) || undefined);
  const fit = width && height ? query.get("fit") : "contain";
  const { width: across, height: down } = about.autoOrient;
  const scale = Math.min(1, (width ?? across) / across, (height ?? down) / down);
  const pixels = fit === "contain" ? across * down * scale ** 2 : width! * height!;
  limit("result", pixels * frames, format === "avif" ? MAX_AVIF_PIXELS : MAX_PIXELS);

  const image = sharp(source, {
    animated,
    autoOrient: true,
    limitInputPixels: MAX_PIXELS,
    failOn: "error",
  })
    .timeout({ seconds: SECONDS });
  if (format === "blurhash") return reply("text/plain", await unreadable(() => blurhash(image)));
  image.resize({
    width,
    height,
    fit: fit === "contain" ? "inside" : fit as "cover" | "fill",
    position: query.get("position")!,
    withoutEnlargement: fit === "contain",
  });
  if (format === "jpeg") image.flatten({ background: "white" });
  // For PNG, a quality would mean a palette.
  image.toFormat(format, format === "png" ? {} : { quality: Number(query.get("q")) });
  return reply(`image/${format}`, new Uint8Array(await unreadable(() => image.toBuffer())));
}

function formatOf(asked: string, source: Metadata): Format | "blurhash" {
  if (asked === "jpg") return "jpeg";
  if (asked !== "source") return asked as Format | "blurhash";
  if (source.format === "heif") return "avif";
  return FORMATS.find((format) => format === source.format) ?? "png";
}

async function blurhash(image: Sharp): Promise<string> {
  const { encode } = await import("blurhash");
  const small = image.resize(BLURHASH_SIDE, BLURHASH_SIDE, { fit: "inside" }).toColourspace("srgb");
  const { data, info } = await small.ensureAlpha().raw().toBuffer({ resolveWithObject: true });
  return encode(new Uint8ClampedArray(data), info.width, info.height, 4, 3);
}

function limit(what: string, pixels: number, most: number): void {
  if (pixels > most) throw new Refusal(413, `the ${what} is over the limit of ${most} pixels`);
}

async function unreadable<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw new Refusal(422, `the source cannot be transformed: ${(error as Error).message}`);
  }
}

function reply(type: string, body: BodyInit): Response {
  return new Response(body, { headers: { "content-type": type } });
}
