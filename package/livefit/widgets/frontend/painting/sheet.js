// The slice that is painted on, as a stack of images with one pixel for each sample.

import { box, element } from "../shared/dom.js";
import { clamp } from "../shared/numbers.js";
import { fromRuns, UNLABELLED } from "./strokes.js";

const MIDDLE_SHADE = 127;
const NO_DATA = 255;
const DOUBT_LEVELS = 15;

const packed = (red, green, blue, alpha) =>
  ((alpha << 24) | (blue << 16) | (green << 8) | red) >>> 0;

function classPalette(classes, alpha) {
  const palette = new Uint32Array(256);
  classes.forEach(([, colour], n) => {
    const number = Number.parseInt(colour.slice(1), 16);
    palette[n] = packed(number >> 16, (number >> 8) & 255, number & 255, alpha);
  });
  return palette;
}

class Film {
  constructor() {
    this.canvas = element("canvas");
  }

  resize(width, height) {
    if (this.image?.width === width && this.image.height === height) return;
    Object.assign(this.canvas, { width, height });
    this.image = new ImageData(width, height);
    this.pixels = new Uint32Array(this.image.data.buffer);
  }

  expose(colourAt, [left, top, right, bottom] = [0, 0, this.image.width, this.image.height]) {
    const { pixels, image } = this;
    for (let y = top; y < bottom; y++) {
      for (let x = left, n = y * image.width + left; x < right; x++, n++)
        pixels[n] = colourAt(n, x, y);
    }
    this.canvas.getContext("2d").putImageData(image, 0, 0, left, top, right - left, bottom - top);
  }
}

export class Sheet {
  constructor() {
    this.films = { amplitudes: new Film(), overlay: new Film(), labels: new Film() };
    this.node = box("sheet", ...Object.values(this.films).map(({ canvas }) => canvas));
    this.contrast = 1;
    this.setClasses([]);
  }

  setClasses(classes) {
    this.palettes = [255, 235, 110].map((alpha) => classPalette(classes, alpha));
  }

  setSlice({ shape: [channels, height, width], buffers }) {
    const size = width * height;
    Object.assign(this, { channels, width, height, size, shades: new Uint8Array(buffers[0]) });
    Object.assign(this.node.style, { width: `${width}px`, height: `${height}px` });
    for (const film of Object.values(this.films)) film.resize(width, height);
    [this.painted, this.accepted] = [0, 1].map(() => new Uint8Array(size).fill(UNLABELLED));
    this.predicted = this.doubt = null;
    this.drawAmplitudes();
  }

  /** `unsaved` are the strokes that the kernel's labels do not have yet. */
  setLabels(buffers, unsaved) {
    if (buffers) [this.painted, this.accepted] = buffers.map((each) => fromRuns(each, this.size));
    for (const { tool, runs } of unsaved) {
      const layers = [tool !== "accept" && this.painted, tool !== "paint" && this.accepted];
      for (const layer of layers.filter(Boolean)) {
        for (let n = 0; n < runs.length; n += 3)
          layer.fill(runs[n + 2], runs[n], runs[n] + runs[n + 1]);
      }
    }
  }

  setOverlay(buffers) {
    [this.predicted, this.doubt] = buffers.map((each) => fromRuns(each, this.size));
  }

  hasData(place) {
    return this.shades[place] !== NO_DATA;
  }

  drawAmplitudes() {
    const { shades, size, channels } = this;
    const levels = Uint8Array.from({ length: 256 }, (_, shade) =>
      clamp(127.5 + (shade - MIDDLE_SHADE) * 1.5 * this.contrast, 0, 255),
    );
    const next = channels === 3 ? size : 0;
    this.films.amplitudes.expose((n) =>
      shades[n] === NO_DATA
        ? 0
        : packed(levels[shades[n]], levels[shades[n + next]], levels[shades[n + 2 * next]], 255),
    );
  }

  drawOverlay(showsDoubt) {
    const { predicted, doubt } = this;
    const heat = Uint32Array.from({ length: DOUBT_LEVELS + 1 }, (_, level) => {
      const share = level / DOUBT_LEVELS;
      return packed(255 * Math.min(1, 2 * share), 235 * share ** 2, 70 * (1 - share), 255);
    });
    const [values, palette] = showsDoubt ? [doubt, heat] : [predicted, this.palettes[0]];
    this.films.overlay.expose(values ? (n) => palette[values[n]] : () => 0);
  }

  /** Accepted labels are striped. `stroke` is being drawn, with the class `value`. */
  drawLabels(stroke, value, within) {
    const { painted, accepted } = this;
    const [, strong, faint] = this.palettes;
    this.films.labels.expose((n, x, y) => {
      if (stroke?.covered[n]) return strong[value];
      return painted[n] === UNLABELLED
        ? ((x + y) & 4 ? strong : faint)[accepted[n]]
        : strong[painted[n]];
    }, within);
  }
}
