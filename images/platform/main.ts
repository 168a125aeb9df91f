// The program that Deno runs in an instance: `main.js LINK HTTP AGENT CONTROL FUNCTION_ENTRY`.
//
// It serves invocations from the agent, runs each one's chain of functions, and obeys init. It
// shares a realm with the functions, so it enforces nothing: limits and trust are kept outside.

import { Control } from "./control.ts";
import type { Host } from "./exchange.ts";
import { installGlobals } from "./globals.ts";
import { installConsole } from "./log.ts";
import { installRandom } from "./random.ts";
import { clientFor, listen, parseAddress, refuse, serveHttp, serveLinks } from "./server.ts";
import { catchUncaught } from "./uncaught.ts";
import { warmUp } from "./warm_up.ts";
import { WARM_UP_PATH } from "./wire.ts";

if (Deno.args.length !== 5) {
  throw new Error("usage: main.js LINK HTTP AGENT CONTROL FUNCTION_ENTRY");
}
const [link, http, agent] = Deno.args.slice(0, 3).map(parseAddress);
const [controlPath, entry] = Deno.args.slice(3);
const { exit } = Deno;

let client: Deno.HttpClient | undefined;
const host: Host = {
  functions: new Map(),
  // Making a client is a tenth of a boot, and many functions never call back.
  get agent() {
    return client ??= clientFor(agent);
  },
};
const links = serveLinks(listen(link), host, async (target) => {
  if (target !== WARM_UP_PATH) return refuse();
  await warmUp();
  void host.agent;
  return new Response("warm");
});
const server = serveHttp(http, host);
const socket = await Deno.connect({ transport: "unix", path: controlPath });

installRandom();
installGlobals();
installConsole();
// Last, so that a failure to start still ends the process.
catchUncaught();

// An instance that has lost a server or its init is of no use.
Promise.race([links, server.finished]).finally(() => exit(1));
new Control(socket, host, entry).run().then(() => exit(0), () => exit(1));
