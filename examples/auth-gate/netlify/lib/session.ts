// A session is its expiry time and an HMAC of that, so the site stores nothing.

export const COOKIE = "session";
export const LIFETIME_SECONDS = 8 * 60 * 60;

const encode = (text: string) => new TextEncoder().encode(text);

// A missing variable throws, which fails the request and leaves the gate shut.
function required(name: string, leastLength: number): string {
  const value = Netlify.env.get(name) ?? "";
  if (value.length < leastLength) {
    throw new Error(`set ${name} to ${leastLength} characters or more`);
  }
  return value;
}

function key(): Promise<CryptoKey> {
  const secret = encode(required("SESSION_SECRET", 32));
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  return crypto.subtle.importKey("raw", secret, algorithm, false, ["sign", "verify"]);
}

const sign = async (text: string) => crypto.subtle.sign("HMAC", await key(), encode(text));

// Unlike `===`, this takes the same time however much of a guess is right.
const verify = async (text: string, signature: BufferSource) =>
  crypto.subtle.verify("HMAC", await key(), signature, encode(text));

export async function isPassword(guess: string): Promise<boolean> {
  return verify(`password:${guess}`, await sign(`password:${required("PASSWORD", 8)}`));
}

export async function newSession(): Promise<string> {
  const expires = Date.now() + LIFETIME_SECONDS * 1000;
  return `${expires}.${new Uint8Array(await sign(`session:${expires}`)).toHex()}`;
}

export async function isSession(cookie = ""): Promise<boolean> {
  const [, expires, signature] = /^(\d+)\.([0-9a-f]{64})$/.exec(cookie) ?? [];
  if (!signature || Number(expires) <= Date.now()) return false;
  return await verify(`session:${expires}`, Uint8Array.fromHex(signature));
}
