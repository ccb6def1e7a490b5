// Drawing a chart's lines and marks, on the page or into a file.

import { download, element } from "../shared/dom.js";
import { drawAxes, scale, strokeLine, surface, valueAxis, widest } from "../shared/frame.js";
import { AXES, pointsWithin } from "./points.js";

const MOST_BANDS = 8;
const BLOWN_UP = 20;
const MOST_DOTS = 40;
const ABANDONED = "rgba(140, 140, 140, 0.75)";
const ALARM = "#dc2626";

/** Return the least and the greatest value in view, and how many a log scale leaves out. */
function extent(lines, [low, high], isLog, ceiling = Infinity) {
  let [least, most, leftOut, isCut] = [Infinity, -Infinity, 0, false];
  const edges = lines.flatMap(({ spread }) => spread.map((shown) => ({ shown, isEdge: true })));
  for (const { shown, hasBand, isEdge } of [...lines, ...edges]) {
    const inside = shown.filter((point) => point.x >= low && point.x <= high);
    const isInView = shown.length > 1 && shown[0].x <= high && shown.at(-1).x >= low;
    for (const { bin, y } of inside.length < 2 && isInView ? shown : inside) {
      if (bin.low <= 0 && !isEdge) leftOut++;
      for (const value of hasBand && !edges.length ? [y, bin.low, bin.high] : [y]) {
        isCut ||= value > ceiling;
        if (Number.isNaN(value) || (isLog && value <= 0) || value > ceiling) continue;
        [least, most] = [Math.min(least, value), Math.max(most, value)];
      }
    }
  }
  return { ...(least <= most ? { least, most } : { least: 0.1, most: 1 }), leftOut, isCut };
}

function paintBand(pen, points, x, y) {
  const height = (value) => (Number.isFinite(y(value)) ? y(value) : y.from);
  // Whole pixels, and one rectangle for the bins that share them, since that is quick to fill.
  let [top, bottom] = [Infinity, -Infinity];
  let left = Math.floor(x(points[0]?.x)) - 1;
  points.forEach(({ bin, x: place }, n) => {
    if (bin.finite > 1) {
      [top, bottom] = [Math.min(top, height(bin.high)), Math.max(bottom, height(bin.low))];
    }
    const right = Math.round(x(place));
    if (right <= left && n < points.length - 1) return;
    const upper = Math.round(top);
    if (top < bottom) pen.fillRect(left, upper, right - left || 1, Math.round(bottom) - upper);
    [left, top, bottom] = [right, Infinity, -Infinity];
  });
  pen.lineWidth = 1;
  const single = (n) => (points[n].bin.finite === 1 ? y(points[n].bin.mean) : Number.NaN);
  strokeLine(pen, points.length, (n) => x(points[n].x), single);
}

/** The band around a mean of several runs. */
function paintSpread(pen, [lower, upper], x, y) {
  const isKnown = (point) => !Number.isNaN(point.y);
  pen.beginPath();
  for (const point of [...upper, ...lower.toReversed()].filter(isKnown)) {
    pen.lineTo(x(point.x), Number.isFinite(y(point.y)) ? y(point.y) : y.from);
  }
  pen.fill();
}

function paintLine(pen, line, x, y, { isFaded, isLifted, isLarge }) {
  const points = line.shown;
  Object.assign(pen, { strokeStyle: line.colour, fillStyle: line.colour });
  pen.setLineDash([]);
  pen.globalAlpha = isFaded ? 0.06 : 0.32;
  if (line.spread.length) {
    pen.globalAlpha = isFaded ? 0.04 : 0.18;
    paintSpread(pen, line.spread, x, y);
  } else if (line.hasBand || isLifted) paintBand(pen, points, x, y);
  pen.globalAlpha = isFaded ? 0.15 : 1;
  pen.lineWidth = isLifted ? 2.4 : isLarge && line.hasBand ? 1.8 : 1.3;
  pen.setLineDash(line.is_dashed ? [5, 3] : []);
  strokeLine(
    pen,
    points.length,
    (n) => x(points[n].x),
    (n) => y(points[n].y),
  );
  const isDotted = line.hasBand && !line.is_noisy && points.length <= MOST_DOTS / (isLarge ? 1 : 2);
  const isDrawn = (n) => Number.isFinite(y(points[n]?.y));
  points.forEach((point, n) => {
    if (isDrawn(n) && (isDotted || !(isDrawn(n - 1) || isDrawn(n + 1)))) {
      pen.fillStyle = line.colour;
      pen.beginPath();
      pen.arc(x(point.x), y(point.y), isLarge ? 2.6 : 2, 0, 7);
      pen.fill();
    }
    if (point.bin.notFinite) {
      pen.fillStyle = ALARM;
      pen.fillRect(x(point.x) - 1.5, y.to, 3, 8);
    }
  });
}

