// Where an axis has its marks.

const MINUTE = 60_000;
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 7200, 14_400];

/** Round numbers from zero to at least `highest`. */
export function valueTicks(highest: number, whole: boolean): number[] {
  const rough = Math.max((highest || 4) / 4, whole ? 1 : 0);
  const magnitude = 10 ** Math.floor(Math.log10(rough));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= rough) ?? 10);
  const steps = Math.max(2, Math.ceil((highest || 4) / step));
  return Array.from({ length: steps + 1 }, (_, at) => at * step);
}

/** Up to `most` times that are round on the local clock. */
export function timeTicks(from: number, to: number, most: number): number[] {
  const minutes = TIME_STEPS.find((minutes) => (to - from) / (minutes * MINUTE) <= most);
  const step = (minutes ?? 43_200) * MINUTE;
  const offset = (at: number) => new Date(at).getTimezoneOffset() * MINUTE;
  const ticks = [];
  for (let local = Math.ceil((from - offset(from)) / step) * step;; local += step) {
    const at = local + offset(local + offset(local));
    if (at > to) return ticks;
    ticks.push(at);
  }
}
