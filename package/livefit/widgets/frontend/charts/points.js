// From a line's bins to the points that are drawn: placed along the chosen axis, and smoothed.

import { brief, clock, firstFrom, grouped, roundTicks, timeTicks } from "../shared/numbers.js";

const TIME_SERIES = " time";

export const AXES = {
  step: {
    least: 2,
    ticks: (low, high, count) => roundTicks(low, high, count, 1),
    label: brief,
    name: (step) => `step ${grouped(Math.round(step))}`,
  },
  epoch: {
    least: 1e-4,
    ticks: roundTicks,
    label: grouped,
    name: (epochs) => `${grouped(Number(epochs.toFixed(2)))} epochs`,
  },
  time: {
    least: 0.05,
    ticks: timeTicks,
    label: (seconds) => clock(seconds, 3),
    name: (seconds) => `after ${clock(seconds, 1).replace(/^0$/, "0s")}`,
  },
};

/** Return a line's bins, with the finer ones where the kernel has sent some. */
function binsOf(part, run, metric) {
  const coarse = part.overview.get(`${run} ${metric}`)?.bins ?? [];
  const fine = part.detail.get(`${run} ${metric}`)?.bins;
  if (!fine?.length || !coarse.length || fine[0].step > coarse.at(-1).step) return coarse;
  const begins = 2 * fine[0].step - (fine[1] ?? fine[0]).step; // a bin stands at its last step
  const before = coarse.filter((bin) => bin.step <= begins && bin.step < fine[0].step);
  const merged = [...before, ...fine, ...coarse.filter((bin) => bin.step > fine.at(-1).step)];
  return merged.length > coarse.length ? merged : coarse;
}

function interpolate(knots, value, from, to) {
  const after = firstFrom(knots, value, (knot) => knot[from]);
  const next = Math.max(1, Math.min(after, knots.length - 1));
  const [left, right] = [knots[next - 1], knots[next] ?? knots[0]];
  const share = (value - left[from]) / (right[from] - left[from]);
  return left[to] + (Number.isFinite(share) ? share : 0) * (right[to] - left[to]);
}

/** Return functions from a run's steps to the axis and back, or null if they are not known. */
export function placing(part, run, axis) {
  if (axis === "step") return { place: Number, stepAt: Number };
  let knots = part.state[`epochs ${run}`] ?? [];
  if (axis === "time") {
    let latest = 0; // the clocks of two machines may disagree
    knots = binsOf(part, run, TIME_SERIES).map((bin) => {
      latest = Math.max(latest, bin.high);
      return [bin.step, latest];
    });
    const [first] = binsOf(part, run, TIME_SERIES);
    if (first?.finite > 1) knots.unshift([Math.max(0, first.step - first.finite + 1), 0]);
  }
  if (knots.length < (axis === "time" ? 1 : 2)) return null;
  return {
    place: (step) => Math.max(0, interpolate(knots, step, 0, 1)),
    stepAt: (place) => interpolate(knots, place, 1, 0),
  };
}

/** Smoothing looks only backwards, so that a blow-up never shows before its step. */
export function pointsOf(part, run, metric, place, weight) {
  let [total, mass] = [0, 0];
  return binsOf(part, run, metric).map((bin) => {
    if (!bin.finite) return { bin, x: place(bin.step), y: Number.NaN };
    const kept = weight ** bin.finite;
    total = total * kept + bin.mean * (1 - kept);
    mass = mass * kept + 1 - kept;
    return { bin, x: place(bin.step), y: total / mass };
  });
}

/** Return the points within a range, and one more on each side. */
export function pointsWithin(points, low, high) {
  const first = firstFrom(points, low, (point) => point.x);
  return points.slice(Math.max(0, first - 1), firstFrom(points, high, (point) => point.x) + 1);
}

/** Return the point nearest to `x`, unless the line ends more than `reach` away from there. */
export function nearestPoint(points, x, reach) {
  const next = firstFrom(points, x, (point) => point.x);
  const [left, right] = [points[next - 1], points[next]];
  if (left && right) return x - left.x <= right.x - x ? left : right;
  const end = left ?? right;
  return end && Math.abs(end.x - x) <= reach ? end : null;
}
