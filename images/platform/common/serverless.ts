// Netlify's serverless functions, as handlers like those of edge functions.

import { env, isResponse } from "#runtime";
import type { Handler } from "./exchange.ts";
import { define } from "./globals.ts";
import { awslambda, type Lambda, lambdaHandler } from "./lambda.ts";
import type { Module } from "./load.ts";
import { EVENT } from "./wire.ts";

/** Gives the process what a function finds on Netlify. `entry` lies in the image's `node_modules`. */
export function prepare(entry: string): void {
  const root = entry.slice(0, entry.lastIndexOf("/node_modules/"));
  process.chdir(root);
  env.set("LAMBDA_TASK_ROOT", root);
  // Without it Next.js draws an ID for its build traces as it loads, and so would get no snapshot.
  env.set("NEXT_PRIVATE_TRACE_ID", "0");
  define("awslambda", awslambda);
}

export function serverlessHandler(
  name: string,
  module: Module,
  timeoutSeconds: number,
  handlerOf: (name: string, module: Module) => Handler,
): Handler {
  // The default export of a CommonJS module is all of its exports.
  const inner = module.default as Module | null | undefined;
  const lambda = module.handler ?? (typeof inner === "function" ? undefined : inner?.handler);
  if (typeof lambda === "function") return lambdaHandler(name, lambda as Lambda, timeoutSeconds);

  const handler = handlerOf(name, inner?.default === undefined ? module : inner);
  return async (request, context) => {
    const result = await handler(request, Object.assign(context, { next: refuseNext }));
    if (isResponse(result)) return result;
    if (result === undefined || request.headers.has(EVENT)) {
      return new Response(null, { status: 204 });
    }
    throw new TypeError("A serverless function must return a Response, or nothing.");
  };
}

function refuseNext(): never {
  throw new TypeError("context.next() is for edge functions. Nothing stands behind this one.");
}
