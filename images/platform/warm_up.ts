// Runs the platform's code paths before any tenant or visitor waits for them.
//
// Deno loads and compiles most of its own JavaScript on first use. Here sample functions are called
// over a link of their own, and call back to a server that stands in for the edge.

import type { Host } from "./exchange.ts";
import { PURGE_TOKEN } from "./fetch.ts";
import { ABORT, END, Inbox, Outbox, PREFACE } from "./frames.ts";
import { ridOf, writeAll } from "./internals.ts";
import { loadModules } from "./load.ts";
import { rekey } from "./random.ts";
import { clientFor, listen, serveLinks } from "./server.ts";
import { ABOUT, CALL, type Call, type HeaderList, RETURN, toHeader } from "./wire.ts";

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
  const link = { transport: "unix", path: `${folder}/link.sock` } as const;
  const path = `${folder}/edge.sock`;
  const host: Host = { functions, agent: clientFor({ transport: "unix", path }), print() {} };
  const edge = Deno.serve({ path, onListen() {} }, async (callback) => {
    await callback.arrayBuffer();
    return new Response("<p>origin</p>", { headers: { "content-type": "text/html", etag: '"1"' } });
  });
  const listener = listen(link);
  const served = serveLinks(listener, host);
  try {
    const socket = await Deno.connect(link);
    await visitAll(socket).finally(() => socket.close());
  } finally {
    listener.close();
    host.agent.close();
    await Promise.all([served, edge.shutdown()]);
    Deno.removeSync(folder, { recursive: true });
  }
  // AWS-LC spends tens of milliseconds gathering entropy, which the first TLS client would wait for.
  await crypto.subtle.generateKey({ name: "AES-GCM", length: 128 }, false, ["encrypt"]);
  rekey();
}

async function visitAll(socket: Deno.Conn): Promise<void> {
  const inbox = new Inbox();
  const outbox = new Outbox();
  outbox.putText(PREFACE);
  for (const [index, { names, body }] of CHAINS.entries()) {
    outbox.putRequest(index, {
      method: body === "none" ? "GET" : "POST",
      target: "/invoke",
      headers: headersFor(names, body),
      body: body === "inline" ? new TextEncoder().encode("{}") : undefined,
    });
    await writeAll(ridOf(socket), outbox.take());
    do {
      while (!inbox.take()) {
        const count = await socket.read(inbox.room());
        if (count === null) throw new Error("The warm-up's link closed");
        inbox.add(count);
      }
      if (inbox.kind === ABORT) throw new Error(`The warm-up's response from ${names} broke off`);
    } while (inbox.kind !== END);
  }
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
