// The program that runs in an instance: `main.mjs ADDRESSES... CONTROL FUNCTION_ENTRY`.
//
// It serves invocations from the agent, runs each one's chain of functions, and obeys init. It
// shares a realm with the functions, so it enforces nothing: limits and trust are kept outside.

import { connect, exit } from "#runtime";
import { Agent } from "./agent.ts";
import { Control } from "./control.ts";
import type { Host } from "./exchange.ts";
import { installGlobals } from "./globals.ts";
import { installConsole } from "./log.ts";
import { installRandom } from "./random.ts";
import { parseAddress, REFUSAL, serveLinks, serveOverHttp } from "./server.ts";
import { catchUncaught } from "./uncaught.ts";
import { warmUp } from "./warm_up.ts";
import { WARM_UP_PATH } from "./wire.ts";

export async function start(args: string[]): Promise<void> {
  if (args.length !== 6) {
    throw new Error("usage: main.mjs LINK HTTP CALLBACKS HTTP_CALLBACKS CONTROL FUNCTION_ENTRY");
  }
  const [link, http, callbacks, httpCallbacks] = args.slice(0, 4).map(parseAddress);
  const [controlPath, entry] = args.slice(4);

  const host: Host = { functions: new Map(), agent: new Agent(callbacks, httpCallbacks) };
  const links = serveLinks(link, host, async (target) => {
    if (target !== WARM_UP_PATH) return REFUSAL;
    await warmUp();
    host.agent.httpClient();
    return { status: 200, headers: [], content: "warm" };
  });
  const server = serveOverHttp(http, host);
  const socket = await connect({ transport: "unix", path: controlPath });

  installRandom();
  installGlobals();
  installConsole();
  // Last, so that a failure to start still ends the process.
  catchUncaught();

  // An instance that has lost a server or its init is of no use.
  Promise.race([links.closed, server.closed]).finally(() => exit(1));
  new Control(socket, host, entry).run().then(() => exit(0), () => exit(1));
}
