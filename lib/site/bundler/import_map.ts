// Import map resolution, as the HTML standard defines it.

import type { ImportMap } from "./messages.ts";

/** The URL that `specifier` stands for in the module at `referrer`. A bare name that is not mapped has none. */
export function resolveSpecifier(map: ImportMap, specifier: string, referrer: string): string | undefined {
  const url = (/^\.{0,2}\//.test(specifier) ? URL.parse(specifier, referrer) : URL.parse(specifier))?.href;
  const scopes = longestFirst(map.scopes, referrer).map(([, scope]) => scope);
  const wanted = url ?? specifier;
  for (const table of [...scopes, map.imports]) {
    const [match] = longestFirst(table, wanted);
    if (match) return match[1] + wanted.slice(match[0].length);
  }
  return url;
}

/** The entries whose key is `text`, or a prefix of it that ends in a slash. */
function longestFirst<T>(table: Record<string, T>, text: string): [string, T][] {
  return Object.entries(table)
    .filter(([key]) => key === text || key.endsWith("/") && text.startsWith(key))
    .sort(([a], [b]) => b.length - a.length);
}
