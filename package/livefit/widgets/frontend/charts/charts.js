// All metrics at once: one large chart and a grid of small ones, which share axis and crosshair.

import {
  arrange,
  box,
  button,
  choice,
  download,
  element,
  filterField,
  morph,
  oncePerFrame,
  setEnabled,
  setText,
  span,
  uniqueId,
} from "../shared/dom.js";
import { clamp, roundTicks } from "../shared/numbers.js";
import { Chart } from "./chart.js";
import { Checkpoints } from "./checkpoints.js";
import { downloadChart } from "./painter.js";
import { AXES, placing, pointsOf } from "./points.js";

const DETAIL_MS = 1000; // between requests, to bound the traffic of a quick hand
const AXIS_NAMES = [
  ["step", "Steps"],
  ["epoch", "Epochs"],
  ["time", "Wall time"],
];
const PHASE_NAMES = [
  [null, "Both"],
  [false, "Training"],
  [true, "Validation"],
];

export class Charts {
  /** With `onCheckpoint` they show one run. Otherwise `onLift` is told which run is under the pointer. */
  constructor({ onCheckpoint, onLift }) {
    Object.assign(this, { isSingle: Boolean(onCheckpoint), onLift, axis: "step", window: null });
    Object.assign(this, { pointer: null, lifted: null, phase: null, chosen: null });
    this.isShown = () => true;
    this.logs = new Map();
    this.small = new Map();
    this.redraw = oncePerFrame(() => this.draw());
    this.makeTools();
    this.large = new Chart(this, true, [this.blowUps, this.logButton, ...this.downloads]);
    this.checkpoints = onCheckpoint && new Checkpoints(this.large.plot, onCheckpoint);
    this.grid = box("grid");
    this.empty = box("empty");
    this.refusal = box("notice note");
    this.tooltip = element("div", "tooltip", { hidden: true, role: "status" });
    this.stage = box("stage", this.large.node, this.empty, this.grid, this.tooltip);
    this.node = box("charts", this.tools, this.refusal, this.stage);
    this.resizing = new ResizeObserver(() => this.repaint());
    this.resizing.observe(this.stage);
    this.resizing.observe(this.large.plot);
    const seen = (entries) => {
      for (const { target, isIntersecting } of entries) {
        const chart = this.small.get(target.dataset.chart);
        if (chart) chart.isVisible = isIntersecting;
      }
      this.redraw();
    };
    this.scrolling = new IntersectionObserver(seen, { root: this.grid });
  }

  makeTools() {
    this.filter = filterField("Filter metrics", () => this.repaint());
    this.axes = choice("Horizontal axis", AXIS_NAMES, (axis) => {
      this.axis = axis;
      this.zoom(null);
    });
    const phases = choice("Lines", PHASE_NAMES, (phase) => {
      this.phase = phase;
      this.repaint();
    });
    const slider = { type: "range", min: 0, max: 45, value: 6, ariaLabel: "Smoothing" };
    this.smoothing = element("input", "", { ...slider, oninput: () => this.repaint() });
    this.weightText = span("weight");
    this.whole = button("primary", "Show all", "Undo the zoom", () => {
      this.zoom(null);
      this.large.plot.focus({ preventScroll: true });
    });
    this.zoomHint = span("muted zoom-hint", "Drag on a chart to zoom");
    this.tools = box(
      "tools",
      this.filter.field,
      this.axes.node,
      !this.isSingle && phases.node,
      element("label", "smoothing", {}, "Smooth", this.smoothing, this.weightText),
      this.zoomHint,
      this.whole,
    );
    this.blowUps = button("quiet", "show blow-ups", "Fit the scale to all values", () => {
      this.showsBlowUps = !this.showsBlowUps;
      this.repaint(true);
    });
    this.logButton = button("quiet", "log", "Logarithmic scale", () => {
      this.logs.set(this.large.name, !this.large.scales.isLog);
      this.repaint();
    });
    this.downloads = [
      button("quiet", "PNG", "Download this chart", () => this.savePicture()),
      button("quiet csv", "CSV", "Download every value of this chart", () => this.askForCsv()),
    ];
  }

