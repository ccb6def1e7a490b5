// A sweep's charts side by side. The trial under the pointer is lifted in all of them.

import {
  box,
  button,
  element,
  morph,
  oncePerFrame,
  onPointer,
  setText,
  span,
  swatch,
} from "../shared/dom.js";
import { surface } from "../shared/frame.js";
import { clamp } from "../shared/numbers.js";
import {
  BEST_COLOUR,
  LIVE_COLOUR,
  paintCurves,
  paintParallel,
  paintScores,
  parallelAxes,
  parallelScales,
  rankColour,
  traceTrial,
  trialNear,
} from "./trial-plots.js";

/** The lifted trial has a canvas of its own, so that the pointer never repaints the others. */
class TrialChart {
  constructor(kind, painter, ...extras) {
    Object.assign(this, { painter, places: [], title: element("b", "chart-title") });
    [this.canvas, this.overlay] = [element("canvas"), element("canvas")];
    this.plot = element("div", "plot", { role: "img" }, this.canvas, this.overlay);
    this.node = box(`chart ${kind}`, box("chart-heading", this.title, ...extras), this.plot);
  }

  paint(title, plan, paper) {
    setText(this.title, title);
    this.plot.setAttribute("aria-label", `${title}, for ${plan.trials.length} trials`);
    this.places = this.painter({ ...surface(this.canvas), paper }, plan);
  }

  lift(number, colour) {
    const { pen } = surface(this.overlay);
    const place = this.places.find(({ trial }) => trial.number === number);
    Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 2.6 });
    if (place) traceTrial(pen, place.points, place.points.length === 1);
  }
}

export class TrialCharts {
  constructor({ onLift, onOpen, onFilter }) {
    Object.assign(this, { onLift, onFilter, brushes: new Map(), lifted: null });
    const keys = [
      [BEST_COLOUR, "best"],
      [rankColour(0), "good"],
      [rankColour(1), "poor"],
      [LIVE_COLOUR, "live"],
    ];
    const legend = box(
      "values",
      ...keys.map(([colour, text]) => span("muted", swatch(colour), text)),
    );
    this.hint = span("muted values", "Drag along an axis to filter");
    this.all = button("quiet", "Show all", "Remove the filters", () => this.brush(null));
    this.curves = new TrialChart("curves", paintCurves, legend);
    this.scores = new TrialChart("bests", paintScores, span("muted values", "○ pruned"));
    this.parallel = new TrialChart("parallel", paintParallel, this.hint, this.all);
    this.charts = [this.curves, this.scores, this.parallel];
    this.shares = box("shares");
    const heading = box("chart-heading", element("b", "chart-title", {}, "Importance"));
    this.tooltip = element("div", "tooltip", { hidden: true, role: "status" });
    const nodes = this.charts.map((chart) => chart.node);
    this.node = box(
      "trial-charts",
      ...nodes,
      box("chart importances", heading, this.shares),
      this.tooltip,
    );
    for (const chart of this.charts) {
      onPointer(chart.plot, {
        move: (point) => this.point(chart, point),
        drag: (start, end) => chart === this.parallel && start && this.brush(start, end),
        drop: () => {},
        click: (point) => onOpen(trialNear(chart.places, point)?.number),
        leave: () => this.point(chart, null),
      });
    }
    this.repaint = oncePerFrame(() => this.paint());
    this.resizing = new ResizeObserver(this.repaint);
    this.resizing.observe(this.node);
  }

  /** `trials` go from the worst to the best, which is drawn on top. */
  show(trials, { axes, metric, importances }) {
    if (axes.length !== this.plan?.axes.length) this.brushes.clear();
    this.plan = { trials, axes, metric, brushes: this.brushes };
    this.plan.parallel = parallelAxes(this.plan);
    this.filter();
    const bars = importances.map(([name, share]) => {
      const meter = element("i", "meter", {}, element("i"));
      meter.firstChild.style.width = `${(100 * share) / importances[0][1]}%`;
      const label = element("span", "", { title: name }, name);
      return box("share", label, meter, span("muted", `${Math.round(100 * share)}%`));
    });
    morph(
      this.shares,
      bars.length ? bars : [box("muted", "It shows once 8 trials have ended with a score.")],
    );
  }

  filter() {
    const { trials, parallel } = this.plan;
    for (const trial of trials) {
      trial.isFiltered = [...this.brushes].some(([axis, [low, high]]) => {
        const share = parallel[axis].shareOf(trial);
        return !(share >= low && share <= high);
      });
    }
    this.all.hidden = !this.brushes.size;
    this.repaint();
  }

  brush(start, end) {
    if (start) {
      const { clientWidth: width, clientHeight: height } = this.parallel.plot;
      const count = this.plan.parallel.length;
      const { x, y } = parallelScales({ width, height }, count);
      const ends = [start, end].map(([, top]) => clamp(y.inverse(top), 0, 1));
      const axis = clamp(Math.round(x.inverse(start[0])), 0, count - 1);
      this.brushes.set(axis, [Math.min(...ends), Math.max(...ends)]);
      this.point(this.parallel, null);
    } else this.brushes.clear();
    this.filter();
    this.onFilter();
  }

  paint() {
    if (!this.plan || !this.node.offsetParent) return;
    const { name } = this.plan.metric;
    const paper = getComputedStyle(this.node.closest(".livefit")).backgroundColor;
    this.curves.paint(`${name} by validation`, this.plan, paper);
    this.scores.paint(`Best ${name} by trial`, this.plan, paper);
    this.parallel.paint("Parameters", this.plan, paper);
    this.lift(this.lifted);
  }

  lift(number) {
    this.lifted = number;
    const { color } = getComputedStyle(this.node);
    for (const chart of this.charts) chart.lift(number, color);
  }

  point(chart, point) {
    const trial = point && trialNear(chart.places, point);
    this.tooltip.hidden = !trial;
    chart.plot.style.cursor = trial?.hasRun ? "pointer" : "";
    if ((trial?.number ?? null) !== this.lifted) {
      this.lift(trial?.number ?? null);
      this.onLift(this.lifted);
    }
    if (!trial) return;
    const values = Object.entries(trial.values).map(([name, [text]]) => [name, text]);
    const rows = [[this.plan.metric.name, trial.score[0]], ...values].map(([name, text]) =>
      box("tooltip-row", span("tooltip-name muted", name), span("", text), span("")),
    );
    morph(this.tooltip, [
      element("b", "tooltip-heading", {}, `Trial ${trial.number}, ${trial.state}`),
      ...rows,
    ]);
    const [area, plot] = [this.node, chart.plot].map((node) => node.getBoundingClientRect());
    const [x, y] = [plot.left - area.left + point[0], plot.top - area.top + point[1]];
    const { offsetWidth: width, offsetHeight: height } = this.tooltip;
    const left = x + 16 + width < area.width ? x + 16 : x - 16 - width;
    this.tooltip.style.translate = `${Math.max(0, left)}px ${clamp(y - height / 2, 0, area.height - height)}px`;
  }
}
