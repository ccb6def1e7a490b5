// One panel of the browser: a slice as an image, with its axes and its colour scale.

import { box, element, onCommit, onKeys, onPointer, setText, span } from "../shared/dom.js";
import { drawAxes, scale, surface, widest } from "../shared/frame.js";
import { clamp, readable } from "../shared/numbers.js";
import { coordinateTicks } from "../shared/survey-axes.js";

const HELP = "Arrow keys move the pointer, Enter shows its trace, plus zooms, Escape shows all.";

function coloured(values, columns, palette, low, high) {
  const image = new ImageData(columns, values.length / columns);
  const [pixels, last] = [new Uint32Array(image.data.buffer), palette.length - 1];
  const factor = last / (high - low || 1);
  for (let n = 0; n < values.length; n++) {
    const shade = Math.round(clamp((values[n] - low) * factor, 0, last));
    if (!Number.isNaN(shade)) pixels[n] = palette[shade];
  }
  const canvas = element("canvas", "", { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export class SlicePanel {
  /** `colours` has the `map` and the `limits`, and is shared by panels that are to be compared. */
  constructor(browser, title, colours) {
    Object.assign(this, { browser, colours });
    this.canvas = element("canvas");
    this.lines = [element("i", "crosshair"), element("i", "crosshair level")];
    this.selection = element("i", "selection", { hidden: true });
    const focusable = { tabIndex: 0, role: "application", ariaLabel: `${title}. ${HELP}` };
    this.plot = element("div", "plot", focusable, this.canvas, ...this.lines, this.selection);
    this.value = span("values");
    this.maps = element("select", "", { ariaLabel: `Colour map of ${title}` });
    this.maps.append(...[...browser.palettes.keys()].map((name) => new Option(name)));
    this.maps.onchange = () => {
      colours.map = this.maps.value;
      browser.repaint();
    };
    this.ramp = box("ramp");
    this.limits = ["Lowest", "Highest"].map((end, side) => {
      const field = element("input", "", { type: "text", ariaLabel: `${end} value of ${title}` });
      onCommit(field, () => {
        const typed = field.value.trim() ? Number(field.value.replace("−", "-")) : Number.NaN;
        field.setAttribute("aria-invalid", !Number.isFinite(typed));
        if (!Number.isFinite(typed)) return;
        colours.limits[side] = typed / browser.gain;
        browser.repaint();
      });
      return field;
    });
    const heading = box("chart-heading", element("b", "", {}, title), this.value);
    const bar = box("colour-bar", this.ramp, this.limits[0], this.maps, this.limits[1]);
    this.node = box("slice", heading, this.plot, bar);
    this.listen();
  }

  listen() {
    const { browser, plot } = this;
    plot.ondblclick = () => browser.zoom(null);
    plot.onblur = () => browser.point(null);
    onPointer(plot, {
      move: (pixel) => browser.point(this.cellAt(pixel)),
      leave: () => browser.point(null),
      click: (pixel) => browser.pickTrace(this.cellAt(pixel)),
      drop: (start, end) => browser.zoom([this.cellAt(start), this.cellAt(end)]),
      drag: (start, end) => {
        this.selection.hidden = !start;
        if (!start) return;
        const [left, top] = [0, 1].map((n) => `${Math.min(start[n], end[n])}px`);
        const [width, height] = [0, 1].map((n) => `${Math.abs(start[n] - end[n])}px`);
        Object.assign(this.selection.style, { left, top, width, height });
      },
    });
    const here = () => browser.pointer ?? browser.sides.map(({ count }) => count >> 1);
    const inside = (cell) => cell.map((n, side) => clamp(n, 0, browser.sides[side].count - 1));
    const shift = (ways) => (event) =>
      browser.point(inside(here().map((n, side) => n + ways[side] * (event.shiftKey ? 10 : 1))));
    const corner = (way) =>
      inside(here().map((n, side) => n + way * (browser.sides[side].count >> 2)));
    const closer = () => browser.zoom([corner(-1), corner(1)]);
    onKeys(plot, {
      ArrowLeft: shift([-1, 0]),
      ArrowRight: shift([1, 0]),
      ArrowUp: shift([0, -1]),
      ArrowDown: shift([0, 1]),
      Enter: () => browser.pickTrace(here()),
      "+": closer,
      "=": closer,
      "-": () => browser.zoom(null),
      Escape: () => browser.zoom(null),
    });
  }

  /** Return the column and the row of the sample that is drawn at a pixel. */
  cellAt(pixel) {
    return this.browser.sides.map(({ start, step, count }, side) => {
      const position = this.scales[side].inverse(pixel[side]);
      return clamp(Math.round((position - start) / step), 0, count - 1);
    });
  }

  paint(values, picked) {
    this.values = values;
    const { sides, palettes, gain } = this.browser;
    const [across, down] = sides;
    const canvas = surface(this.canvas);
    const { pen, width, height, ink } = canvas;
    const ticksOf = ({ axis, start, last }, count) => coordinateTicks(axis, start, last, count);
    const edges = ({ start, last, step }) => [start - step / 2, last + step / 2];
    const rows = ticksOf(down, height / 40);
    const x = scale(...edges(across), widest(pen, rows) + 24, width - 2);
    const y = scale(...edges(down), 0, height - 34);
    this.scales = [x, y];
    const limits = this.colours.limits.map((limit) => limit * gain);
    const palette = palettes.get(this.colours.map);
    pen.fillStyle = "rgba(128, 128, 128, 0.3)"; // so that a gap differs from a zero
    pen.fillRect(x.from, 0, x.to - x.from, y.to);
    const isEnlarged = x.to - x.from > across.count && y.to > down.count;
    pen.imageSmoothingEnabled = !isEnlarged;
    const area = [x.from, 0, x.to - x.from, y.to];
    pen.drawImage(coloured(values, across.count, palette, ...limits), ...area);
    if (this.overlay) {
      const { values, palette, limits, opacity } = this.overlay;
      pen.globalAlpha = opacity.value / 100;
      pen.drawImage(coloured(values, across.count, palette, ...limits), ...area);
      pen.globalAlpha = 1;
    }
    drawAxes(canvas, x, y, ticksOf(across, (x.to - x.from) / 36), rows, false);
    if (picked && picked[0] >= x.low && picked[0] <= x.high) {
      pen.fillStyle = "#f97316";
      const [top, length] = picked[1] === undefined ? [0, y.to] : [y(picked[1]) - 5, 10];
      pen.fillRect(x(picked[0]) - 0.75, top, 1.5, length);
      if (picked[1] !== undefined) pen.fillRect(x(picked[0]) - 5, top + 4.25, 10, 1.5);
    }
    Object.assign(pen, { fillStyle: ink, textAlign: "center", textBaseline: "top" });
    pen.fillText(across.axis.label, (x.from + x.to) / 2, y.to + 19);
    pen.rotate(-Math.PI / 2);
    pen.fillText(down.axis.label, -y.to / 2, 1);
    this.showColours(palette, limits, x.from);
  }

  showColours(palette, limits, indent) {
    const bytes = new Uint8Array(palette.buffer);
    const stop = (n) =>
      `rgb(${bytes.slice(4 * Math.round((n * (palette.length - 1)) / 16)).slice(0, 3)})`;
    const stops = Array.from({ length: 17 }, (_, n) => stop(n));
    this.ramp.style.background = `linear-gradient(90deg, ${stops.join()})`;
    this.node.style.setProperty("--indent", `${indent}px`);
    this.maps.value = this.colours.map;
    this.limits.forEach((field, side) => {
      const text = readable(limits[side], 3).replaceAll(",", "");
      if (field.dataset.shown === text) return; // the user may be typing
      field.value = field.dataset.shown = text;
      field.removeAttribute("aria-invalid");
    });
  }

  showPointer(cell) {
    const { sides } = this.browser;
    this.lines.forEach((line, side) => {
      line.hidden = !cell;
      if (!cell) return;
      const pixel = this.scales[side](sides[side].start + sides[side].step * cell[side]);
      line.style[side ? "top" : "left"] = `${pixel}px`;
    });
    const place = cell && cell[1] * sides[0].count + cell[0];
    const value = Number.isNaN(this.values[place]) ? "no data" : readable(this.values[place], 5);
    setText(
      this.value,
      cell ? [this.overlay?.textAt(place), value].filter(Boolean).join(" · ") : "",
    );
  }
}
