// A site's traffic, latency, errors and starts.

import { call, sitePath } from "../api.ts";
import { chart, type ChartSpec } from "../chart/chart.ts";
import { type Child, h } from "../dom.ts";
import { compact, count, duration, percent } from "../format.ts";
import { keepInAddress, type Visit } from "../route.ts";
import type { Stats, Traffic } from "../types.ts";
import { live } from "../ui/live.ts";
import { choice, figures } from "../ui/parts.ts";

/** Each has its length and its step, in minutes. */
const RANGES = [
  { key: "15m", name: "Last 15 minutes", length: 15, step: 1 },
  { key: "1h", name: "Last hour", length: 60, step: 1 },
  { key: "6h", name: "Last 6 hours", length: 360, step: 5 },
  { key: "24h", name: "Last 24 hours", length: 1440, step: 20 },
  { key: "7d", name: "Last 7 days", length: 10_080, step: 120 },
  { key: "30d", name: "Last 30 days", length: 43_200, step: 720 },
] as const;

const COUNTS = { shape: "bars", format: count, tick: compact } as const;

const CHARTS: ChartSpec[] = [
  {
    ...COUNTS,
    title: "Requests",
    about: "By status",
    nothing: "No requests in this time",
    series: [
      { name: "2xx", colour: "blue", value: ({ statuses }) => statuses["2xx"] },
      { name: "1xx, 3xx", colour: "teal", value: (at) => at.statuses["1xx"] + at.statuses["3xx"] },
      { name: "4xx", colour: "amber", value: ({ statuses }) => statuses["4xx"] },
      { name: "5xx", colour: "red", value: ({ statuses }) => statuses["5xx"] },
    ],
  },
  {
    shape: "lines",
    format: duration,
    tick: duration,
    title: "Latency",
    about: "To the headers, estimated",
    nothing: "No requests in this time",
    series: [
      { name: "p50", colour: "blue", value: ({ latency }) => latency?.p50_ms },
      { name: "p95", colour: "teal", value: ({ latency }) => latency?.p95_ms },
      { name: "p99", colour: "amber", value: ({ latency }) => latency?.p99_ms },
    ],
  },
  {
    ...COUNTS,
    title: "Errors",
    about: "By whose fault",
    nothing: "No errors in this time",
    series: [
      { name: "Site", colour: "red", value: (point) => point.site_errors },
      { name: "Platform", colour: "violet", value: (point) => point.platform_errors },
    ],
  },
  {
    ...COUNTS,
    title: "Starts",
    about: "By kind",
    nothing: "No starts in this time",
    series: [
      { name: "Warm", colour: "grey", value: ({ starts }) => starts.warm },
      { name: "Thawed", colour: "blue", value: ({ starts }) => starts.thawed },
      { name: "Restored", colour: "teal", value: ({ starts }) => starts.restored },
      { name: "Pooled", colour: "amber", value: ({ starts }) => starts.pooled },
      { name: "Booted", colour: "violet", value: ({ starts }) => starts.booted },
    ],
  },
];

export function overviewTab(site: string, { query, signal }: Visit): Child {
  const range = choice(RANGES.map(({ key, name }) => [key, name]), query.get("range") ?? "1h");
  range.ariaLabel = "Time range";
  const traffic = choice([["", "Production"], ["true", "Previews"]], query.get("previews") ?? "");
  traffic.ariaLabel = "Whose traffic";
  const filters = () => ({ range: range.value, previews: traffic.value });
  const charts = CHARTS.map((spec) => chart(spec, signal));
  const grid = h("div", { class: "charts", hidden: true }, charts.map(({ element }) => element));

  const totals = live(signal, 5000, async () => {
    const asked = filters();
    const { length, step } = RANGES.find(({ key }) => key === asked.range) ?? RANGES[1];
    const search = `since=${Date.now() - length * 60_000}&step=${step * 60_000}&previews=${
      Boolean(asked.previews)
    }`;
    const stats = await call<Stats>(sitePath(site, `/stats?${search}`), { signal });
    grid.hidden = false;
    if (asked.range === range.value && asked.previews === traffic.value) {
      charts.forEach(({ show }) => show(stats));
    }
    return summary(stats.total);
  });
  const bar = h("div", { class: "beside-tabs row" }, traffic, range);
  bar.addEventListener("change", () => {
    keepInAddress(filters());
    totals.refresh();
  });
  return [bar, totals.element, grid];
}

function summary(total: Traffic): Child {
  const { requests, latency, starts, cache_hits } = total;
  const share = (part: number, whole: number) => whole > 0 ? percent(part / whole) : "–";
  const errors = total.site_errors + total.platform_errors;
  const cold = starts.restored + starts.pooled + starts.booted;
  const invocations = cold + starts.warm + starts.thawed;
  return figures(
    ["Requests", count(requests), `${count(cache_hits)} from the cache`],
    [
      "Median latency",
      latency ? `≈ ${duration(latency.p50_ms)}` : "–",
      latency ? `≈ ${duration(latency.p99_ms)} at p99, estimated` : "no requests",
    ],
    ["Error rate", share(errors, requests), `${count(errors)} failed`],
    ["Cold starts", share(cold, invocations), `${count(cold)} of ${count(invocations)} calls`],
  );
}
