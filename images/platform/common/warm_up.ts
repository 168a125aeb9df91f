// Runs the platform's code paths before any tenant or visitor waits for them.
//
// A runtime loads and compiles most of its own JavaScript on first use. Here sample functions are called
// over a link of their own, and call back to servers that stand in for the edge.

import { env, serveHttp, warmUpRuntime } from "#runtime";
import { Agent } from "./agent.ts";
import type { CallLink } from "./calls.ts";
import type { Host } from "./exchange.ts";
import { PURGE_TOKEN } from "./fetch.ts";
import { loadModules } from "./load.ts";
import { rekey } from "./random.ts";
import { serveLinks } from "./server.ts";
import type { Reply } from "./types.ts";
import { ABOUT, CALL, type Call, type HeaderList, RETURN, toHeader } from "./wire.ts";

const SAMPLES = new URL(import.meta.url.replace(/warm_up(\.\w+)$/, "samples$1"));

interface Chain {
  names: string[];
  body: Call["body"];
}

const CHAINS: Chain[] = [
  { names: ["text"], body: "none" },
  { names: ["guard", "json"], body: "none" },
  { names: ["guard"], body: "none" },
  { names: ["transform"], body: "none" },
  { names: ["stream"], body: "none" },
  { names: ["redirect"], body: "none" },
  { names: ["rewrite"], body: "none" },
  { names: ["echo"], body: "inline" },
  { names: ["echo"], body: "pull" },
  { names: ["upload"], body: "none" },
];

let rounds = 0;

export async function warmUp(): Promise<void> {
  env.set(PURGE_TOKEN.name, PURGE_TOKEN.placeholder);
  // A new query makes it a new module, so that each round goes through the whole loader.
  const functions = await loadModules(`${SAMPLES}?${++rounds}`);
  const fs = process.getBuiltinModule("node:fs");
  const folder = fs.mkdtempSync("/tmp/warm-up-");
  const at = (name: string) => ({ transport: "unix", path: `${folder}/${name}.sock` }) as const;
  const host: Host = { functions, agent: new Agent(at("calls"), at("http")), print() {} };
  const listeners = [
    serveLinks(at("link"), host),
    serveLinks(at("calls"), host, origin),
    serveHttp(at("http"), origin),
  ];
  const visitor = new Agent(at("link"), at("http"));
  try {
    for (const chain of CHAINS) await visit(visitor.link(), chain);
  } finally {
    for (const listener of listeners) listener.close();
    await Promise.all([visitor.close(), host.agent.close(), ...listeners.map((it) => it.closed)]);
    fs.rmSync(folder, { recursive: true });
  }
  await warmUpRuntime();
  rekey();
}

function origin(): Promise<Reply> {
  const headers: HeaderList = [["content-type", "text/html"], ["etag", '"1"']];
  return Promise.resolve({ status: 200, headers, content: "<p>origin</p>" });
}

async function visit(link: CallLink, { names, body }: Chain): Promise<void> {
  const answer = await link.send({
    method: body === "none" ? "GET" : "POST",
    target: "/invoke",
    headers: headersFor(names, body),
    body: body === "inline" ? new TextEncoder().encode("{}") : undefined,
  })!;
  await new Response(answer.content).arrayBuffer();
}

function headersFor(names: string[], body: Call["body"]): HeaderList {
  const siteUrl = "https://warm-up.invalid";
  const call = toHeader({
    id: "0",
    url: `${siteUrl}/page?name=value`,
    ip: "::1",
    chain: names.map((name) => ({ name })),
    body,
    token: "0",
  });
  const about = toHeader({
    siteId: "0",
    siteName: "warm-up",
    siteUrl,
    accountId: "0",
    deployId: "0",
    deployContext: "production",
    published: true,
    region: "local",
  });
  return [[CALL, call], [ABOUT, about], [RETURN, "0"], ["cookie", "name=value"]];
}
