// Notices when a module draws from a secure random generator as it loads.
//
// Every clone of a snapshot would hold the same value, so such a service gets no snapshot. The deploy's
// loader imports this file too, to tell the owner. It must import nothing of the platform's.

type Callable = (this: unknown, ...args: unknown[]) => unknown;

const WEB_CRYPTO = ["getRandomValues", "randomUUID"];
const SUBTLE_CRYPTO = ["generateKey", "encapsulateBits", "encapsulateKey"];
/** These draw only for some algorithms, to make a salt or padding. */
const SUBTLE_PADDED = ["sign", "encrypt", "wrapKey"];
const PADDED_ALGORITHMS = /^(RSA-PSS|RSA-OAEP|ML-DSA)/i;
export const NODE_CRYPTO = [
  "randomBytes",
  "pseudoRandomBytes",
  "prng",
  "rng",
  "randomFill",
  "randomFillSync",
  "randomInt",
  "randomUUID",
  "getRandomValues",
  "generateKey",
  "generateKeySync",
  "generateKeyPair",
  "generateKeyPairSync",
  "generatePrime",
  "generatePrimeSync",
  "createDiffieHellman",
  "publicEncrypt",
];
const NODE_KEY_EXCHANGES = ["ECDH", "DiffieHellman", "DiffieHellmanGroup"] as const;
const FILE_OPENERS = ["open", "openSync", "createReadStream"];
const RANDOM_DEVICE = /\/dev\/u?random$/;

/** The first draw that was seen. */
export interface Draw {
  /** Such as `crypto.randomUUID()`. */
  source: string;
  stack: string;
}

export interface DrawWatch {
  readonly first: Draw | undefined;
  /** Later imports get the runtime's own modules again, which load faster. */
  endImports(): void;
}

export interface Hooks {
  /** Objects besides `node:fs` that have methods to open files. */
  fileApis: object[];
  /** Leads imports of `node:crypto` to the watched functions, until the result is called. */
  redirectImports(): () => void;
}

/** Must run before the modules are imported. */
export function watchDraws({ fileApis, redirectImports }: Hooks): DrawWatch {
  let first: Draw | undefined;

  function watch(owner: object, label: string, names: string[], draws = (_: unknown[]) => true) {
    for (const name of names) {
      const wrap = (original: Callable): Callable =>
        function (...args) {
          if (first === undefined && draws(args)) {
            first = { source: `${label}${name}()`, stack: new Error().stack ?? "" };
          }
          return Reflect.apply(original, this, args);
        };
      const original: Callable | undefined = Reflect.get(owner, name);
      if (typeof original !== "function") continue;
      const value = wrap(original);
      // `util.promisify` looks under a symbol for a second form of the function.
      for (const key of Object.getOwnPropertySymbols(original)) {
        const extra = Reflect.get(original, key);
        Reflect.set(value, key, typeof extra === "function" ? wrap(extra) : extra);
      }
      Reflect.defineProperty(owner, name, { value, writable: true });
    }
  }

  const nodeCrypto = process.getBuiltinModule("node:crypto");
  watch(Crypto.prototype, "crypto.", WEB_CRYPTO);
  watch(SubtleCrypto.prototype, "crypto.subtle.", SUBTLE_CRYPTO);
  watch(SubtleCrypto.prototype, "crypto.subtle.", SUBTLE_PADDED, (args) => args.some(isPadded));
  watch(nodeCrypto, "node:crypto's ", NODE_CRYPTO);
  for (const name of NODE_KEY_EXCHANGES) {
    watch(Reflect.get(nodeCrypto, name).prototype, `${name}'s `, ["generateKeys"]);
  }
  const fs = process.getBuiltinModule("node:fs");
  const opensDevice = ([path]: unknown[]) => typeof path === "string" && RANDOM_DEVICE.test(path);
  for (const owner of [...fileApis, fs, fs.promises]) {
    watch(owner, "/dev/urandom, through ", FILE_OPENERS, opensDevice);
  }

  return {
    get first() {
      return first;
    },
    endImports: redirectImports(),
  };
}

function isPadded(algorithm: unknown): boolean {
  const name = typeof algorithm === "object" && algorithm !== null
    ? Reflect.get(algorithm, "name")
    : algorithm;
  return typeof name === "string" && PADDED_ALGORITHMS.test(name);
}
