// Makes the clones of one snapshot draw different random values.
//
// V8's `Math.random` cannot be given a new seed, so it is replaced. The secure generators are the
// runtime's, and its `clones.ts` lists them.

import { installCloneHooks, reseed } from "#runtime";

const fill = crypto.getRandomValues.bind(crypto);

const state = new Int32Array(4);
let stateIsFresh = false;

/** One step of the xoshiro128** generator. */
function step(): number {
  const scaled = Math.imul(state[1], 5);
  const result = Math.imul((scaled << 7) | (scaled >>> 25), 9);
  const shifted = state[1] << 9;
  state[2] ^= state[0];
  state[3] ^= state[1];
  state[1] ^= state[2];
  state[0] ^= state[3];
  state[2] ^= shifted;
  state[3] = (state[3] << 11) | (state[3] >>> 21);
  return result;
}

/** `Math.random`, with 53 random bits. */
export function random(): number {
  if (!stateIsFresh) {
    fill(state);
    stateIsFresh = true;
  }
  return ((step() >>> 5) * 2 ** 26 + (step() >>> 6)) / 2 ** 53;
}

/** Must run before any function loads, so that the references they keep are to these. */
export function installRandom(): void {
  Math.random = random;
  installCloneHooks();
}

/** Follows a restore, once the kernel has fresh entropy. What can wait for first use does. */
export function rekey(): void {
  reseed();
  stateIsFresh = false;
}
