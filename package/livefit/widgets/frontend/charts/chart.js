// One chart on the page: its heading, its canvas, and what the pointer and the keys do there.

import {
  box,
  button,
  element,
  morph,
  onKeys,
  onPointer,
  setText,
  span,
  swatch,
} from "../shared/dom.js";
import { surface } from "../shared/frame.js";
import { clamp, grouped, readable } from "../shared/numbers.js";
import { paintChart } from "./painter.js";
import { AXES, nearestPoint } from "./points.js";

const MOST_IN_TOOLTIP = 8;
const KEYS = "Arrow keys move the crosshair, plus and minus zoom, and Escape shows all.";

/** Long names often differ only at their ends. */
const shortened = (name) => (name.length > 24 ? `${name.slice(0, 7)}…${name.slice(-16)}` : name);

function binText({ step, finite, notFinite, low, high }, usualStep) {
  const notes = [
    finite > 1 && `mean of ${grouped(finite)}, from ${readable(low, 3)} to ${readable(high, 3)}`,
    finite && notFinite && `${grouped(notFinite)} not finite`,
    step !== usualStep && `at step ${grouped(step)}`,
  ];
  return notes.filter(Boolean).join(", ");
}

export class Chart {
  /** `charts` holds what all charts share: the lines, the range and the crosshair. */
  constructor(charts, isLarge, tools = []) {
    Object.assign(this, { charts, isLarge, isVisible: isLarge, isStale: true, scales: null });
    this.title = isLarge
      ? element("b", "chart-title")
      : button("chart-title", "", "", () => charts.enlarge(this.name));
    this.values = span("values");
    this.canvas = element("canvas");
    this.crosshair = element("i", "crosshair", { hidden: true });
    this.selection = element("i", "selection", { hidden: true });
    this.plot = box("plot", this.canvas, this.crosshair, this.selection);
    const heading = box("chart-heading", this.title, this.values, ...tools);
    this.node = box(isLarge ? "chart large" : "chart small", heading, this.plot);
    this.plot.ondblclick = (event) => event.target.closest("button") || charts.zoom(null);
    onPointer(this.plot, {
      move: ([x, y]) => this.scales && charts.point(this, this.placeAt(x), y),
      leave: () => charts.point(null),
      drag: (start, end) => this.select(start, end),
      drop: ([from], [to]) => this.scales && charts.zoom([this.placeAt(from), this.placeAt(to)]),
    });
    if (isLarge) this.listenToKeys();
  }

  listenToKeys() {
    const { charts, plot } = this;
    Object.assign(plot, { tabIndex: 0, role: "application", onblur: () => charts.point(null) });
    const here = () => charts.pointer?.x ?? charts.range[1];
    const shift = (way) => (event) => {
      const [low, high] = charts.range;
      const far = here() + (way * (high - low)) / (event.shiftKey ? 10 : 100);
      // The crosshair rests on points, so it must reach the next one.
      const next = this.plan.lines.map(({ points }) =>
        way > 0 ? points.find((p) => p.x >= far) : points.findLast((p) => p.x <= far),
      );
      const places = next.filter(Boolean).map((point) => way * point.x);
      charts.point(this, clamp(places.length ? way * Math.min(...places) : far, low, high), null);
    };
    const zoom = (factor) => () =>
      charts.zoom(charts.range.map((end) => here() + factor * (end - here())));
    onKeys(plot, {
      ArrowLeft: shift(-1),
      ArrowRight: shift(1),
      Home: () => charts.point(this, charts.range[0], null),
      End: () => charts.point(this, charts.range[1], null),
      "+": zoom(0.5),
      "=": zoom(0.5),
      "-": zoom(2),
      Escape: () => charts.zoom(null),
    });
  }

  placeAt(pixel) {
    const { x } = this.scales;
    return clamp(x.inverse(pixel), x.low, x.high);
  }

  select(start, end) {
    this.selection.hidden = !start || !this.scales;
    if (this.selection.hidden) return;
    const { x } = this.scales;
    const [from, to] = [start[0], end[0]].map((pixel) => clamp(pixel, x.from, x.to));
    this.selection.style.left = `${Math.min(from, to)}px`;
    this.selection.style.width = `${Math.abs(to - from)}px`;
  }

