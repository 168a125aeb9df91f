// Sends the requests of `@netlify/blobs` to the edge.

import { contentOf, headersOf } from "#runtime";
import type { Exchange } from "./exchange.ts";
import { BLOBS_PATH } from "./wire.ts";

/** As in `NETLIFY_BLOBS_CONTEXT`, which the edge sets. */
export const BLOBS_ORIGIN = "http://blobs.tindra.invalid";

export async function fetchBlobs(
  exchange: Exchange | undefined,
  url: URL,
  request: Request,
): Promise<Response> {
  if (exchange === undefined) {
    // The client would retry an exception for half a minute.
    const headers = { "x-nf-error": "Blobs can be read and written only during a request" };
    return new Response(null, { status: 400, headers });
  }
  // A `?` in a key would otherwise cut it short.
  const hasKey = url.pathname.replace(/^\/region:[^/]*/, "").split("/").length > 3;
  const rest = url.href.slice(url.origin.length);
  const onward = {
    url: hasKey ? rest.replace(/[?#]/g, encodeURIComponent) : rest,
    // The client writes its methods in lower case.
    method: request.method.toUpperCase(),
    headers: headersOf(request),
  };
  const callback = { onward, body: contentOf(request), signal: request.signal };
  return await exchange.edge.call(BLOBS_PATH, callback);
}
