// The trace that was clicked, beside its amplitude spectrum.

import { box, element, setText, span, swatch } from "../shared/dom.js";
import { drawAxes, scale, strokeLine, surface, valueAxis, widest } from "../shared/frame.js";
import { readable, roundTicks } from "../shared/numbers.js";
import { coordinateTicks, placeName } from "../shared/survey-axes.js";

const TRACE_COLOURS = { Original: "#8b8b8b", Target: "#3b82f6", Prediction: "#f97316" };

function plotSamples(node, lines, [first, last], ticksFor, label) {
  const canvas = surface(node);
  const { pen, width, height, ink } = canvas;
  const finite = lines.flatMap(({ values }) =>
    [...values.slice(first, last + 1)].filter(Number.isFinite),
  );
  const [least, most] = [Math.min, Math.max].map((pick) => finite.reduce((a, b) => pick(a, b), 0));
  const values = valueAxis(least, most, 4, false);
  const x = scale(first, Math.max(last, first + 1), widest(pen, values.ticks) + 10, width - 4);
  const y = scale(values.low, values.high, height - 34, 4);
  drawAxes(canvas, x, y, ticksFor((x.to - x.from) / 60), values.ticks);
  for (const { name, values: samples } of lines) {
    Object.assign(pen, {
      strokeStyle: TRACE_COLOURS[name],
      lineWidth: name === "Target" ? 2 : 1.1,
    });
    strokeLine(
      pen,
      last - first + 1,
      (n) => x(first + n),
      (n) => y(samples[first + n]),
    );
  }
  Object.assign(pen, { fillStyle: ink, textAlign: "center", textBaseline: "top" });
  pen.fillText(label, (x.from + x.to) / 2, y.from + 19);
}

export class TracePanel {
  constructor() {
    this.canvases = [element("canvas"), element("canvas")];
    this.title = element("b");
    this.legend = span("values");
    this.peak = span("values muted");
    const headings = [
      box("chart-heading", this.title, this.legend),
      box("chart-heading", element("b", "", {}, "Amplitude spectrum"), this.peak),
    ];
    const halves = headings.map((heading, n) => box("", heading, box("plot", this.canvases[n])));
    this.node = box("trace", ...halves);
  }

  /** `times` are the first and the last position that the slices show along time. */
  paint(trace, axes, times) {
    const { index, names, buffers, frequencyStep, frequencyLabel } = trace;
    const linesAt = (offset) =>
      names.map((name, n) => ({ name, values: new Float32Array(buffers[2 * n + offset]) }));
    const places = index.map((position, n) => axes[n].size > 1 && placeName(axes[n], position));
    setText(this.title, places.filter(Boolean).join(", ") || "Trace");
    const legend = names.map((name) => span("", swatch(TRACE_COLOURS[name]), name));
    this.legend.replaceChildren(...(names.length > 1 ? legend : []));
    const time = axes.at(-1);
    const timeTicks = (count) => coordinateTicks(time, ...times, count);
    plotSamples(this.canvases[0], linesAt(0), times, timeTicks, time.label);

    const spectra = linesAt(1);
    const { values } = spectra[0];
    const last = values.length - 1;
    const ticksFor = (count) =>
      roundTicks(0, last * frequencyStep, count).map((tick) => [
        tick / frequencyStep,
        readable(tick),
      ]);
    plotSamples(this.canvases[1], spectra, [0, last], ticksFor, frequencyLabel);
    const peak = values.reduce((best, value, n) => (value > values[best] ? n : best), 0);
    const unit = frequencyLabel.match(/\((.*)\)/)[1];
    const text = `peak at ${readable(peak * frequencyStep, 3)} ${unit}`;
    setText(
      this.peak,
      Number.isNaN(values[0]) ? "this trace is missing" : values[peak] ? text : "",
    );
  }
}
