// Deno's secure random generators, and how each gets a new seed in a clone.
//
// | Generator                         | Behind                                      | Cure         |
// |-----------------------------------|---------------------------------------------|--------------|
// | `rand`'s, on the main thread      | `getRandomValues`, `node:crypto`, WebSocket | run dry      |
// | `rand`'s, on each pool thread     | the same, when asynchronous                 | let them end |
// | Deno's batch of ready-made UUIDs  | `randomUUID`                                | used up      |
// | AWS-LC's                          | TLS, AES, HMAC and EC keys                  | init's job   |
//
// RSA, Ed25519 and X25519 in Web Crypto ask the kernel each time, and ECDSA needs no generator.
// A new worker is a new isolate on a new thread, so it seeds itself from the kernel.

import { watchDraws } from "../common/draws.ts";
import { hasThread } from "../common/proc.ts";
import type { Cloning } from "../common/types.ts";
import { DRAW_HOOKS } from "./draw_hooks.ts";
import { installFormBoundaries } from "./form_boundary.ts";
import { core } from "./internals.ts";

const fill = crypto.getRandomValues.bind(crypto);

/** `rand` 0.8 reseeds from the kernel after making 64 KiB, and may have 256 bytes in hand. */
const BYTES_UNTIL_RESEED = 64 * 1024 + 256;

/** How many UUIDs Deno makes at a time. */
const UUID_BATCH = 128;

/** Small, so that running the generator dry dirties few pages. */
const scratch = new Uint8Array(4096);

let batchIsFresh = true;

/** Must run before any function loads, so that the references they keep are to these. */
export function installCloneHooks(): void {
  const batched = Crypto.prototype.randomUUID;
  Crypto.prototype.randomUUID = function randomUUID() {
    if (!batchIsFresh) {
      for (let count = 0; count < UUID_BATCH; count++) batched.call(crypto);
      batchIsFresh = true;
    }
    return batched.call(this);
  };
}

export function reseed(): void {
  for (let drawn = 0; drawn <= BYTES_UNTIL_RESEED; drawn += scratch.length) fill(scratch);
  batchIsFresh = false;
}

function hasResource(name: RegExp): boolean {
  return Object.values(core.resources()).some((kind) => name.test(kind));
}

export const cloning: Cloning = {
  version: () => `Deno ${Deno.version.deno}`,
  tested: ["Deno 2.9.6"],
  prepare: installFormBoundaries,
  watchDraws: () => watchDraws(DRAW_HOOKS),
  isFetching: () => hasResource(/^fetch/),
  // Each thread of the blocking pool may hold one, and ends after ten idle seconds.
  hasUnreachableGenerator: () => hasThread(/\(tokio-/),
  hasWorker: () => hasThread(/\(worker-/),
  hasChild: () => hasResource(/^child$/),
  foreignLibrary: () => hasResource(/^dynamicLibrary$/) ? "through Deno.dlopen" : undefined,
};
