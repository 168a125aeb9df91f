// A plot with a legend that reads out any point, and a table that says the same in words.

import { h, setChildren, update } from "../dom.ts";
import { day, minute } from "../format.ts";
import type { Stats, Traffic } from "../types.ts";
import { table } from "../ui/parts.ts";
import { type Plot, plot, pointAt, type Series } from "./plot.ts";

export interface ChartSpec extends Pick<Plot, "shape" | "series" | "tick" | "nothing"> {
  title: string;
  /** Such as "by status". */
  about: string;
  format: (value: number) => string;
}

export interface Chart {
  element: HTMLElement;
  show: (stats: Stats) => void;
}

export function chart(spec: ChartSpec, signal: AbortSignal): Chart {
  let stats: Stats | undefined;
  let cursor: number | undefined;
  const hidden = new Set<Series>();

  const caption = h("p", { class: "muted" });
  const area = h("div", { class: "plot", tabindex: 0, role: "img" });
  const legend = h("div", { class: "legend" });
  const spoken = h("p", { class: "unseen", role: "status" });
  const rows = h("div", { tabindex: 0, role: "region", "aria-label": `${spec.title}, as a table` });
  const details = h("details", {}, h("summary", {}, "Show as a table"), rows);

  const text = (series: Series, point: Traffic) => {
    const value = series.value(point);
    return value === undefined ? "–" : spec.format(value);
  };
  const inWords = (point: Traffic) =>
    spec.series.map((series) => `${series.name} ${text(series, point)}`).join(", ");

  function key(series: Series, point: Traffic): HTMLElement {
    const element = h(
      "button",
      { class: "quiet", "aria-pressed": String(!hidden.has(series)), title: "Show or hide" },
      h("i", { class: series.colour }),
      series.name,
      h("strong", {}, text(series, point)),
    );
    element.addEventListener("click", () => {
      if (!hidden.delete(series)) hidden.add(series);
      element.ariaPressed = String(!hidden.has(series));
      draw();
    });
    return element;
  }

  function draw(): void {
    if (!stats || !area.isConnected) return;
    const read = stats.points[cursor ?? -1];
    const series = spec.series.filter((series) => !hidden.has(series));
    setChildren(area, plot({ ...spec, series, stats, cursor, width: area.clientWidth }));
    area.ariaLabel = `${spec.title}: ${inWords(stats.total)}. The arrow keys read each point.`;
    caption.textContent = read ? time(read) : `${spec.about}, each ${span(stats.step_ms)}`;
    const shown = read ?? stats.total;
    update(legend, spec.series.map((series) => key(series, shown)));
    if (!details.open) return;
    const columns = spec.series.map((series) => ({
      name: series.name,
      cell: (point: Traffic) => text(series, point),
      kind: "number" as const,
    }));
    update(rows, table(stats.points.toReversed(), { name: "From", cell: time }, ...columns));
  }

  function point(at: number | undefined): void {
    if (at === cursor) return;
    cursor = at;
    draw();
  }

  area.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    point(pointAt(clientX - left, width, stats?.points.length ?? 0));
  });
  area.addEventListener("pointerleave", () => point(undefined));
  area.addEventListener("blur", () => point(undefined));
  area.addEventListener("keydown", (event) => {
    const last = (stats?.points.length ?? 0) - 1;
    const now = cursor ?? last + 1;
    const to = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: last }[event.key];
    if (to === undefined || event.altKey) return;
    event.preventDefault();
    point(Math.max(0, Math.min(last, to)));
    const read = stats?.points[cursor ?? -1];
    if (read) spoken.textContent = `${time(read)}: ${inWords(read)}`;
  });
  details.addEventListener("toggle", draw);
  const sizes = new ResizeObserver(draw);
  sizes.observe(area);
  signal.addEventListener("abort", () => sizes.disconnect());

  const head = h("header", { class: "spread" }, h("h2", {}, spec.title), caption);
  return {
    element: h("section", { class: "card padded chart" }, head, area, legend, spoken, details),
    show(fresh) {
      stats = fresh;
      draw();
    },
  };
}

function time({ at }: Traffic): string {
  return `${day(at)}, ${minute(at)}`;
}

function span(millis: number): string {
  const [amount, unit] = millis % 3_600_000
    ? [millis / 60_000, "minute"]
    : [millis / 3_600_000, "hour"];
  return amount === 1 ? unit : `${amount} ${unit}s`;
}
