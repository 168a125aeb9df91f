// Draws stacked bars or lines, with their axes, at the size that they will have on screen.

import { type Child, svg } from "../dom.ts";
import { day, minute } from "../format.ts";
import type { Stats, Traffic } from "../types.ts";
import { timeTicks, valueTicks } from "./scale.ts";

export interface Series {
  name: string;
  /** A class that sets `color`. */
  colour: string;
  value: (point: Traffic) => number | undefined;
}

export interface Plot {
  shape: "bars" | "lines";
  series: Series[];
  tick: (value: number) => string;
  stats: Stats;
  width: number;
  /** The point that is being read. */
  cursor: number | undefined;
  /** Written across a plot that has nothing in it. */
  nothing: string;
}

const [HEIGHT, TOP, RIGHT, BOTTOM, LEFT] = [190, 10, 8, 24, 52];
const PIXELS_PER_TIME_TICK = 70;

/** The point that is `x` pixels from the plot's left side. */
export function pointAt(x: number, width: number, points: number): number {
  const at = Math.floor((x - LEFT) / (width - LEFT - RIGHT) * points);
  return Math.min(points - 1, Math.max(0, at));
}

export function plot({ shape, series, tick, stats, width, cursor, nothing }: Plot): SVGElement {
  const { points, step_ms } = stats;
  const values = (point: Traffic) => series.map(({ value }) => value(point) ?? 0);
  const peak = (point: Traffic) =>
    shape === "bars" ? values(point).reduce((a, b) => a + b, 0) : Math.max(0, ...values(point));
  const highest = Math.max(0, ...points.map(peak));
  const ticks = valueTicks(highest, shape === "bars");

  const [inner, floor] = [width - LEFT - RIGHT, HEIGHT - BOTTOM];
  const slot = inner / Math.max(1, points.length);
  const x = (at: number) => LEFT + at * slot;
  const y = (value: number) => floor - value / (ticks.at(-1) ?? 1) * (floor - TOP);

  const valueAxis = (highest > 0 ? ticks : [0]).map((value) => {
    const level = Math.round(y(value)) + 0.5;
    return [
      svg("line", {
        class: value ? "grid" : "axis",
        x1: LEFT,
        x2: LEFT + inner,
        y1: level,
        y2: level,
      }),
      svg("text", { x: LEFT - 8, y: level + 4, "text-anchor": "end" }, tick(value)),
    ];
  });

  const from = points[0]?.at ?? 0;
  const times = timeTicks(from, from + points.length * step_ms, inner / PIXELS_PER_TIME_TICK);
  const timeAxis = times.map((time) => {
    const across = x((time - from) / step_ms);
    const label = minute(time) === "00:00" ? day(time) : minute(time);
    if (across > width - 20) return null;
    return [
      svg("line", { class: "axis", x1: across, x2: across, y1: floor, y2: floor + 4 }),
      svg("text", { x: across, y: HEIGHT - 5, "text-anchor": "middle" }, label),
    ];
  });

  const bars = (): Child => {
    const gap = slot > 5 ? slot / 4 : 0.5;
    const stacked = points.map(() => floor);
    return series.map(({ colour, value }) => {
      const boxes = points.map((point, at) => {
        const [amount, base] = [value(point) ?? 0, stacked[at] ?? floor];
        if (amount === 0) return "";
        // One error among thousands must still show.
        const height = Math.max(1.5, floor - y(amount));
        stacked[at] = base - height;
        return `M${x(at) + gap / 2} ${base}v${-height}h${slot - gap}v${height}z`;
      });
      return svg("path", { class: `bars ${colour}`, d: boxes.join("") });
    });
  };

  const lines = (): Child =>
    series.toReversed().map(({ colour, value }) => {
      const heights = points.map(value);
      const pieces = heights.map((height, at) => {
        if (height === undefined) return "";
        const place = `${x(at + 0.5)} ${y(height)}`;
        if (heights[at - 1] !== undefined) return `L${place}`;
        // A point with no neighbour is a dot.
        return `M${place}${heights[at + 1] === undefined ? "m-1 0a1 1 0 1 0 0-.01" : ""}`;
      });
      return svg("path", { class: `line ${colour}`, d: pieces.join("") });
    });

  const middle = {
    class: "nothing",
    x: LEFT + inner / 2,
    y: floor / 2,
    "text-anchor": "middle",
  };
  return svg(
    "svg",
    { width, height: HEIGHT, "aria-hidden": "true" },
    cursor !== undefined &&
      svg("rect", { class: "cursor", x: x(cursor), y: TOP, width: slot, height: floor - TOP }),
    valueAxis,
    timeAxis,
    shape === "bars" ? bars() : lines(),
    highest === 0 && svg("text", middle, nothing),
  );
}
