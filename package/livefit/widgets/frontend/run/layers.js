// Each layer's gradient norm, weight norm and update ratio over time, as small curves.

import { box, element, morph, setText, span } from "../shared/dom.js";
import { clamp, grouped, readable } from "../shared/numbers.js";

const QUANTITIES = ["gradient norm", "weight norm", "update ratio"];
const SVG = "http://www.w3.org/2000/svg";

/**
 * A log scale of at least a decade, so that a steady value looks steady.
 * Measurements are evenly spaced, so that each of the close ones in a blow-up can be pointed at.
 */
function sparkline(values) {
  const logs = values.map(Math.log10);
  const known = logs.filter(Number.isFinite);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const [middle, height] = [(least + most) / 2, Math.max(1, most - least)];
  const across = (n) => (100 * n) / (values.length - 1 || 1);
  const points = logs.flatMap((log, n) =>
    Number.isFinite(log)
      ? `${across(n).toFixed(1)},${(10 - (18 * (log - middle)) / height).toFixed(1)}`
      : [],
  );
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS(SVG, tag));
  svg.setAttribute("viewBox", "0 0 100 20");
  svg.setAttribute("preserveAspectRatio", "none");
  line.setAttribute("points", points.join(" "));
  svg.append(line);
  return svg;
}

export class LayersPane {
  constructor() {
    this.moment = span("muted");
    this.head = element("tr");
    this.body = element("tbody");
    const headings = ["layer", ...QUANTITIES].map((name) => element("th", "", {}, name));
    this.head.append(...headings);
    const table = element(
      "table",
      "table norms",
      {},
      element("thead", "", {}, this.head),
      this.body,
    );
    this.node = box("", box("tools", this.moment), box("scores", table));
    this.body.onpointermove = ({ target, clientX }) => {
      const area = target.closest("td")?.querySelector("svg")?.getBoundingClientRect();
      this.point(area ? clamp((clientX - area.left) / area.width, 0, 1) : 1);
    };
    this.body.onpointerleave = () => this.point(1);
    this.share = 1;
  }

  show(content) {
    if (content === this.content) return;
    this.content = content;
    const { steps, names, buffers } = content;
    const all = new Float32Array(buffers[0]);
    this.values = names.map((_, layer) =>
      QUANTITIES.map((_, kind) => steps.map((_, n) => all[3 * (layer * steps.length + n) + kind])),
    );
    const rows = names.map((name, layer) => {
      const cell = (values) => element("td", "", {}, box("norm", sparkline(values), span("")));
      return element(
        "tr",
        "",
        {},
        element("td", "", { title: name }, name),
        ...this.values[layer].map(cell),
      );
    });
    morph(this.body, rows);
    this.point(this.share);
  }

  /** Show the values of the measurement that is nearest to a share of the curves' width. */
  point(share) {
    const { steps, names, frozen } = this.content;
    const at = Math.round(share * (steps.length - 1));
    this.share = share;
    const range = `The curves run from step ${grouped(steps[0])} to ${grouped(steps.at(-1))}, on log scales`;
    setText(
      this.moment,
      steps.length
        ? `Values at step ${grouped(steps[at])}. ${range}.`
        : "They are measured once training begins.",
    );
    this.body.querySelectorAll(".livefit-norm > span").forEach((node, n) => {
      const [layer, kind] = [Math.floor(n / 3), n % 3];
      const value = this.values[layer][kind][at];
      const blank = !kind && frozen.includes(names[layer]) ? "frozen" : "–";
      setText(node, value < 0 ? blank : readable(value, 3));
      node.classList.toggle("livefit-warning", (!kind && value === 0) || !Number.isFinite(value));
    });
  }
}
