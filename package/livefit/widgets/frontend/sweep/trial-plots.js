// A sweep's plots. Each painter returns the places of its trials, for the pointer to find them.

import { drawAxes, scale, strokeLine, valueAxis, widest } from "../shared/frame.js";
import { clamp, grouped, logTicks, readable, roundTicks } from "../shared/numbers.js";

export const BEST_COLOUR = "#f97316";
export const LIVE_COLOUR = "#3b82f6";
const MOST_CHOICES_NAMED = 12;

/** From green for the best rank, which is 0, to grey for the worst, which is 1. */
export function rankColour(rank) {
  const mix = (good, poor) => Math.round(good + (poor - good) * Math.min(1, rank * 1.6));
  return `rgb(${mix(16, 148)}, ${mix(170, 152)}, ${mix(110, 160)})`;
}

/** A few trials that blow up would flatten all others, so the worse end is cut. */
function scoreAxis(values, mode, ticks) {
  const sorted = Float64Array.from(values).sort();
  if (!sorted.length) return { ...valueAxis(0, 1, ticks, false), isLog: false };
  const at = (share) => sorted[Math.round(share * (sorted.length - 1))];
  const isLog = mode === "min" && at(0) > 0 && at(0.9) > 5 * at(0);
  const reach = (isLog ? 10 * at(0.9) : 2 * (at(0.9) - at(0.1))) || Infinity;
  const least = mode === "max" ? Math.max(at(0), at(0.1) - reach) : at(0);
  const most = mode === "max" ? at(1) : Math.min(at(1), at(0.9) + reach);
  return { ...valueAxis(least, most, ticks, isLog), isLog };
}

/** Draw the axes. What lies beyond the scores' range is put on its edge. */
function scoreFrame(canvas, values, mode, first, last) {
  const axis = scoreAxis(values, mode, canvas.height / 44);
  const left = Math.max(34, widest(canvas.pen, axis.ticks) + 10);
  const room = Math.max(1, last - first) / 50;
  const x = scale(first - room, Math.max(first + 1, last) + room, left, canvas.width - 6);
  const y = scale(axis.low, axis.high, canvas.height - 19, 5, axis.isLog);
  const ticks = roundTicks(x.low, x.high, (x.to - left) / 50, 1);
  drawAxes(
    canvas,
    x,
    y,
    ticks.map((tick) => [tick, grouped(tick)]),
    axis.ticks,
  );
  return { x, y: (value) => (value === null ? Number.NaN : y(clamp(value, y.low, y.high))) };
}

function dress(pen, trial, crowd) {
  const usual = trial.isMarked ? 1 : clamp(12 / Math.sqrt(crowd), 0.35, 0.85);
  pen.globalAlpha = trial.isFiltered ? 0.06 : usual;
  pen.lineWidth = trial.isMarked ? 2.2 : 1.2;
  pen.strokeStyle = pen.fillStyle = trial.colour;
}

export function traceTrial(pen, points, isHollow = false) {
  strokeLine(
    pen,
    points.length,
    (n) => points[n][0],
    (n) => points[n][1],
  );
  const end = points.findLast(([, y]) => Number.isFinite(y));
  if (!end) return;
  pen.beginPath();
  pen.arc(...end, points.length > 1 ? 2 : 3, 0, 7);
  pen[isHollow ? "stroke" : "fill"]();
}

function paintTrials(pen, trials, pointsOf) {
  return trials.map((trial) => {
    const points = pointsOf(trial);
    dress(pen, trial, trials.length);
    traceTrial(pen, points, trial.state === "pruned" && points.length === 1);
    return { trial, points };
  });
}

export function paintCurves(canvas, { trials, metric }) {
  const points = trials.flatMap((trial) => trial.curve).filter(([, value]) => value !== null);
  const last = points.reduce((most, [step]) => Math.max(most, step), 1);
  const { x, y } = scoreFrame(
    canvas,
    points.map(([, value]) => value),
    metric.mode,
    1,
    last,
  );
  return paintTrials(canvas.pen, trials, ({ curve }) =>
    curve.map(([n, value]) => [x(n), y(value)]),
  );
}

export function paintScores(canvas, { trials, metric }) {
  const { pen } = canvas;
  const scored = trials.filter((trial) => trial.value !== null);
  const last = trials.reduce((most, { number }) => Math.max(most, number), 0);
  const { x, y } = scoreFrame(
    canvas,
    scored.map(({ value }) => value),
    metric.mode,
    0,
    last,
  );
  Object.assign(pen, { strokeStyle: BEST_COLOUR, lineWidth: 1.4 });
  pen.beginPath();
  let record;
  for (const { number, value } of scored.toSorted((a, b) => a.number - b.number)) {
    pen.lineTo(x(number), y(record ?? value));
    record = Math[metric.mode](record ?? value, value);
    pen.lineTo(x(number), y(record));
  }
  if (scored.length) pen.lineTo(x(last), y(record));
  pen.stroke();
  return paintTrials(pen, scored, ({ number, value }) => [[x(number), y(value)]]);
}

