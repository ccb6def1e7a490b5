// The coordinates along a survey's axes. A position counts samples from 0.

import { clamp, roundTicks } from "./numbers.js";

const exact = (number) => String(Number(number.toPrecision(10)));

export const coordinate = (axis, position) =>
  axis.all ? axis.all[position] : axis.first + axis.spacing * position;

export const coordinateText = (axis, position) => exact(coordinate(axis, position));

/** Name a position, as in "Inline 112", "Time 4.5 ms" or "Trace index 7". */
export function placeName(axis, position) {
  const number = coordinateText(axis, position);
  if (axis.unit === "index") return `${axis.name} index ${number}`;
  return `${axis.name} ${number} ${axis.unit.split(" ")[0]}`.trim();
}

export function nearestPosition(axis, number) {
  if (!axis.all) return clamp(Math.round((number - axis.first) / axis.spacing), 0, axis.size - 1);
  const distance = (position) => Math.abs(axis.all[position] - number);
  return axis.all.reduce((best, _, n) => (distance(n) < distance(best) ? n : best), 0);
}

/** Return ticks between two positions, as pairs of a position and its coordinate. */
export function coordinateTicks(axis, first, last, count) {
  if (axis.all || first === last) {
    return roundTicks(first, last, count, 1).map((n) => [n, coordinateText(axis, n)]);
  }
  const ends = [first, last].map((position) => coordinate(axis, position));
  const isWhole = Number.isInteger(axis.first) && Number.isInteger(axis.spacing);
  const ticks = roundTicks(Math.min(...ends), Math.max(...ends), count, isWhole ? 1 : 0);
  const placed = ticks.map((tick) => [(tick - axis.first) / axis.spacing, exact(tick)]);
  return placed.sort((a, b) => a[0] - b[0]);
}
