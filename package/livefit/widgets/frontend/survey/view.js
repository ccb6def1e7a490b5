// The browser of a survey: which slice is shown, where it is zoomed, and what the pointer is on.

import {
  box,
  button,
  choice,
  element,
  onCommit,
  oncePerFrame,
  setText,
  span,
} from "../shared/dom.js";
import { coordinateText, nearestPosition, placeName } from "../shared/survey-axes.js";
import { Overlay } from "./overlay.js";
import { SlicePanel } from "./slice.js";
import { TracePanel } from "./trace.js";

export default class SurveyBrowser {
  constructor() {
    this.node = box("survey");
    this.repaint = oncePerFrame(() => this.paint());
    this.resizing = new ResizeObserver(this.repaint);
    this.resizing.observe(this.node);
    this.pointer = null;
  }

  dispose() {
    this.resizing.disconnect();
  }

  get gain() {
    return 2 ** (this.clip.value / 8);
  }

  build({ axes, directions, scales, maps, legend, buffers }, { index, panels }) {
    this.axes = axes;
    this.palettes = new Map(maps.map((name, n) => [name, new Uint32Array(buffers[n])]));
    this.positions = index.map((item, n) => (Array.isArray(item) ? axes[n].size >> 1 : item));
    this.windows = index.map((item, n) =>
      Array.isArray(item) ? item.slice(0, 2) : [0, axes[n].size],
    );
    this.spread = axes.map((_, n) => n).filter((n) => Array.isArray(index[n]));
    const names = directions.map((n) => [n, axes[n].name.replace("Time", "Time slice")]);
    const direction = choice("Direction", names, (chosen) => {
      this.spread = directions.filter((n) => n !== chosen);
      this.ask();
    });
    direction.show(directions.find((n) => !this.spread.includes(n)));
    this.steppers = axes.map((axis, n) => this.stepper(axis, n));
    const slider = { type: "range", min: -32, max: 24, value: 0, ariaLabel: "Clip" };
    this.clip = element("input", "", { ...slider, oninput: this.repaint });
    this.whole = button("primary", "Show all", "Undo the zoom", () => {
      this.zoom(null);
      this.panels[0].plot.focus({ preventScroll: true });
    });
    const colours = {};
    for (const [name, [map, ...limits]] of Object.entries(scales)) colours[name] = { map, limits };
    colours.prediction = colours.target;
    this.panels = panels.map(({ name, title }) => new SlicePanel(this, title, colours[name]));
    this.panels[0].overlay = scales.overlay && new Overlay(this, legend, scales.overlay);
    this.place = span("place");
    this.caption = element("b");
    this.trace = new TracePanel();
    const strip = box("slices", ...this.panels.map((panel) => panel.node));
    strip.dataset.count = panels.length;
    const clip = element("label", "smoothing", {}, "Clip", this.clip);
    this.node.replaceChildren(
      box(
        "tools",
        names.length > 0 && direction.node,
        ...this.steppers.map(({ node }) => node),
        clip,
      ),
      strip,
      this.panels[0].overlay?.node ?? "",
      box("tools readout", this.place, this.caption, this.whole),
      this.trace.node,
    );
  }

  stepper(axis, number) {
    const slider = element("input", "", {
      type: "range",
      max: axis.size - 1,
      ariaLabel: axis.label,
    });
    const field = element("input", "", { type: "text", ariaLabel: `Go to ${axis.label}` });
    const go = (position) => {
      this.positions[number] = slider.value = position;
      field.value = coordinateText(axis, position);
      slider.setAttribute("aria-valuetext", placeName(axis, position));
    };
    const choose = (position) => {
      go(position);
      this.ask();
    };
    slider.oninput = () => choose(Number(slider.value));
    onCommit(field, () => {
      const typed = Number.parseFloat(field.value);
      choose(Number.isFinite(typed) ? nearestPosition(axis, typed) : this.positions[number]);
    });
    go(this.positions[number]);
    return { node: box("stepper", span("muted", axis.label), slider, field) };
  }

