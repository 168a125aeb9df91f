// The Lambda-style `handler(event, context)`.

import { Buffer } from "node:buffer";
import { PassThrough, Readable } from "node:stream";
import { BLOBS_ORIGIN } from "./blobs.ts";
import type { Handler } from "./exchange.ts";
import { PURGE_TOKEN } from "./fetch.ts";
import { logError } from "./log.ts";
import { EVENT } from "./wire.ts";

type Value = string | number | boolean;

interface Result {
  statusCode?: number | string;
  headers?: Record<string, Value | Value[]>;
  multiValueHeaders?: Record<string, Value[]>;
  body?: unknown;
  isBase64Encoded?: boolean;
}

export type Lambda = (event: object, second: object, third: object) => unknown;

/** A body of any other type is given in Base64. */
const TEXT =
  /^(text\/|application\/(json|javascript|xml|graphql|x-www-form-urlencoded)|[^;]*\+(json|xml))/i;
const BODILESS = new Set([204, 205, 304]);

const streaming = new WeakSet<Lambda>();
const awaitingHead = new WeakMap<object, (head: Result) => void>();

/** The global that `stream()` from `@netlify/functions` calls. */
export const awslambda = {
  streamifyResponse(lambda: Lambda): Lambda {
    streaming.add(lambda);
    return lambda;
  },
  HttpResponseStream: {
    from(stream: object, head: Result): object {
      awaitingHead.get(stream)?.(head);
      return stream;
    },
  },
};

export function lambdaHandler(name: string, lambda: Lambda, timeoutSeconds: number): Handler {
  return async (request, { requestId, site, deploy }) => {
    const deadline = Date.now() + timeoutSeconds * 1000;
    const context = {
      awsRequestId: requestId,
      functionName: name,
      callbackWaitsForEmptyEventLoop: false,
      clientContext: { custom: { purge_api_token: PURGE_TOKEN.placeholder } },
      getRemainingTimeInMillis: () => Math.max(deadline - Date.now(), 0),
    };
    const run = streaming.has(lambda) ? runStreaming : runBuffered;
    const result = await run(lambda, await toEvent(request, site.id, deploy.id), context);
    if (result?.statusCode !== undefined) return toResponse(result);
    if (request.headers.has(EVENT)) return new Response(null, { status: 204 });
    throw new TypeError("The handler must return an object with a statusCode.");
  };
}

/** It answers by its promise or by its callback, whichever comes first. */
function runBuffered(lambda: Lambda, event: object, context: object): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const callback = (error: unknown, result?: Result) => error ? reject(error) : resolve(result);
    const returned = lambda(event, context, callback);
    if (returned instanceof Promise || lambda.length < 3) {
      Promise.resolve(returned as Result | undefined).then(resolve, reject);
    }
  });
}

function runStreaming(lambda: Lambda, event: object, context: object): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const stream = new PassThrough();
    let fail = reject;
    awaitingHead.set(stream, (head) => {
      fail = (error) => {
        logError(error);
        stream.destroy();
      };
      resolve({ ...head, body: Readable.toWeb(stream) });
    });
    Promise.resolve(lambda(event, stream, context)).then(
      () => resolve(undefined),
      (error) => fail(error),
    );
  });
}

async function toEvent(request: Request, siteId: string, deployId: string): Promise<object> {
  const url = new URL(request.url);
  const bytes = Buffer.from(await request.arrayBuffer());
  const isText = bytes.length === 0 || TEXT.test(request.headers.get("content-type") ?? "");
  const query = [...new Set(url.searchParams.keys())].map(
    (name) => [name, url.searchParams.getAll(name)] as const,
  );
  // `connectLambda()` from `@netlify/blobs` reads these two, and `blobs`.
  const headers = [...request.headers, ["x-nf-site-id", siteId], ["x-nf-deploy-id", deployId]];
  return {
    path: url.pathname,
    httpMethod: request.method,
    headers: Object.fromEntries(headers),
    multiValueHeaders: Object.fromEntries(headers.map(([name, value]) => [name, [value]])),
    queryStringParameters: Object.fromEntries(query.map(([name, all]) => [name, all.join(", ")])),
    multiValueQueryStringParameters: Object.fromEntries(query),
    body: bytes.toString(isText ? "utf8" : "base64"),
    isBase64Encoded: !isText,
    blobs: btoa(JSON.stringify({ url: BLOBS_ORIGIN, token: "tindra" })),
    rawUrl: request.url,
    rawQuery: url.search.slice(1),
  };
}

function toResponse(result: Result): Response {
  const headers = new Headers();
  for (const given of [result.headers, result.multiValueHeaders]) {
    for (const [name, values] of Object.entries(given ?? {})) {
      headers.delete(name);
      for (const value of [values ?? []].flat()) headers.append(name, String(value));
    }
  }
  const status = Number(result.statusCode);
  const body = BODILESS.has(status) ? null : result.body ?? null;
  if (typeof body === "string" && result.isBase64Encoded) {
    return new Response(Buffer.from(body, "base64"), { status, headers });
  }
  if (body === null || typeof body === "string" || body instanceof ReadableStream) {
    return new Response(body, { status, headers });
  }
  throw new TypeError("The handler's body must be a string. Use JSON.stringify() for an object.");
}
