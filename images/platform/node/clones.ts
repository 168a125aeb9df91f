// Node's secure random generators, and how each gets a new seed in a clone.
//
// | Generator                          | Behind                         | Cure                     |
// |------------------------------------|--------------------------------|--------------------------|
// | OpenSSL's primary one              | all of the others              | reseeded, by the addon   |
// | OpenSSL's two on each thread       | Web Crypto, `node:crypto`, TLS | they follow the primary  |
// | Node's batches of ready-made bytes | `randomUUID`, `randomInt`      | used up                  |

import { randomInt, randomUUID } from "node:crypto";
import { subscribe } from "node:diagnostics_channel";
import { syncBuiltinESMExports } from "node:module";
import { watchDraws } from "../common/draws.ts";
import type { Cloning } from "../common/types.ts";
import { addon } from "./internals.ts";

/** Taken before they are watched. */
const batched = [[randomUUID, 128], [randomInt.bind(undefined, 0, 2), 1024]] as const;

let mayBeCloned = false;
const running = { workers: 0, children: 0 };

/** Must run before any function loads. */
export function installCloneHooks(): void {
  process.on("worker", (worker) => count("workers", worker));
  subscribe("child_process", (news) => count("children", Reflect.get(news as object, "process")));
}

export function reseed(): void {
  if (!mayBeCloned) return;
  if (addon().reseed() !== 1) throw new Error("OpenSSL could not be reseeded");
  for (const [draw, batch] of batched) {
    for (let count = 0; count < batch; count++) draw();
  }
}

function count(kind: keyof typeof running, started: NodeJS.EventEmitter): void {
  running[kind]++;
  started.once("exit", () => running[kind]--);
}

export const cloning: Cloning = {
  version: () => `Node ${process.versions.node}`,
  tested: ["Node 24.16.0"],
  prepare() {
    mayBeCloned = true;
    // This makes Node create the V8 context that it keeps for itself, so it is not counted as a function's.
    new ReadableStream().getReader().releaseLock();
  },
  watchDraws: () =>
    watchDraws({
      fileApis: [],
      redirectImports() {
        syncBuiltinESMExports();
        return () => {};
      },
    }),
  isFetching: () => process.getActiveResourcesInfo().some((kind) => /TCP|Req/.test(kind)),
  hasUnreachableGenerator: () => false,
  hasWorker: () => running.workers > 0,
  hasChild: () => running.children > 0,
  foreignLibrary: () => undefined,
};
