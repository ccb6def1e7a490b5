// Checkpoints as buttons along a chart's axis, from which to fork or to which to rewind.

import { arrange, box, button, isEnabled, setEnabled, setText, span } from "../shared/dom.js";
import { grouped } from "../shared/numbers.js";

export class Checkpoints {
  constructor(plot, onChoose) {
    this.buttons = new Map();
    this.row = box("checkpoints");
    this.text = span("");
    const choose = (action) => () => {
      if (!isEnabled(this[action])) return;
      onChoose(action, this.step);
      this.close();
    };
    this.fork = button("primary", "", "Start a new run with the settings above", choose("fork"));
    this.rewind = button("", "Rewind", "Give up the later steps of this run", choose("rewind"));
    const cancel = button("", "Cancel", "", () => this.close());
    this.offer = box("offer", this.text, this.fork, this.rewind, cancel);
    this.offer.hidden = true;
    this.offer.addEventListener("keydown", (event) => event.key === "Escape" && this.close());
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
    const later = this.steps.filter((each) => each > step).length;
    const loss = `, and drop ${later} later checkpoint${later > 1 ? "s" : ""}`;
    setText(this.rewind, `Rewind${later ? loss : ""}`);
    this.offer.hidden = false;
    const room = this.offer.parentNode.clientWidth - this.offer.offsetWidth - 8;
    const middle = this.buttons.get(step).offsetLeft - this.offer.offsetWidth / 2;
    this.offer.style.left = `${Math.max(0, Math.min(room, middle))}px`;
    this.fork.focus({ preventScroll: true });
  }

  /** `pixelOf` gives a step's place on the chart, or null if it is out of view. */
  show({ checkpoints, best, valid }, pixelOf) {
    const kept = new Map();
    this.steps = (checkpoints ?? []).map(([step]) => step);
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
    for (const action of ["fork", "rewind"]) setEnabled(this[action], valid.includes(action));
    if (!kept.has(this.step)) this.offer.hidden = true;
  }
}
