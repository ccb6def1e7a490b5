// Checkpoints as buttons along a chart's axis, from which to fork.

import { arrange, box, button, isEnabled, setEnabled, setText, span } from "./dom.js";
import { grouped } from "./numbers.js";

export class Checkpoints {
  constructor(plot, onFork) {
    this.buttons = new Map();
    this.row = box("checkpoints");
    this.text = span("");
    this.fork = button("primary", "", "Start a new run with the settings above", () => {
      if (!isEnabled(this.fork)) return;
      onFork(this.step);
      this.close();
    });
    const cancel = button("", "Cancel", "", () => this.close());
    this.offer = box("offer", this.text, this.fork, cancel);
    this.offer.hidden = true;
    this.offer.onkeydown = (event) => event.key === "Escape" && this.close();
    plot.append(this.row, this.offer);
  }

  close() {
    this.offer.hidden = true;
    this.buttons.get(this.step)?.focus({ preventScroll: true });
  }

  open(step) {
    this.step = step;
    setText(this.text, this.buttons.get(step).title);
    setText(this.fork, `Fork from step ${grouped(step)}`);
    this.offer.hidden = false;
    this.fork.focus({ preventScroll: true });
  }

  /** `pixelOf` gives a step's place on the chart, or null if it is out of view. */
  show({ checkpoints, best, valid }, pixelOf) {
    const kept = new Map();
    for (const [step, names] of checkpoints ?? []) {
      if (pixelOf(step) === null) continue;
      const node = this.buttons.get(step) ?? button("diamond", "", "", () => this.open(step));
      node.title = `Checkpoint at step ${grouped(step)}${names && ` (${names})`}`;
      node.classList.toggle("livefit-best", step === best);
      node.style.left = `${pixelOf(step)}px`;
      kept.set(step, node);
    }
    this.buttons = kept;
    arrange(this.row, [...kept.values()]);
    setEnabled(this.fork, valid.includes("fork"));
    if (!kept.has(this.step)) this.offer.hidden = true;
  }
}