  /** Ask for one slice at a time, so that a slow file does not fall behind the slider. */
  ask() {
    this.isBehind = this.isAsking;
    if (this.isAsking) return;
    const index = this.axes.map((_, n) =>
      this.spread.includes(n) ? this.windows[n] : this.positions[n],
    );
    this.part.send("slice", { index });
    this.part.link.askedAt = performance.now();
    this.isAsking = true;
    this.node.classList.add("livefit-loading");
  }

  zoom(corners) {
    this.windows = this.windows.map((window, n) => {
      const side = this.sides.findIndex(({ number }) => number === n);
      if (!corners) return [0, this.axes[n].size];
      if (side < 0) return window;
      const ends = corners.map((cell) => this.positionOf(cell, side));
      return [Math.min(...ends), Math.max(...ends) + 1];
    });
    this.ask();
  }

  positionOf(cell, side) {
    return this.sides[side].start + this.sides[side].step * cell[side];
  }

  indexOf(cell) {
    const index = [...this.slices.index];
    for (const side of [0, 1]) index[this.sides[side].number] = this.positionOf(cell, side);
    return index;
  }

  pickTrace(cell) {
    this.part.send("trace", { index: this.indexOf(cell).slice(0, -1) });
  }

  point(cell) {
    this.pointer = cell;
    for (const panel of this.panels) if (panel.scales) panel.showPointer(cell);
    const index = cell ? this.indexOf(cell) : this.slices.index;
    const isNamed = (n) => !Array.isArray(index[n]) && this.axes[n].size > 1;
    const places = this.axes.map((axis, n) => isNamed(n) && placeName(axis, index[n]));
    const hint = !cell && "click for a trace and its spectrum, drag to zoom";
    setText(this.place, [...places, hint].filter(Boolean).join(" · "));
  }

  show(part) {
    const { survey, slices, trace } = part.latest;
    const trouble = part.link.parts.card.state.trouble;
    this.part = part;
    if (!slices) return;
    if (!this.axes) this.build(survey, slices);
    if (slices !== this.slices || trouble) {
      part.link.askedAt = null;
      this.isAsking = false;
      this.node.classList.toggle("livefit-loading", Boolean(trouble));
      if (this.isBehind) this.ask();
    }
    if (slices === this.slices && trace === this.picked) return;
    Object.assign(this, { slices, picked: trace });
    const spread = this.axes.map((_, n) => n).filter((n) => Array.isArray(slices.index[n]));
    const sides = spread.map((number) => {
      const [start, stop, step] = slices.index[number];
      const count = Math.ceil((stop - start) / step);
      return {
        number,
        axis: this.axes[number],
        start,
        step,
        count,
        last: start + step * (count - 1),
      };
    });
    if (JSON.stringify(sides) !== JSON.stringify(this.sides)) this.pointer = null;
    this.sides = sides;
    this.paint();
  }

  paint() {
    if (!this.slices || !this.node.clientWidth) return;
    const { index, buffers, caption } = this.slices;
    const isOnSlice = this.picked?.index.every(
      (at, n) => Array.isArray(index[n]) || index[n] === at,
    );
    const marked = isOnSlice && this.sides.map(({ number }) => this.picked.index[number]);
    this.steppers.forEach(({ node }, n) => {
      node.hidden = Array.isArray(index[n]) || this.axes[n].size < 2;
    });
    const { overlay } = this.panels[0];
    if (overlay) overlay.values = new Float32Array(buffers.at(-1));
    this.panels.forEach((panel, n) => {
      panel.paint(new Float32Array(buffers[n]), marked);
    });
    setText(this.caption, caption);
    this.whole.hidden = this.windows.every(([from, to], n) => to - from === this.axes[n].size);
    this.trace.node.hidden = !this.picked;
    const [first, end] = this.windows.at(-1);
    if (this.picked) this.trace.paint(this.picked, this.axes, [first, end - 1]);
    this.point(this.pointer);
  }
}
