// Where a slice is painted: its zoom, its axes, and what the pointer does with each tool.

import { box, element, oncePerFrame } from "../shared/dom.js";
import { drawAxes, scale, surface } from "../shared/frame.js";
import { clamp } from "../shared/numbers.js";
import { coordinateTicks } from "../shared/survey-axes.js";
import { Sheet } from "./sheet.js";
import { Stroke } from "./strokes.js";

const MOST_PIXELS_A_SAMPLE = 64;
const NEAR_PIXELS = 7;

export class Easel {
  /** `owner` has the `tool`, the brush's `radius` and `value`, and takes strokes and pointing. */
  constructor(owner, label) {
    Object.assign(this, { owner, sheet: new Sheet(), corners: [], zoom: 1, centre: [0.5, 0.5] });
    [this.rulers, this.guides] = [element("canvas", "rulers"), element("canvas", "guides")];
    this.ring = element("i", "ring", { hidden: true });
    const focusable = { tabIndex: 0, role: "application", ariaLabel: label };
    this.stage = element("div", "paper", focusable, this.sheet.node, this.guides, this.ring);
    this.node = box("easel", this.rulers, this.stage);
    this.redraw = oncePerFrame(() => this.draw());
    this.redrawGuides = oncePerFrame(() => this.drawGuides());
    this.listen();
  }

  /** Compute the pixels for each sample, and where the first sample begins. */
  layOut() {
    const room = [this.stage.clientWidth, this.stage.clientHeight];
    const size = [this.sheet.width, this.sheet.height];
    let fit = room.map((pixels, n) => pixels / size[n]);
    if (this.keepsAspect) fit = fit.map(() => Math.min(...fit));
    this.zoom = clamp(this.zoom, 1, Math.max(1, MOST_PIXELS_A_SAMPLE / Math.min(...fit)));
    this.scale = fit.map((each) => each * this.zoom);
    this.origin = room.map((pixels, n) => {
      const whole = size[n] * this.scale[n];
      const half = Math.min(0.5, pixels / whole / 2);
      this.centre[n] = clamp(this.centre[n], half, 1 - half);
      return pixels / 2 - this.centre[n] * whole;
    });
  }

