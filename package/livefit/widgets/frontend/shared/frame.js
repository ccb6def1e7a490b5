// A canvas with axes, which every chart and slice is drawn in.

import { logTicks, readable, roundTicks } from "./numbers.js";

export const GRID_COLOUR = "rgba(128, 128, 128, 0.2)";

/** Clear a canvas, match it to its size on the screen, and return what draws on it. */
export function surface(canvas, size = canvas, styled = canvas, ratio = devicePixelRatio) {
  const [width, height] = [size.clientWidth, size.clientHeight];
  const pixels = { width: Math.round(width * ratio), height: Math.round(height * ratio) };
  const pen = canvas.getContext("2d");
  if (canvas.width === pixels.width && canvas.height === pixels.height) pen.reset();
  else Object.assign(canvas, pixels);
  const { color, fontFamily } = getComputedStyle(styled);
  pen.scale(ratio, ratio);
  Object.assign(pen, { font: `11px ${fontFamily}`, fillStyle: color, lineJoin: "bevel" });
  return { pen, width, height, ink: color };
}

/** Map values to pixels. `inverse` maps back. */
export function scale(low, high, from, to, isLog = false) {
  const [forth, back] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const [start, length] = [forth(low), forth(high) - forth(low)];
  const place = (value) => from + ((forth(value) - start) / length) * (to - from);
  const inverse = (pixel) => back(start + ((pixel - from) / (to - from)) * length);
  return Object.assign(place, { inverse, low, high, from, to });
}

/** Return limits with some room around the values, and labelled ticks within them. */
export function valueAxis(least, most, count, isLog) {
  const [forth, back] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const isFlat = most - least <= 1e-6 * Math.max(Math.abs(least), Math.abs(most));
  const flatRoom = isLog ? 0.1 : Math.abs(most) / 10 || 1;
  const room = isFlat ? flatRoom : 0.05 * (forth(most) - forth(least));
  const [low, high] = [back(forth(least) - room), back(forth(most) + room)];
  let ticks = [];
  for (let more = 0; ticks.length < 2 && more < 6; more++) {
    ticks = (isLog ? logTicks : roundTicks)(low, high, count + more);
  }
  return { low, high, ticks: ticks.map((tick) => [tick, readable(tick, 8)]) };
}

export const widest = (pen, ticks) =>
  Math.max(0, ...ticks.map(([, label]) => pen.measureText(label).width));

/** Draw grid lines and labels. Ticks are pairs of a value and its label. */
export function drawAxes({ pen, width, ink }, x, y, xTicks, yTicks, hasGrid = true) {
  const [top, bottom] = [Math.min(y.from, y.to), Math.max(y.from, y.to)];
  const mark = (left, upper, across, down) => {
    pen.fillStyle = hasGrid ? GRID_COLOUR : ink;
    pen.fillRect(Math.floor(left), Math.floor(upper), across, down);
    pen.fillStyle = ink;
  };
  Object.assign(pen, { textAlign: "center", textBaseline: "top" });
  let free = 0;
  for (const [value, label] of xTicks) {
    mark(x(value), hasGrid ? top : bottom, 1, hasGrid ? bottom - top : 4);
    const half = pen.measureText(label).width / 2;
    const middle = Math.max(half, Math.min(x(value), width - half));
    if (middle - half < free) continue;
    pen.fillText(label, middle, bottom + 5);
    free = middle + half + 5;
  }
  Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
  for (const [value, label] of yTicks) {
    mark(hasGrid ? x.from : x.from - 4, y(value), hasGrid ? x.to - x.from : 4, 1);
    pen.fillText(label, x.from - 6, Math.max(6, y(value)));
  }
}

/** Stroke a line through pixel positions. One that is not finite leaves a gap. */
export function strokeLine(pen, count, xAt, yAt) {
  pen.beginPath();
  for (let n = 0, isDown = false; n < count; n++) {
    const y = yAt(n);
    if (Number.isFinite(y)) pen[isDown ? "lineTo" : "moveTo"](xAt(n), y);
    isDown = Number.isFinite(y);
  }
  pen.stroke();
}
