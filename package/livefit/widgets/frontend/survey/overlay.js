// Classes or values that lie over the first panel of the browser.

import { box, classKeys, element, span } from "../shared/dom.js";
import { readable } from "../shared/numbers.js";

const NO_CLASS = 255;
const UNNAMED_CLASS = "#ffffff";

export class Overlay {
  /** `legend` has each class's name and colour. Without any, the overlay has a colour scale. */
  constructor(browser, legend, [map, ...limits]) {
    this.legend = legend;
    const slider = { type: "range", min: 0, max: 100, value: 45, ariaLabel: "Opacity" };
    this.opacity = element("input", "", { ...slider, oninput: browser.repaint });
    let keys = classKeys(legend);
    if (legend.length) {
      const bytes = new Uint8Array(4 * 256);
      for (let n = 0; n < NO_CLASS; n++) {
        const colour = Number.parseInt((legend[n]?.[1] ?? UNNAMED_CLASS).slice(1), 16);
        bytes.set([colour >> 16, colour >> 8, colour, 255], 4 * n);
      }
      Object.assign(this, { palette: new Uint32Array(bytes.buffer), limits: [0, 255] });
    } else {
      Object.assign(this, { palette: browser.palettes.get(map), limits });
      keys = [
        span(
          "muted",
          `From dark at ${readable(limits[0], 3)} to yellow at ${readable(limits[1], 3)}`,
        ),
      ];
    }
    const label = element("label", "smoothing", {}, "Overlay", this.opacity);
    this.node = box("tools overlay-tools", label, box("legend", ...keys));
  }

  textAt(place) {
    const value = this.values[place];
    if (Number.isNaN(value) || (this.legend.length && value === NO_CLASS)) return "";
    return this.legend.length ? (this.legend[value]?.[0] ?? `class ${value}`) : readable(value, 3);
  }
}
