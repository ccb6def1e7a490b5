// A run's buttons and fields. What is typed stays here until a click carries it to the kernel.

import {
  box,
  button,
  element,
  isEnabled,
  setEnabled,
  setText,
  span,
  uniqueId,
} from "../shared/dom.js";

const BUTTONS = {
  start: ["Start", "Start a new run"],
  new: ["New run", "Set up a new run. This one is left as it is"],
  pause: ["Pause", "Pause at the next step"],
  resume: ["Resume", "Continue this run. If it has finished, raise Epochs"],
  stop: ["Stop", "End the run, and keep a checkpoint"],
  force: ["Force stop", "End the run now. Resume goes on from its last checkpoint"],
  checkpoint: ["Checkpoint", "Save a checkpoint now, and keep it"],
  fork: ["Fork", "Start a new run from here, with the settings below"],
  set_lr: ["Set", "Hold the learning rate at this value"],
  release_lr: ["Auto", "Give the learning rate back to the model"],
  find_lr: ["Find", "Try many learning rates on a copy of the model, and suggest one"],
};
const FIELDS = {
  learning_rate: ["Learning rate", "the model's"],
  batch_size: ["Batch size", "loader's"],
  max_epochs: ["Epochs", "no limit"],
};
const TAKES_ALL_FIELDS = ["start", "resume", "resume_new", "fork"];

/** A selection stays, since the user is about to type over it. */
function replaceText(field, text) {
  const wasSelected = field.matches(":focus") && field.selectionStart < field.selectionEnd;
  field.value = text;
  if (wasSelected) field.select();
}

export class Controls {
  constructor() {
    this.buttons = {};
    for (const [action, [label, title]] of Object.entries(BUTTONS)) {
      this.buttons[action] = button(action, label, title, (event) => {
        const isSecondOfTwo = event.detail > 1;
        if (isEnabled(this.buttons[action]) && !isSecondOfTwo) this.click(action);
      });
    }
    this.fields = {};
    this.edited = new Set();
    const labels = Object.entries(FIELDS).map(([name, [label, placeholder]]) => {
      const field = element("input", name, { type: "text", placeholder, spellcheck: false });
      field.oninput = () => this.edit(name);
      field.onkeydown = (event) => {
        if (event.key === "Escape") this.edit(name, this.part.state.fields[name]);
        if (event.key === "Enter" && name === "learning_rate") this.buttons.set_lr.click();
      };
      this.fields[name] = field;
      return element("label", "", {}, label, field);
    });
    const { set_lr, release_lr, find_lr, ...main } = this.buttons;
    this.rate = span("rate muted");
    this.node = box("buttons", ...Object.values(main));
    this.groups = [
      box("group", labels[0], set_lr, release_lr, find_lr, this.rate),
      box("group", ...labels.slice(1)),
    ];
    this.pending = [];
  }

  edit(name, text) {
    if (text !== undefined) this.fields[name].value = text;
    const isSame = this.fields[name].value.trim() === this.part.state.fields[name];
    // Typing the model's own rate is a change, if another one is held.
    const replacesHeld = name === "learning_rate" && text === undefined && this.part.state.isHeld;
    this.edited[isSame && !replacesHeld ? "delete" : "add"](name);
    this.show(this.part);
  }

  click(action, target = null) {
    const { editable, folder } = this.part.state;
    const fields = Object.fromEntries(editable.map((name) => [name, this.fields[name].value]));
    const click = { id: uniqueId(), action, fields, edited: [...this.edited], target };
    this.pending.push(click);
    this.part.send("click", { folder, click });
    this.part.link.askedAt = performance.now();
    this.show(this.part);
  }

  /** Let go of the edits that a click has put into effect, but not of those made since. */
  settle({ answered, busy }) {
    for (const { action, fields } of this.pending.filter(({ id }) => answered[id])) {
      const isOfRate = action === "set_lr" || action === "release_lr";
      for (const name of this.edited) {
        const isTaken = TAKES_ALL_FIELDS.includes(action) || (isOfRate && name === "learning_rate");
        if (isTaken && fields[name] === this.fields[name].value) this.edited.delete(name);
      }
    }
    this.pending = this.pending.filter(({ id }) => !(id in answered));
    if (busy || !this.pending.length) this.part.link.askedAt = null;
  }

  show(part) {
    const { state } = part;
    this.part = part;
    const wasStarting = this.pending.some(({ action }) => action === "start");
    this.settle(state);
    if (state.folder !== this.folder && !wasStarting) this.edited.clear();
    this.folder = state.folder;
    for (const [name, field] of Object.entries(this.fields)) {
      field.disabled = !state.editable.includes(name);
      if (field.disabled) this.edited.delete(name);
      const isStale = !this.edited.has(name) && field.value.trim() !== state.fields[name];
      if (isStale) replaceText(field, state.fields[name]);
      field.classList.toggle("livefit-edited", this.edited.has(name));
    }
    const valid = [state.valid, [...this.edited].map((name) => state.validIfEdited[name])].flat(2);
    const busy = [state.busy, ...this.pending.map(({ action }) => action)];
    this.valid = valid.filter((action) => action === "set_lr" || !busy.includes(action));
    for (const [action, node] of Object.entries(this.buttons)) {
      setEnabled(node, this.valid.includes(action));
      node.classList.toggle("livefit-busy", busy.includes(action));
    }
    const { buttons } = this;
    buttons.find_lr.hidden = !state.canFindRate;
    buttons.force.hidden = !(valid.includes("force") || busy.includes("force"));
    buttons.stop.hidden = !buttons.force.hidden;
    for (const action of ["start", "new"]) buttons[action].hidden = state.starter !== action;
    buttons.start.classList.toggle("livefit-awaited", state.isAwaited);
    buttons.set_lr.classList.toggle("livefit-primary", this.edited.has("learning_rate"));
    setText(this.rate, state.rate ?? "");
  }
}
