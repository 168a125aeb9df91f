// Makes the clones of one snapshot draw different random values.
//
// | Generator                         | Behind                                      | Cure          |
// |-----------------------------------|---------------------------------------------|---------------|
// | V8's, one per context             | `Math.random`                               | replaced      |
// | `rand`'s, on the main thread      | `getRandomValues`, `node:crypto`, WebSocket | run dry       |
// | `rand`'s, on each pool thread     | the same, when asynchronous                 | see `park.ts` |
// | Deno's batch of ready-made UUIDs  | `randomUUID`                                | used up       |
// | AWS-LC's                          | TLS, AES, HMAC and EC keys                  | init's job    |
//
// RSA, Ed25519 and X25519 in Web Crypto ask the kernel each time, and ECDSA needs no generator.
// A new worker is a new isolate on a new thread, so it seeds itself from the kernel.

const fill = crypto.getRandomValues.bind(crypto);

/** `rand` 0.8 reseeds from the kernel after making 64 KiB, and may have 256 bytes in hand. */
const BYTES_UNTIL_RESEED = 64 * 1024 + 256;

/** How many UUIDs Deno makes at a time. */
const UUID_BATCH = 128;

/** Small, so that running the generator dry dirties few pages. */
const scratch = new Uint8Array(4096);

const state = new Int32Array(4);
let stateIsFresh = false;
let batchIsFresh = true;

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

/** `Math.random`, with 53 random bits. V8's own cannot be given a new seed. */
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

  const batched = Crypto.prototype.randomUUID;
  Crypto.prototype.randomUUID = function randomUUID() {
    if (!batchIsFresh) {
      for (let count = 0; count < UUID_BATCH; count++) batched.call(crypto);
      batchIsFresh = true;
    }
    return batched.call(this);
  };
}

/** Follows a restore, once the kernel has fresh entropy. What can wait for first use does. */
export function rekey(): void {
  for (let drawn = 0; drawn <= BYTES_UNTIL_RESEED; drawn += scratch.length) fill(scratch);
  stateIsFresh = false;
  batchIsFresh = false;
}