  dispose() {
    this.resizing.disconnect();
    this.scrolling.disconnect();
  }

  show(part, isLive) {
    const { state, latest } = part;
    const stamp = [part, part.binsVersion, isLive, state.charts, state.plotted, state.abandoned];
    for (const run of state.plotted ?? [])
      stamp.push(state[`marks ${run}`], state[`epochs ${run}`]);
    if (part !== this.part) this.asked = uniqueId();
    Object.assign(this, { part, isLive });
    if (stamp.some((item, n) => item !== this.stamp?.[n])) this.repaint();
    this.stamp = stamp;
    if (this.csv && latest.csv?.id === this.csv.id) {
      const { refusal, buffers } = latest.csv;
      if (!refusal) download(new Blob(buffers, { type: "text/csv" }), this.csv.name, ".csv");
      setText(this.refusal, refusal ?? "");
      this.csv = null;
    }
    this.redraw();
  }

  repaint(keepsPoints = false) {
    if (!keepsPoints) this.lines = null;
    for (const chart of [this.large, ...this.small.values()]) chart.isStale = true;
    this.redraw();
  }

  enlarge(name) {
    this.chosen = name;
    this.large.plot.focus({ preventScroll: true });
    this.repaint(true);
  }

  /** A window that reaches the end follows the run. */
  zoom(ends) {
    this.window = null;
    if (ends) {
      const [low, high] = [Math.max(0, Math.min(...ends)), Math.max(...ends)];
      const wide = Math.max(high, low + AXES[this.axis].least);
      if (low < this.end && (low > 0 || wide < this.end)) {
        this.window = [low, wide < this.end ? wide : null];
      }
    }
    this.repaint();
  }

  point(chart, x, y) {
    this.pointer = chart ? { chart, x, y } : null;
    if (!chart) this.lift(null);
    this.redraw();
  }

  lift(run) {
    if (run === this.lifted || this.isSingle) return;
    this.lifted = run;
    this.onLift(run);
    this.repaint(true);
  }

  /** Collect the lines that are shown, by chart, and the range that they span. */
  collect() {
    const { part } = this;
    const weight = 1 - 10 ** (-this.smoothing.value / 15);
    setText(this.weightText, weight.toFixed(weight > 0.99 ? 3 : 2));
    Object.assign(this, { weight, lines: new Map(), placings: new Map(), end: 0 });
    for (const run of (part.state.plotted ?? []).filter(this.isShown)) {
      const placed = placing(part, run, this.axis);
      if (!placed) continue;
      this.placings.set(run, placed);
      for (const [step] of this.isSingle ? part.state[`marks ${run}`] : []) {
        this.end = Math.max(this.end, placed.place(step));
      }
      for (const curves of this.abandoned) {
        const ends = Object.values(curves).map((points) => placed.place(points.at(-1)[0]));
        this.end = Math.max(this.end, ...ends);
      }
      const { label, lines } = part.state[`lines ${run}`];
      for (const line of lines) {
        const sent = part.overview.get(`${run} ${line.metric}`);
        if (!sent || (this.phase !== null && this.phase !== line.is_dashed)) continue;
        this.end = Math.max(this.end, placed.place(sent.bins.at(-1).step));
        if (!this.lines.has(line.chart)) this.lines.set(line.chart, []);
        const is_dashed = line.is_dashed && this.phase === null;
        this.lines.get(line.chart).push({ ...line, is_dashed, run, runLabel: label, ...sent });
      }
    }
    // While a run trains, the axis ends on a round number, so that it moves in rare jumps.
    const [low, high] = this.window && this.window[0] < this.end ? this.window : [0, null];
    const [, jump = 1] = roundTicks(0, this.end - low || 1, 12, this.axis === "step" ? 1 : 0);
    const last = this.isLive ? jump * Math.ceil(this.end / jump) : this.end;
    this.range = [low, high ?? Math.max(last, low + AXES[this.axis].least)];
  }

