// The result of a range test: the loss against the learning rate, and a button to take the rate.

import { box, button, element, setText, span } from "../shared/dom.js";
import { drawAxes, scale, strokeLine, surface, valueAxis, widest } from "../shared/frame.js";
import { logTicks, readable } from "../shared/numbers.js";

export class RateSearch {
  constructor(onChoose) {
    this.canvas = element("canvas");
    this.use = button("primary", "", "Put this rate into the field", () => onChoose(this.text));
    this.note = span("values muted");
    const heading = box("chart-heading", element("b", "", {}, "Range test"), this.note, this.use);
    this.node = box("rate-search", heading, box("plot", this.canvas));
  }

  show(found) {
    this.node.hidden = !found;
    if (!found) return;
    const { points, suggestion } = found;
    this.text = String(Number(suggestion?.toPrecision(2)));
    this.use.hidden = !suggestion;
    setText(this.use, `Use ${this.text}`);
    setText(
      this.note,
      suggestion ? "smoothed loss by learning rate" : "The loss never clearly fell.",
    );
    const canvas = surface(this.canvas);
    if (points.length < 2) return;
    const { pen, width, height } = canvas;
    const [rates, losses] = [0, 1].map((side) => points.map((point) => point[side]));
    // The last steps may have blown up, and would flatten all others.
    const [least, early] = [Math.min(...losses), Math.max(...losses.slice(0, -3), losses[0])];
    const values = valueAxis(least, Math.min(Math.max(...losses), 2 * early - least), 4, false);
    const x = scale(rates[0], rates.at(-1), widest(pen, values.ticks) + 10, width - 8, true);
    const y = scale(values.low, values.high, height - 19, 4);
    const ticks = logTicks(x.low, x.high, width / 70).map((tick) => [tick, readable(tick)]);
    drawAxes(canvas, x, y, ticks, values.ticks);
    Object.assign(pen, { strokeStyle: "#3b82f6", lineWidth: 1.8, fillStyle: "#f97316" });
    strokeLine(
      pen,
      rates.length,
      (n) => x(rates[n]),
      (n) => Math.max(-9, y(losses[n])),
    );
    pen.beginPath();
    pen.arc(x(suggestion), y(losses[rates.indexOf(suggestion)]), 4, 0, 7);
    pen.fill();
  }
}