  show({ name, title }) {
    if (this.name === name) return;
    Object.assign(this, { name, isStale: true, scales: null });
    this.node.dataset.chart = name;
    this.fullTitle = title;
    setText(this.title, this.isLarge ? title : shortened(title));
    this.title.title = this.isLarge ? title : `Enlarge ${title}`;
  }

  paint() {
    if (!this.isStale || !this.isVisible || !this.canvas.clientWidth) return;
    this.isStale = false;
    this.plan = { ...this.charts.planFor(this.name), isLarge: this.isLarge };
    this.scales = paintChart(surface(this.canvas), this.plan);
    const { x, y, isLog } = this.scales;
    const { name } = AXES[this.plan.axis];
    const about = [
      `${this.fullTitle} from ${name(x.low)} to ${name(x.high)}`,
      `between ${readable(y.low, 3)} and ${readable(y.high, 3)}${isLog ? " on a log scale" : ""}.`,
    ];
    this.plot.setAttribute("aria-label", `${about.join(", ")} ${this.isLarge ? KEYS : ""}`);
  }

  /** Enough to tell the values in view apart. Bins hold no more than seven. */
  get digits() {
    const { low, high } = this.scales.y;
    return clamp(3 + Math.ceil(Math.log10(Math.abs(high) / (high - low))), 4, 7) || 4;
  }

  valueText({ finite, mean }) {
    return finite ? readable(mean, this.digits) : "not finite";
  }

  /** Return each line's point at the crosshair. */
  readings(place) {
    const reach = (this.scales.x.high - this.scales.x.low) / 50;
    const found = this.plan.lines.map((line) => {
      return { line, point: nearestPoint(line.points, place, reach) };
    });
    return found.filter(({ point }) => point);
  }

  /** Show the crosshair, with the values there, or else the latest values. */
  showPointer(place, lifted) {
    if (!this.isVisible || !this.scales) return;
    this.crosshair.hidden = place === undefined;
    if (place !== undefined)
      this.crosshair.style.translate = `${Math.round(this.scales.x(place))}px`;
    const { isSingle } = this.charts;
    const values =
      place === undefined
        ? this.plan.lines.map((line) => [line, readable(line.latest, this.digits)])
        : this.readings(place).map(({ line, point }) => [line, this.valueText(point.bin)]);
    const own = values.filter(([line]) => isSingle || line.run === lifted);
    const chosen = this.isLarge || own.length <= 2 ? own : []; // some alone would mislead
    const isNamed = this.isLarge && (chosen.length > 1 || !isSingle);
    const items = chosen.map(([line, text]) => {
      const name = isNamed && span("muted", `${line.label} `);
      return element(
        "span",
        "",
        { title: line.label },
        swatch(line.colour, line.is_dashed),
        name,
        text,
      );
    });
    if (this.isLarge && this.scales.leftOut) items.push(span("warning", "values ≤ 0 not shown"));
    morph(this.values, items);
  }

  /** Return the tooltip's rows for readings, which come nearest to the pointer first. */
  tooltipRows(readings, place) {
    const { axis, marks } = this.plan;
    const closest = readings.find(({ point }) => point.x === place);
    const step = closest?.point.bin.step;
    const shown = readings.slice(0, MOST_IN_TOOLTIP);
    const rank = ({ line, point }) =>
      this.charts.isSingle ? this.plan.lines.indexOf(line) : -point.bin.mean || 0;
    const rows = shown
      .sort((a, b) => rank(a) - rank(b))
      .map(({ line, point }) => {
        const name = this.charts.isSingle ? line.label : `${line.runLabel} · ${line.label}`;
        const label = span("tooltip-name", swatch(line.colour, line.is_dashed), name);
        const value = element("b", "", {}, this.valueText(point.bin));
        const kind = line.run === this.charts.lifted ? "tooltip-row lifted" : "tooltip-row";
        return box(kind, label, value, span("muted", binText(point.bin, step)));
      });
    const where = [AXES[axis].name(place), axis !== "step" && step && AXES.step.name(step)];
    const near = marks.filter((mark) => Math.abs(this.scales.x(mark.x) - this.scales.x(place)) < 4);
    const more = readings.length - shown.length;
    return [
      box("tooltip-heading", where.filter(Boolean).join(" · ")),
      ...near.map((mark) => box("tooltip-heading muted", mark.label)),
      ...rows,
      ...(more ? [box("tooltip-heading muted", `and ${more} more`)] : []),
    ];
  }
}