  /** Steps that a rewind gave up have no place among the times of those that replaced them. */
  get abandoned() {
    return (this.axis !== "time" && this.part.state.abandoned) || [];
  }

  planFor(name) {
    const lines = this.lines.get(name) ?? [];
    for (const line of lines) {
      const { place } = this.placings.get(line.run);
      const weight = line.is_noisy ? this.weight : 0;
      const points = (metric) => pointsOf(this.part, line.run, metric, place, weight);
      line.points ??= points(line.metric);
      line.spread ??= line.edges.map(points);
    }
    const marked = this.placings.size === 1 ? [...this.placings.keys()][0] : this.lifted;
    const place = this.placings.get(marked)?.place;
    const marks = (place && this.part.state[`marks ${marked}`]) || [];
    return {
      lines,
      abandoned: this.abandoned.flatMap((curves) =>
        lines.map(({ metric }) => (curves[metric] ?? []).map(([step, y]) => [place(step), y])),
      ),
      marks: marks.map(([step, label]) => ({ x: place(step), label })),
      range: this.range,
      axis: this.axis,
      lifted: this.placings.has(this.lifted) ? this.lifted : null,
      hidesBlowUps: !this.isSingle && !this.showsBlowUps,
      log: this.logs.get(name) ?? null,
      prefersLog: this.part.state.charts.find((chart) => chart.name === name).prefers_log,
    };
  }

  draw() {
    if (!this.part) return;
    if (!this.lines) this.collect();
    const charts = this.layOut();
    for (const chart of charts) chart.paint();
    const place = this.showTooltip();
    for (const chart of charts) chart.showPointer(place, this.lifted);
    const { scales } = this.large;
    if (!charts.length || !scales) return;
    this.blowUps.hidden = !(scales.isCut || this.showsBlowUps);
    this.blowUps.setAttribute("aria-pressed", Boolean(this.showsBlowUps));
    this.logButton.setAttribute("aria-pressed", scales.isLog);
    this.checkpoints?.show(this.part.state, (step) => {
      const x = this.placings.get("0").place(step);
      return x >= scales.x.low && x <= scales.x.high ? scales.x(x) : null;
    });
    this.askForDetail(charts);
  }

  /** Put the charts that pass the filter in their places, and return them. */
  layOut() {
    const { state } = this.part;
    const drawn = (state.charts ?? []).filter(({ name }) => this.lines.has(name));
    const names = (chart) => [
      chart.title,
      ...new Set(this.lines.get(chart.name).map((l) => l.metric)),
    ];
    const passing = drawn.filter((chart) => this.filter.matches(names(chart).join(" ")));
    const lead = passing.find(({ name }) => name === this.chosen) ?? passing[0];
    const others = passing.filter((chart) => chart !== lead).map((chart) => this.smallChart(chart));
    arrange(
      this.grid,
      others.map((chart) => chart.node),
    );
    this.large.node.hidden = !lead;
    this.empty.hidden = Boolean(lead);
    this.tools.hidden = !state.charts?.length;
    const reasons = [
      [drawn.length, "No metric matches the filter."],
      [state.charts?.length && !this.isSingle, "None of the runs that are shown has such a curve."],
      [state.charts?.length && this.axis !== "step", `This run has no ${this.axis}s.`],
      [
        true,
        this.isLive || !state.plotted
          ? "Curves appear with the first step."
          : "Nothing was logged.",
      ],
    ];
    setText(this.empty, reasons.find(([applies]) => applies)[1]);
    const hasEpochs = state.plotted?.some((run) => placing(this.part, run, "epoch"));
    setEnabled(this.axes.buttons.get("epoch"), hasEpochs || this.axis === "epoch");
    this.whole.hidden = !this.window;
    this.zoomHint.hidden = Boolean(this.window);
    if (lead) this.large.show(lead);
    return lead ? [this.large, ...others] : [];
  }

  smallChart(described) {
    if (!this.small.has(described.name)) {
      const chart = new Chart(this, false);
      chart.show(described);
      this.small.set(described.name, chart);
      this.scrolling.observe(chart.node);
    }
    return this.small.get(described.name);
  }

