// Numbers and times, as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const relative = new Intl.RelativeTimeFormat("en");
const SPANS = [["day", 86_400_000], ["hour", 3_600_000], ["minute", 60_000]] as const;

export function count(value: number): string {
  return value < 100_000 ? whole.format(value) : short.format(value);
}

export function compact(value: number): string {
  return short.format(value);
}

export function plural(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function percent(part: number): string {
  if (part > 0 && part < 0.0001) return "<0.01%";
  return `${Number((part * 100).toFixed(part < 0.01 ? 2 : 1))}%`;
}

export function duration(millis: number): string {
  const [value, unit] = millis < 1000 ? [millis, "ms"] : [millis / 1000, "s"];
  return `${Number(value.toPrecision(value < 10 ? 2 : 3))} ${unit}`;
}

/** Like "40 seconds" or "3 hours". */
export function lasting(millis: number): string {
  const [unit, length] = SPANS.find(([, length]) => millis >= length) ?? ["second", 1000];
  return plural(Math.max(1, Math.floor(millis / length)), unit);
}

export function ago(at: number): string {
  const past = Date.now() - at;
  const span = SPANS.find(([, length]) => past >= length);
  return span ? relative.format(-Math.floor(past / span[1]), span[0]) : "just now";
}

const dates = (options: Intl.DateTimeFormatOptions) =>
  new Intl.DateTimeFormat("en", { hourCycle: "h23", ...options }).format;

export const day = dates({ month: "short", day: "numeric" });
export const minute = dates({ timeStyle: "short" });
export const second = dates({ timeStyle: "medium" });
export const moment = dates({ dateStyle: "medium", timeStyle: "long" });

export function capital(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** The API's messages are clauses. */
export function sentence(error: unknown): string {
  const text = capital(error instanceof Error ? error.message : String(error));
  return /[.\n]/.test(text.slice(-1)) || text.includes("\n") ? text : `${text}.`;
}