  pixelOf(event) {
    // A stroke does not jump if the page moves under it.
    const { left, top } = this.drag ? this.pressedAt : this.stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  toSamples(pixel) {
    return pixel.map((at, n) => (at - this.origin[n]) / this.scale[n]);
  }

  toPixels(place) {
    return place.map((at, n) => this.origin[n] + at * this.scale[n]);
  }

  pan(pixels) {
    const size = [this.sheet.width, this.sheet.height];
    this.centre = this.centre.map((at, n) => at - pixels[n] / this.scale[n] / size[n]);
    this.layOut();
    this.redraw();
  }

  zoomBy(factor, pixel = [this.stage.clientWidth / 2, this.stage.clientHeight / 2]) {
    const place = this.toSamples(pixel);
    this.zoom *= factor;
    this.layOut();
    this.pan(this.toPixels(place).map((at, n) => pixel[n] - at));
  }

  listen() {
    const { stage } = this;
    stage.onpointerdown = (event) => {
      if (!this.origin || this.drag) return;
      event.preventDefault();
      stage.focus({ preventScroll: true });
      if (this.owner.isAsking) return; // another slice is about to take this one's place
      this.pressedAt = stage.getBoundingClientRect();
      stage.setPointerCapture(event.pointerId);
      this.press(this.pixelOf(event), event.button > 0 || this.owner.isPanning);
      this.drag.id = event.pointerId;
    };
    stage.onpointermove = (event) => {
      if (!this.origin || (this.drag && this.drag.id !== event.pointerId)) return;
      const all = event.getCoalescedEvents?.() ?? [];
      for (const each of all.length ? all : [event]) this.move(this.pixelOf(each));
      this.hover(this.pixelOf(event));
    };
    stage.onpointerup = stage.onpointercancel = (event) => {
      if (this.drag?.id === event.pointerId) this.release();
    };
    stage.onpointerleave = () => this.hover(null);
    stage.ondblclick = () => this.closePolygon();
    stage.oncontextmenu = (event) => {
      event.preventDefault();
      event.stopPropagation();
    };
    const onWheel = (event) => {
      // Until it is clicked, the wheel scrolls the notebook.
      if (!this.origin || !(event.ctrlKey || this.owner.node.matches(":focus-within"))) return;
      event.preventDefault();
      this.zoomBy(
        2 ** clamp(-event.deltaY / (event.deltaMode ? 8 : 240), -1, 1),
        this.pixelOf(event),
      );
    };
    stage.addEventListener("wheel", onWheel, { passive: false });
  }

  press(pixel, isPan) {
    const { tool } = this.owner;
    const place = this.toSamples(pixel);
    this.drag = { pixel, place, isPan: isPan || tool === "pan", isLasso: !this.corners.length };
    if (this.drag.isPan) return;
    if (tool === "brush" || tool === "eraser") {
      this.stroke = new Stroke(this.sheet.width, this.sheet.height);
      this.move(pixel);
    } else if (this.corners.length > 2 && this.isNear(this.corners[0], pixel)) this.closePolygon();
    else this.addCorner(pixel);
  }

  move(pixel) {
    const { drag, stroke, owner } = this;
    if (!drag) return;
    const place = this.toSamples(pixel);
    if (drag.isPan) this.pan(pixel.map((at, n) => at - drag.pixel[n]));
    else if (stroke) {
      const within = stroke.addLine(drag.place, place, owner.radius, this.scale);
      this.sheet.drawLabels(stroke, owner.value, within);
    } else if (this.corners.length) this.addCorner(pixel);
    Object.assign(drag, { pixel, place });
  }

  release() {
    const { drag, stroke } = this;
    this.drag = this.stroke = null;
    if (stroke) this.owner.finish(stroke);
    else if (drag && !drag.isPan && drag.isLasso && this.corners.length > 3) this.closePolygon();
  }

  isNear(place, pixel) {
    return Math.hypot(...this.toPixels(place).map((at, n) => at - pixel[n])) < NEAR_PIXELS;
  }

  addCorner(pixel) {
    const last = this.corners.at(-1);
    if (!last || !this.isNear(last, pixel)) this.corners.push(this.toSamples(pixel));
    this.redrawGuides();
  }

  closePolygon() {
    if (this.corners.length < 3) return;
    const stroke = new Stroke(this.sheet.width, this.sheet.height);
    stroke.addPolygon(this.corners);
    this.dropPolygon();
    this.owner.finish(stroke);
  }

  dropPolygon(corners = Number.POSITIVE_INFINITY) {
    this.corners.splice(-corners);
    this.redrawGuides();
  }

  hover(pixel) {
    const { tool, radius } = this.owner;
    this.pointer = pixel;
    this.ring.hidden = !pixel || !["brush", "eraser"].includes(tool);
    this.owner.point(pixel && this.toSamples(pixel).map(Math.floor));
    if (!pixel) return;
    const [width, transform] = [
      `${2 * radius}px`,
      `translate(${pixel.map((at) => `${at - radius}px`)})`,
    ];
    Object.assign(this.ring.style, { width, height: width, transform });
    if (this.corners.length) this.redrawGuides();
  }

  draw() {
    if (!this.axes || !this.stage.clientWidth) return;
    this.layOut();
    const { style } = this.sheet.node;
    style.transform = `translate(${this.origin.map((at) => `${at}px`)}) scale(${this.scale})`;
    style.imageRendering = Math.max(...this.scale) < 2 ? "auto" : "pixelated";
    const canvas = surface(this.rulers);
    const { offsetLeft: left, clientWidth: width, clientHeight: height } = this.stage;
    const [first, last] = [this.toSamples([0, 0]), this.toSamples([width, height])];
    const x = scale(first[0] - 0.5, last[0] - 0.5, left, left + width);
    const y = scale(first[1] - 0.5, last[1] - 0.5, 0, height);
    const ticks = ({ low, high }, axis, count) =>
      coordinateTicks(
        axis,
        Math.max(0, Math.ceil(low)),
        Math.min(axis.size - 1, Math.floor(high)),
        count,
      );
    const [across, down] = this.axes;
    drawAxes(canvas, x, y, ticks(x, across, width / 60), ticks(y, down, height / 45), false);
    const { pen, ink } = canvas;
    Object.assign(pen, { fillStyle: ink, textAlign: "center", textBaseline: "top" });
    pen.fillText(across.label, left + width / 2, height + 19);
    pen.rotate(-Math.PI / 2);
    pen.fillText(down.label, -height / 2, 1);
    this.drawGuides();
  }

  drawGuides() {
    if (!this.origin) return;
    const { pen, height } = surface(this.guides);
    const outline = (places, caption, dashes = []) => {
      pen.beginPath();
      for (const place of places) pen.lineTo(...this.toPixels(place));
      for (const [strokeStyle, lineWidth] of [
        ["#000a", 3.5],
        ["white", 1.5],
      ]) {
        Object.assign(pen, { strokeStyle, lineWidth }).stroke();
        pen.setLineDash(dashes);
      }
      pen.setLineDash([]);
      if (!caption) return;
      const [left, top] = this.toPixels(places[0]);
      const length = pen.measureText(caption).width + 10;
      const at = [clamp(left, 0, this.stage.clientWidth - length), clamp(top - 19, 0, height - 18)];
      Object.assign(pen, { fillStyle: "#000c" }).fillRect(...at, length, 17);
      Object.assign(pen, { fillStyle: "white" }).fillText(caption, at[0] + 5, at[1] + 12);
    };
    const frame = ([[left, right], [top, bottom]]) => [
      [left, top],
      [right, top],
      [right, bottom],
      [left, bottom],
      [left, top],
    ];
    if (this.held) outline(frame(this.held), "Held out: scored, and not trained on", [6, 5]);
    if (this.place) outline(frame(this.place), "Label here");
    if (!this.corners.length) return;
    const next = this.pointer ? [this.toSamples(this.pointer)] : [];
    outline([...this.corners, ...next, this.corners[0]]);
  }
}