  /** Return the crosshair's place, which is that of the point nearest to the pointer. */
  showTooltip() {
    const { chart, x, y } = this.pointer ?? {};
    const around = chart?.scales && chart.node.isConnected ? chart.readings(x) : [];
    this.tooltip.hidden = !around.length;
    if (!around.length) return undefined;
    const places = around.map(({ point }) => point.x);
    const place = places.reduce((a, b) => (Math.abs(a - x) <= Math.abs(b - x) ? a : b));
    const distance = ({ point }) => Math.abs(chart.scales.y(point.y) - (y ?? 0)) || 0;
    const readings = chart.readings(place).sort((a, b) => distance(a) - distance(b));
    if (y !== null) this.lift(distance(readings[0]) < 24 ? readings[0].line.run : null);
    morph(this.tooltip, chart.tooltipRows(readings, place));
    const [stage, plot] = [this.stage, chart.plot].map((node) => node.getBoundingClientRect());
    const { offsetWidth: width, offsetHeight: height } = this.tooltip;
    const at = plot.left - stage.left + chart.scales.x(place);
    const left = at + 14 + width < stage.width ? at + 14 : at - 14 - width;
    const top = plot.top - stage.top + (chart.isLarge ? 18 : -height - 24);
    this.tooltip.style.translate = `${clamp(left, 0, stage.width - width)}px ${top}px`;
    return clamp(place, ...this.range);
  }

  /** Ask for finer bins of what is in view. Until they come, the coarse ones are drawn. */
  askForDetail(charts) {
    const isCoarse = ({ name }) =>
      this.lines.get(name).some(({ bins }) => {
        return bins.some((bin) => bin.finite > 1) && (this.window || bins.length < 400);
      });
    const inView = this.window ? charts.filter((chart) => chart.isVisible) : charts.slice(0, 1);
    const names = inView.filter(isCoarse).map((chart) => chart.name);
    if (!names.length) return;
    const windows = {};
    for (const [run, { stepAt }] of this.placings) {
      const [low, high] = (this.window ?? [0, null]).map((end) => (end ? stepAt(end) : end));
      const margin = high === null ? 0 : (high - low) / 10; // for the smoothing to settle in
      const rounded = (step) => Number(step.toFixed(0));
      windows[run] = [rounded(low - margin) - 1, high === null ? null : rounded(high + margin) + 1];
    }
    // Steps found from times shift as finer times arrive, which is no reason to ask again.
    const wish = JSON.stringify([this.asked, this.axis, this.window, names, Object.keys(windows)]);
    if (wish === this.wish) return;
    this.wish = wish;
    clearTimeout(this.asking);
    const ask = () => {
      this.askedAt = performance.now();
      this.part.send("detail", { id: uniqueId(), charts: names, windows });
    };
    this.asking = setTimeout(ask, (this.askedAt ?? -DETAIL_MS) + DETAIL_MS - performance.now());
  }

  get heading() {
    const run = this.isSingle ? `${this.part.state.name}: ` : "";
    return run + this.large.title.textContent;
  }

  savePicture() {
    const { plan } = this.large;
    const labelled = plan.lines.map((line) => [
      line.colour,
      this.isSingle ? line.label : line.runLabel,
    ]);
    const legend = [...new Map(labelled)].map(([colour, label]) => ({ colour, label }));
    const dashes = plan.lines.some((line) => line.is_dashed) ? ", validation dashed" : "";
    const heading = `${this.heading} by ${this.axis === "time" ? "wall time" : this.axis}${dashes}`;
    downloadChart({ ...plan, lifted: null }, this.large.canvas, heading, legend);
  }

  askForCsv() {
    this.csv = { id: uniqueId(), name: this.heading };
    const lines = this.large.plan.lines.map(({ run, metric }) => [run, metric]);
    setText(this.refusal, "Waiting for the kernel to write the file…");
    this.part.send("csv", { id: this.csv.id, lines });
  }
}
