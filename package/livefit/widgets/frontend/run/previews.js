// The pictures of input, target, prediction and error, with a slider back through training.

import { box, classKeys, element, setText, span, whenChanged } from "../shared/dom.js";
import { grouped } from "../shared/numbers.js";

export class Previews {
  constructor() {
    const slider = { type: "range", min: 0, ariaLabel: "Step of the predictions" };
    this.slider = element("input", "", { ...slider, oninput: () => this.choose() });
    this.moment = span("moment muted");
    this.strip = box("strip");
    this.panels = new Map();
    const heading = box(
      "chart-heading",
      element("b", "", {}, "Predictions"),
      this.slider,
      this.moment,
    );
    const legend = box("legend");
    this.showLegend = whenChanged((classes) => legend.replaceChildren(...classKeys(classes)));
    this.node = box("previews", heading, this.strip, legend);
    this.chosen = null;
  }

  /** At its right end, the slider follows the latest picture. */
  choose() {
    const steps = this.part.state.previews;
    this.chosen = this.slider.value < steps.length - 1 ? steps[this.slider.value] : null;
    this.part.send("preview", { step: this.chosen });
  }

  show(part) {
    if (part !== this.part) this.chosen = null;
    this.part = part;
    const [preview, steps] = [part.latest.preview, part.state.previews ?? []];
    this.node.hidden = !preview || !steps.length;
    if (this.node.hidden) return;
    this.slider.max = steps.length - 1;
    this.slider.value = steps.findLastIndex((step) => step <= (this.chosen ?? Infinity));
    setText(this.moment, `step ${grouped(preview.step)}`);
    if (this.strip.dataset.kind !== preview.kind) {
      this.panels.clear();
      this.strip.replaceChildren();
    }
    this.strip.dataset.kind = preview.kind;
    this.showLegend(preview.legend);
    for (const { name, ramp, ends, caption } of preview.panels) {
      const panel = this.panels.get(name) ?? this.addPanel(name);
      if (panel.blob !== part.images[name]) {
        URL.revokeObjectURL(panel.image.src);
        panel.blob = part.images[name];
        panel.image.src = URL.createObjectURL(panel.blob);
      }
      panel.ramp.style.background = `linear-gradient(90deg, ${ramp.join()})`;
      for (const side of [0, 1]) setText(panel.limits.children[side], ends[side]);
      if (caption) this.showCaption(panel, ...caption);
    }
  }

  showCaption({ image, limits }, truth, predicted) {
    const node = image.parentNode;
    setText(node.firstChild, predicted);
    setText(limits.firstChild, truth === predicted ? "✓" : `✗ truly ${truth}`);
    node.dataset.isRight = truth === predicted;
    node.title = image.alt = `Predicted ${predicted}, truly ${truth}`;
  }

  addPanel(name) {
    const title = name[0].toUpperCase() + name.slice(1);
    const panel = {
      image: element("img", name.split(" ")[0], { alt: title }),
      ramp: box("ramp"),
      limits: box("limits", span(""), span("")),
    };
    this.strip.append(box("panel", box("panel-title", title), ...Object.values(panel)));
    this.panels.set(name, panel);
    return panel;
  }
}