/** A label that would overlap a later one is left to the tooltip. */
function paintMarks({ pen, ink }, marks, x, y, isLabelled) {
  Object.assign(pen, { strokeStyle: ink, fillStyle: ink, lineWidth: 1, textAlign: "left" });
  pen.setLineDash([2, 3]);
  let free = x.to + 8;
  for (const mark of marks.toSorted((a, b) => b.x - a.x)) {
    if (mark.x < x.low || mark.x > x.high) continue;
    const [at, width] = [Math.floor(x(mark.x)) + 0.5, pen.measureText(mark.label).width];
    strokeLine(
      pen,
      2,
      () => at,
      (n) => (n ? y.from : y.to),
    );
    const left = Math.max(x.from, Math.min(at - width / 2, x.to - width));
    if (!isLabelled || left + width + 8 > free) continue;
    pen.fillText(mark.label, left, y.to - 8);
    free = left;
  }
  pen.setLineDash([]);
}

/** Paint a chart, and return its scales. `log` is true, false, or null to decide by the values. */
export function paintChart(canvas, plan, top = 0) {
  const { pen, width, height } = canvas;
  const { range, axis, marks, lifted, isLarge } = plan;
  const hasBand = plan.lines.length <= MOST_BANDS;
  const lines = plan.lines.map((line) => {
    const [shown, ...spread] = [line.points, ...line.spread].map((points) =>
      pointsWithin(points, ...range),
    );
    return { ...line, hasBand, shown, spread };
  });
  const isLog = plan.log ?? (plan.prefersLog && !extent(lines, [-1, Infinity], true).leftOut);
  // One run that blows up would flatten the losses of all others.
  const first = Math.max(...lines.map(({ points }) => Math.abs(points[0]?.y) || 0));
  const ceiling = plan.hidesBlowUps && plan.prefersLog && first ? BLOWN_UP * first : Infinity;
  const { least, most, leftOut, isCut } = extent(lines, range, isLog, ceiling);
  const [upper, lower] = [top + (isLarge ? 17 : 5), height - (isLarge ? 19 : 17)];
  const values = valueAxis(least, most, (lower - upper) / (isLarge ? 36 : 28), isLog);
  const left = Math.max(isLarge ? 44 : 38, widest(pen, values.ticks) + 8);
  const x = scale(...range, left, width - 8);
  const y = scale(values.low, values.high, lower, upper, isLog);
  const ticks = AXES[axis].ticks(...range, (x.to - left) / (isLarge ? 64 : 44));
  const labelled = ticks.map((tick) => [tick, AXES[axis].label(tick, ticks[1] - ticks[0])]);
  drawAxes(canvas, x, y, labelled, values.ticks);
  paintMarks(canvas, marks, x, y, isLarge);
  pen.save();
  pen.beginPath();
  pen.rect(x.from - 3, upper - 3, x.to - x.from + 6, lower - upper + 6);
  pen.clip();
  Object.assign(pen, { strokeStyle: ABANDONED, lineWidth: 1.2 });
  for (const points of plan.abandoned) {
    const height = (n) => Math.max(-1e4, y(points[n][1] ?? Number.NaN));
    strokeLine(pen, points.length, (n) => x(points[n][0]), height);
  }
  // The first run is on top, or a fork would hide its parent.
  const order = (line) => (line.run === lifted ? Infinity : -line.run);
  for (const line of lines.toSorted((a, b) => order(a) - order(b) || 0)) {
    const isLifted = line.run === lifted;
    paintLine(pen, line, x, y, { isLarge, isLifted, isFaded: lifted !== null && !isLifted });
  }
  pen.restore();
  return { x, y, isLog, isCut, leftOut: isLog ? leftOut : 0 };
}

/** Save a chart with its title and legend, in dark ink on white whatever the page's theme. */
export function downloadChart(plan, styled, heading, legend) {
  const [width, columns, row] = [900, legend.length > 12 ? 4 : 3, 16];
  const top = 34 + row * Math.ceil(legend.length / columns);
  const image = element("canvas");
  const canvas = surface(image, { clientWidth: width, clientHeight: top + 440 }, styled, 2);
  const { pen } = canvas;
  const font = pen.font;
  pen.fillStyle = "white";
  pen.fillRect(0, 0, width, canvas.height);
  Object.assign(pen, { fillStyle: "#111", font: font.replace("11px", "600 15px") });
  pen.fillText(heading, 12, 22);
  pen.font = font;
  legend.forEach(({ label, colour }, n) => {
    const [x, y] = [12 + ((n % columns) * width) / columns, 42 + row * Math.floor(n / columns)];
    pen.fillStyle = colour;
    pen.fillRect(x, y - 5, 14, 3);
    pen.fillStyle = "#333";
    pen.fillText(label, x + 19, y, width / columns - 36);
  });
  paintChart({ ...canvas, ink: "#444", width: width - 8, height: canvas.height - 8 }, plan, top);
  image.toBlob((blob) => download(blob, heading, ".png"));
}
