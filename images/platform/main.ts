// The program that Deno runs in an instance: `main.js LISTEN AGENT CONTROL FUNCTION_ENTRY`.
//
// It serves invocations from the agent, runs each one's chain of functions, and obeys init. It
// shares a realm with the functions, so it enforces nothing: limits and trust are kept outside.

import { Control } from "./control.ts";
import type { Host } from "./exchange.ts";
import { installGlobals } from "./globals.ts";
import { installConsole } from "./log.ts";
import { installRandom } from "./random.ts";
import { clientFor, parseAddress, serve } from "./server.ts";
import { catchUncaught } from "./uncaught.ts";
import { warmUp } from "./warm_up.ts";
import { WARM_UP_PATH } from "./wire.ts";

if (Deno.args.length !== 4) throw new Error("usage: main.js LISTEN AGENT CONTROL FUNCTION_ENTRY");
const [listen, agent, controlPath, entry] = Deno.args;
const { exit } = Deno;

const host: Host = { functions: new Map(), agent: clientFor(parseAddress(agent)) };
const server = serve(parseAddress(listen), host, async (request) => {
  if (!request.url.endsWith(WARM_UP_PATH)) return new Response(null, { status: 400 });
  await warmUp();
  return new Response("warm");
});
const socket = await Deno.connect({ transport: "unix", path: controlPath });

installRandom();
installGlobals();
installConsole();
// Last, so that a failure to start still ends the process.
catchUncaught();

// An instance that has lost its server or its init is of no use.
server.finished.finally(() => exit(1));
new Control(socket, host, entry).run().then(() => exit(0), () => exit(1));
