// Choosing the slice to paint on. Marks under the slider show which slices have labels.

import { box, choice, element, morph, onCommit, setText, span } from "../shared/dom.js";
import { clamp } from "../shared/numbers.js";
import { coordinateText, nearestPosition } from "../shared/survey-axes.js";

export class SlicePicker {
  constructor({ axes, directions }, ask) {
    Object.assign(this, { axes, ask, positions: axes.map((axis) => (axis?.size ?? 0) >> 1) });
    const names = directions.map((n) => [n, axes[n]?.name.replace("Time", "Time slice")]);
    this.direction = choice("Direction", names, (axis) => this.go(axis, this.positions[axis]));
    this.slider = element("input", "", { type: "range", ariaLabel: "Slice" });
    this.slider.oninput = () => this.go(this.axis, Number(this.slider.value));
    this.field = element("input", "", { type: "text", ariaLabel: "Go to slice" });
    onCommit(this.field, () => {
      const typed = Number.parseFloat(this.field.value);
      const known = Number.isFinite(typed) && nearestPosition(axes[this.axis], typed);
      const here = this.positions[this.axis];
      if (known === false || known === here) this.show([this.axis, here]);
      else this.go(this.axis, known);
    });
    [this.label, this.marks] = [span("muted"), box("slice-marks")];
    const stepper = box("stepper", this.label, box("marked", this.slider, this.marks), this.field);
    this.nodes = axes[0]?.size > 1 ? [names.length > 1 && this.direction.node, stepper] : [];
  }

  go(axis, position) {
    if (!this.axes[axis]) return;
    this.show([axis, clamp(position, 0, this.axes[axis].size - 1)]);
    this.ask([axis, this.positions[axis]]);
  }

  step(count) {
    this.go(this.axis, this.positions[this.axis] + count);
  }

  show([number, position]) {
    const axis = this.axes[number];
    this.axis = number;
    this.positions[number] = position;
    if (!axis) return;
    this.direction.show(number);
    Object.assign(this.slider, { max: axis.size - 1, value: position });
    this.field.value = coordinateText(axis, position);
    setText(this.label, axis.label);
  }

  mark(marks) {
    const last = this.axes[this.axis]?.size - 1;
    const ticks = (marks[this.axis] ?? []).map((position) => {
      const tick = element("i");
      tick.style.left = `${(100 * position) / last}%`;
      return tick;
    });
    morph(this.marks, ticks);
  }
}
