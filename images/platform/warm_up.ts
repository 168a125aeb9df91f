// Runs the platform's code paths before any tenant or visitor waits for them.
//
// Deno loads and compiles most of its own JavaScript on first use. Here a second server, with sample
// functions, is called over a socket of its own, where it also stands in for the edge.

import { nativeFetch, SOCKET_ORIGIN } from "./edge.ts";
import type { Host } from "./exchange.ts";
import { PURGE_TOKEN } from "./fetch.ts";
import { loadModules } from "./load.ts";
import { rekey } from "./random.ts";
import { type Address, clientFor, serve } from "./server.ts";
import { CALL, type Call, RETURN, toHeader } from "./wire.ts";

const SAMPLES = new URL(import.meta.url.replace(/warm_up(\.\w+)$/, "samples$1"));

const CHAINS: { names: string[]; body: Call["body"] }[] = [
  { names: ["text"], body: "none" },
  { names: ["guard", "json"], body: "none" },
  { names: ["guard"], body: "none" },
  { names: ["transform"], body: "none" },
  { names: ["stream"], body: "none" },
  { names: ["redirect"], body: "none" },
  { names: ["rewrite"], body: "none" },
  { names: ["echo"], body: "inline" },
  { names: ["echo"], body: "pull" },
];

let rounds = 0;

export async function warmUp(): Promise<void> {
  Deno.env.set(PURGE_TOKEN.name, PURGE_TOKEN.placeholder);
  // A new query makes it a new module, so that each round goes through the whole loader.
  const functions = await loadModules(`${SAMPLES}?${++rounds}`);
  const folder = Deno.makeTempDirSync();
  const address: Address = { transport: "unix", path: `${folder}/warm-up.sock` };
  const host: Host = { functions, agent: clientFor(address), print() {} };
  const server = serve(address, host, async (callback) => {
    await callback.arrayBuffer();
    return new Response("<p>origin</p>", { headers: { "content-type": "text/html", etag: '"1"' } });
  });
  try {
    for (const { names, body } of CHAINS) await visit(host.agent, names, body);
  } finally {
    host.agent.close();
    await server.shutdown();
    Deno.removeSync(folder, { recursive: true });
  }
  // AWS-LC spends tens of milliseconds gathering entropy, which the first TLS client would wait for.
  await crypto.subtle.generateKey({ name: "AES-GCM", length: 128 }, false, ["encrypt"]);
  rekey();
}

async function visit(client: Deno.HttpClient, names: string[], body: Call["body"]): Promise<void> {
  const call: Call = {
    id: "0",
    url: "https://warm-up.invalid/page?name=value",
    ip: "::1",
    chain: names.map((name) => ({ name })),
    body,
    token: "0",
    about: {
      siteId: "0",
      siteName: "warm-up",
      siteUrl: "https://warm-up.invalid",
      accountId: "0",
      deployId: "0",
      deployContext: "production",
      published: true,
      region: "local",
    },
  };
  const response = await nativeFetch(SOCKET_ORIGIN, {
    method: body === "none" ? "GET" : "POST",
    headers: { [CALL]: toHeader(call), [RETURN]: "0", cookie: "name=value" },
    body: body === "inline" ? "{}" : null,
    redirect: "manual",
    client,
  });
  await response.arrayBuffer();
}