/** Return where a trial crosses an axis, from 0 at its foot to 1, and the axis's ticks. */
function parallelAxis({ name, choices, low, high, isLog }) {
  if (choices) {
    const place = (n) => (n < 0 ? Number.NaN : (n + 0.5) / choices.length);
    const stride = Math.ceil(choices.length / MOST_CHOICES_NAMED);
    const ticks = choices.map((text, n) => [place(n), text]).filter((_, n) => n % stride === 0);
    return { name, ticks, shareOf: ({ values }) => place(choices.indexOf(values[name]?.[0])) };
  }
  const place = low < high ? scale(low, high, 0, 1, isLog) : () => 0.5;
  const isWhole = Number.isInteger(low) && Number.isInteger(high) && high - low > 1;
  const rounds = isLog ? logTicks(low, high, 4) : roundTicks(low, high, 4, isWhole ? 1 : 0);
  const ticks = (low < high ? rounds : [low]).map((tick) => [place(tick), readable(tick)]);
  return { name, ticks, shareOf: ({ values }) => place(values[name]?.[1] ?? Number.NaN) };
}

export function parallelAxes({ axes, trials, metric }) {
  const values = trials.map(({ value }) => value).filter((value) => value !== null);
  const { low, high, ticks, isLog } = scoreAxis(values, metric.mode, 4);
  const place = scale(low, high, 0, 1, isLog);
  const score = {
    name: metric.name,
    ticks: ticks.map(([tick, label]) => [place(tick), label]),
    shareOf: ({ value }) => (value === null ? Number.NaN : place(clamp(value, low, high))),
  };
  return [...axes.map(parallelAxis), score];
}

export function parallelScales({ width, height }, count) {
  const margin = Math.min(52, width / count / 2);
  return {
    x: scale(0, Math.max(1, count - 1), margin, width - margin),
    y: scale(0, 1, height - 8, 24),
  };
}

export function paintParallel(canvas, { trials, parallel, brushes }) {
  const { pen, ink } = canvas;
  const { x, y } = parallelScales(canvas, parallel.length);
  const places = paintTrials(pen, trials, (trial) =>
    parallel.map((axis, n) => [x(n), y(axis.shareOf(trial))]),
  );
  const room = Math.min(x(1) - x(0) - 8, 160);
  const fitted = (text, width) => {
    let kept = text.length;
    const cut = () => (kept < text.length ? `…${text.slice(-kept)}` : text);
    while (kept > 1 && pen.measureText(cut()).width > width) kept--;
    return cut();
  };
  Object.assign(pen, {
    globalAlpha: 1,
    lineWidth: 3,
    strokeStyle: canvas.paper,
    lineJoin: "round",
  });
  parallel.forEach(({ name, ticks }, n) => {
    pen.fillStyle = ink;
    pen.fillRect(Math.round(x(n)), y.to, 1, y.from - y.to);
    Object.assign(pen, { textAlign: "center", textBaseline: "middle" });
    const title = fitted(name, room);
    const half = pen.measureText(title).width / 2;
    pen.fillText(title, clamp(x(n), half, canvas.width - half), 8);
    const isLast = n === parallel.length - 1;
    pen.textAlign = isLast ? "left" : "right";
    for (const [share, label] of ticks) {
      const where = [fitted(label, n ? room - 4 : x(0) - 5), x(n) + (isLast ? 6 : -5), y(share)];
      pen.strokeText(...where);
      pen.fillText(...where);
      pen.fillRect(Math.round(x(n)) - 2, Math.round(y(share)), 5, 1);
    }
    const [low, high] = brushes.get(n) ?? [];
    pen.fillStyle = `${LIVE_COLOUR}66`;
    if (brushes.has(n)) pen.fillRect(x(n) - 6, y(high), 13, y(low) - y(high));
  });
  return places;
}

/** Return the trial that was painted nearest to a point, if any is within reach. */
export function trialNear(places, [x, y]) {
  let [found, least] = [null, 12];
  for (const { trial, points } of places.filter((place) => !place.trial.isFiltered)) {
    points.forEach(([left, top], n) => {
      const [right, bottom] = Number.isFinite(points[n + 1]?.[1]) ? points[n + 1] : [left, top];
      const [across, down] = [right - left, bottom - top];
      const along = ((x - left) * across + (y - top) * down) / (across ** 2 + down ** 2 || 1);
      const share = clamp(along, 0, 1);
      const distance = Math.hypot(left + share * across - x, top + share * down - y);
      if (distance <= least) [found, least] = [trial, distance];
    });
  }
  return found;
}
