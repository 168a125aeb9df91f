// Reading the `Cookie` header and writing `Set-Cookie` lines. Nothing is encoded or decoded.

export interface Cookie {
  name: string;
  value: string;
  /** A number is milliseconds since the epoch. */
  expires?: Date | number;
  maxAge?: number;
  domain?: string;
  path?: string;
  secure?: boolean;
  httpOnly?: boolean;
  partitioned?: boolean;
  sameSite?: string;
  unparsed?: string[];
}

export type CookieKey = Pick<Cookie, "name" | "domain" | "path">;

const NAME = /^[!#$%&'*+.^_`|~\w-]+$/;
const NOT_IN_VALUE = /[^!-~]|[",;\\]/;
const NOT_IN_ATTRIBUTE = /[^ -~]|;/;
const NOT_PRINTABLE = /[^ -~]/;

/** The value of the last cookie of that name. */
export function readCookie(header: string | null, name: string): string | undefined {
  let found;
  for (const pair of header?.split(";") ?? []) {
    const equals = pair.indexOf("=");
    if (equals !== -1 && pair.slice(0, equals).trim() === name) found = pair.slice(equals + 1);
  }
  return found?.trim();
}

export function setCookieLine(cookie: Cookie): string {
  const { name, maxAge, expires, sameSite } = cookie;
  if (typeof name !== "string" || !NAME.test(name)) {
    throw new TypeError(`Invalid cookie name: ${JSON.stringify(name)}`);
  }
  const checked = (part: string, given: unknown, forbidden: RegExp) => {
    const text = String(given);
    const bad = forbidden.exec(text);
    if (bad === null) return text;
    throw new TypeError(`The ${part} of cookie "${name}" cannot hold ${JSON.stringify(bad[0])}`);
  };

  const hostOnly = name.startsWith("__Host");
  const domain = hostOnly ? undefined : cookie.domain;
  const path = hostOnly ? "/" : cookie.path;

  const parts = [`${name}=${checked("value", cookie.value ?? "", NOT_IN_VALUE)}`];
  if (cookie.secure || hostOnly || name.startsWith("__Secure")) parts.push("Secure");
  if (cookie.httpOnly) parts.push("HttpOnly");
  if (cookie.partitioned) parts.push("Partitioned");
  if (typeof maxAge === "number" && Number.isFinite(maxAge)) {
    if (maxAge < 0) throw new RangeError(`The maxAge of cookie "${name}" cannot be negative`);
    parts.push(`Max-Age=${Math.floor(maxAge)}`);
  }
  if (domain) parts.push(`Domain=${checked("domain", domain, NOT_IN_ATTRIBUTE)}`);
  if (sameSite) parts.push(`SameSite=${checked("sameSite", sameSite, NOT_IN_ATTRIBUTE)}`);
  if (path) parts.push(`Path=${checked("path", path, NOT_IN_ATTRIBUTE)}`);
  if (expires !== undefined && expires !== null) {
    const date = new Date(expires);
    if (Number.isNaN(date.getTime())) {
      throw new TypeError(`The expiry of cookie "${name}" is not a date`);
    }
    parts.push(`Expires=${date.toUTCString()}`);
  }
  for (const text of cookie.unparsed ?? []) parts.push(checked("attributes", text, NOT_PRINTABLE));
  return parts.join("; ");
}

export function deleteCookieLine({ name, domain, path = "/" }: CookieKey): string {
  return setCookieLine({ name, value: "", domain, path, expires: 0 });
}
