// The view for painting labels while a model trains on them.

import {
  box,
  button,
  choice,
  element,
  isEnabled,
  morph,
  setEnabled,
  setText,
  span,
  uniqueId,
  whenChanged,
} from "../shared/dom.js";
import { factTile, Notices, showState } from "../shared/status.js";
import { placeName } from "../shared/survey-axes.js";
import { ClassList } from "./class-list.js";
import { Easel } from "./easel.js";
import { SlicePicker } from "./slice-picker.js";
import { UNLABELLED } from "./strokes.js";

const TOOLS = {
  brush: ["Brush", "b", "Drag to paint"],
  polygon: ["Polygon", "p", "Drag a loop, or click its corners and then press Enter"],
  eraser: ["Eraser", "e", "Drag to remove painted and accepted labels"],
  accept: ["Accept", "a", "Outline a region to take its prediction as labels"],
  pan: ["Pan", "h", "Drag to move"],
};
const RESEND_MS = 2000;
const VIEW_KEYS = "0–9 class · [ ] size · ← → slice · wheel zooms · right button pans · F fits";

export default class Painting {
  constructor() {
    this.node = box("painting");
    Object.assign(this, { tool: "brush", unsaved: [], taken: {}, showsDoubt: false });
    this.resizing = new ResizeObserver(() => this.repaint());
    this.resizing.observe(this.node);
    this.resending = setInterval(() => this.resend(), RESEND_MS / 4);
  }

  dispose() {
    this.resizing.disconnect();
    clearInterval(this.resending);
  }

  /** What is sent while the connection is down may be lost, so it is sent until it is answered. */
  resend() {
    const isWaiting = this.isAsking || this.unsaved.length > 0;
    this.isOverdue = isWaiting && performance.now() > this.waitingSince + RESEND_MS;
    if (this.isOverdue && performance.now() > (this.resentAt ?? 0) + RESEND_MS) {
      this.resentAt = performance.now();
      for (const message of this.unsaved) this.send("stroke", message);
      if (this.isAsking) this.send("slice", { where: this.asked });
    }
    if (this.easel) this.showSaving();
  }

  beginWaiting() {
    if (!this.isAsking && !this.unsaved.length) this.waitingSince = performance.now();
  }

  repaint() {
    this.easel?.redraw();
  }

  get radius() {
    return 2 ** (this.size.value / 3);
  }

  get value() {
    return this.tool === "eraser" ? UNLABELLED : this.classes.chosen;
  }

  send(kind, content) {
    this.part.send(kind, content);
  }

  action(kind, label, title, classes = "", content = () => ({})) {
    const node = button(classes, label, title, () => isEnabled(node) && this.send(kind, content()));
    this.buttons[kind] = node;
    return node;
  }

  build(survey) {
    this.survey = survey;
    this.buttons = {};
    this.easel = new Easel(this, `The slice to paint on. ${VIEW_KEYS}`);
    this.easel.keepsAspect = survey.areImages;
    this.picker = new SlicePicker(survey, (where) => this.ask(where));
    this.classes = new ClassList(this.send.bind(this), (number) => this.chooseClass(number));
    const slider = (ariaLabel, min, max, value, oninput) =>
      element("input", "", { type: "range", ariaLabel, min, max, value, oninput });
    const labelled = (text, input) => element("label", "", {}, text, input);
    const { sheet } = this.easel;
    this.size = slider("Brush size", -2, 18, 7, () => this.easel.hover(this.easel.pointer));
    const contrast = slider("Contrast", -8, 24, 0, () => {
      sheet.contrast = 2 ** (contrast.value / 8);
      sheet.drawAmplitudes();
    });
    this.opacity = slider("Opacity", 0, 100, 40, () => this.showOpacity());
    this.tools = choice(
      "Tool",
      Object.entries(TOOLS).map(([tool, [name]]) => [tool, name]),
      (tool) => this.chooseTool(tool),
    );
    for (const [tool, node] of this.tools.buttons)
      node.title = `${TOOLS[tool][2]} (${TOOLS[tool][1].toUpperCase()})`;
    this.kinds = choice(
      "Overlay",
      [
        [false, "Classes"],
        [true, "Uncertainty"],
      ],
      (isOn) => this.showDoubt(isOn),
    );
    this.hold = element("input", "", { type: "checkbox" });
    this.hold.onchange = () => this.send("hold", { where: this.where, held: this.hold.checked });
    this.holding = element(
      "label",
      "",
      { title: "Score on its labels, and do not train on them" },
      this.hold,
      "Hold out",
    );
    this.out = element("input", "", { type: "text", ariaLabel: "File for the prediction" });
    this.meter = element("progress", "", { ariaLabel: "Prediction" });
    this.progress = box("row", this.meter, this.action("cancel", "Cancel", "Write no file"));
    this.pill = element("span", "state", { role: "status" });
    [this.name, this.image, this.facts] = [element("b", "name"), box("image-name"), box("facts")];
    this.notices = new Notices((action, target) => this.send(action, { target }));
    [this.place, this.saving] = [span("place"), element("span", "saving", { role: "status" })];
    const heading = (text) => element("small", "muted", {}, text);
    const side = box(
      "side",
      heading("Classes"),
      this.classes.node,
      heading("Overlay (O, U)"),
      this.kinds.node,
      labelled("Opacity", this.opacity),
      labelled("Contrast", contrast),
      this.action("suggest", "Suggest a place", "Go to where the model is least sure (N)"),
      heading("The whole survey"),
      this.out,
      this.action(
        "predict",
        "Predict to this file",
        "Write the classes of every slice",
        "",
        () => ({ out: this.out.value }),
      ),
      this.progress,
    );
    const controls = box(
      "buttons",
      this.action("start", "Start", "Train on the labels, and on each new stroke", "start"),
      this.action("stop", "Stop", "End the training. Start goes on with it", "stop"),
    );
    this.node.replaceChildren(
      box("top", box("heading", this.pill, this.name), this.facts, controls),
      box(
        "tools",
        this.tools.node,
        labelled("Size", this.size),
        box(
          "choice",
          this.action("undo", "Undo", "Ctrl+Z"),
          this.action("redo", "Redo", "Ctrl+Shift+Z"),
        ),
        ...this.picker.nodes,
        this.holding,
      ),
      box("studio", this.easel.node, side),
      this.image,
      box("tools readout", this.place, this.saving),
      this.notices.node, // last, so that a new one does not move the slice under a stroke
    );
    this.node.onkeydown = (event) => this.press(event);
    this.node.onkeyup = this.easel.stage.onblur = () => {
      this.isPanning = false;
    };
    this.showClasses = whenChanged((classes) => {
      this.classes.show(classes);
      sheet.setClasses(classes);
      this.taken.labels = this.taken.overlay = null;
    });
    this.showMarks = whenChanged((marks) => this.picker.mark(marks));
    this.showGuides = whenChanged((held, place) => {
      if (place && !this.easel.place) this.easel.zoomBy(0);
      Object.assign(this.easel, { held, place });
      this.easel.redrawGuides();
    });
    this.showOut = whenChanged((name) => {
      this.out.value = name;
    });
    this.showOpacity();
  }

  press(event) {
    const { easel, picker, buttons } = this;
    const key = event.key.toLowerCase();
    if (event.target.matches('input[type="text"]') || event.altKey) return;
    const resize = (steps) => () => {
      this.size.valueAsNumber += steps;
      this.size.oninput();
    };
    const stride = event.shiftKey ? 10 : 1;
    const anywhere = {
      ...Object.fromEntries(
        Object.entries(TOOLS).map(([tool, [, letter]]) => [letter, () => this.chooseTool(tool)]),
      ),
      ...Object.fromEntries(
        [..."0123456789"].map((digit, n) => [digit, () => this.chooseClass(n)]),
      ),
      "[": resize(-1),
      "]": resize(1),
      "+": () => easel.zoomBy(2, easel.pointer ?? undefined),
      "=": () => easel.zoomBy(2, easel.pointer ?? undefined),
      "-": () => easel.zoomBy(0.5, easel.pointer ?? undefined),
      f: () => easel.zoomBy(0),
      o: () => this.showOpacity(!this.hidesOverlay),
      u: () => this.showDoubt(!this.showsDoubt),
      n: () => buttons.suggest.click(),
      escape: () => easel.dropPolygon(),
    };
    const onStage = {
      arrowleft: () => picker.step(-stride),
      arrowright: () => picker.step(stride),
      enter: () => easel.closePolygon(),
      backspace: () => easel.dropPolygon(1),
      " ": () => Object.assign(this, { isPanning: true }),
    };
    const withControl = {
      z: () => this.send(event.shiftKey ? "redo" : "undo"),
      y: () => this.send("redo"),
    };
    const plain = { ...anywhere, ...(event.target === easel.stage && onStage) };
    const action = (event.ctrlKey || event.metaKey ? withControl : plain)[key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    if (!easel.stroke) action();
  }

  chooseTool(tool) {
    this.easel.stage.focus({ preventScroll: true });
    if (!isEnabled(this.tools.buttons.get(tool))) return;
    this.easel.dropPolygon();
    this.tool = this.easel.stage.dataset.tool = tool;
    this.tools.show(tool);
    this.easel.hover(this.easel.pointer);
  }

  chooseClass(number) {
    this.classes.choose(number);
    if (this.tool !== "polygon") this.chooseTool("brush");
  }

  showOpacity(hidesOverlay = false) {
    this.hidesOverlay = hidesOverlay;
    const share = this.showsDoubt ? (this.opacity.value / 100) ** 0.4 : this.opacity.value / 100;
    this.easel.sheet.films.overlay.canvas.style.opacity = hidesOverlay ? 0 : share;
  }

  showDoubt(isOn) {
    this.showsDoubt = isOn;
    this.kinds.show(isOn);
    this.send("doubt", { shown: isOn });
    this.showOpacity();
  }

  /** Ask for one slice at a time, so that a slow file does not fall behind the slider. */
  ask(where) {
    this.wanted = this.isAsking ? where : null;
    if (this.isAsking) return;
    this.beginWaiting();
    Object.assign(this, { isAsking: true, asked: where });
    this.send("slice", { where });
  }

  finish(stroke) {
    const { sheet } = this.easel;
    const tool = { eraser: "erase", accept: "accept" }[this.tool] ?? "paint";
    const foreseen = (n) =>
      sheet.painted[n] === UNLABELLED && (sheet.predicted?.[n] ?? UNLABELLED) !== UNLABELLED
        ? sheet.predicted[n]
        : null;
    const painted = (n) => (tool === "erase" || sheet.hasData(n) ? this.value : null);
    const runs = stroke.runs(tool === "accept" ? foreseen : painted);
    if (runs.length) {
      const after = this.unsaved.at(-1)?.id;
      const message = { id: uniqueId(), after, where: this.where, tool, runs };
      this.beginWaiting();
      this.unsaved.push(message);
      this.send("stroke", message);
      sheet.setLabels(null, [message]);
    }
    sheet.drawLabels();
    this.showSaving();
  }

  point(cell) {
    const { sheet, axes } = this.easel;
    const isOn = cell?.every((at, n) => at >= 0 && at < axes[n].size);
    const at = isOn && cell[1] * sheet.width + cell[0];
    const named = (word, layer) => {
      const name = this.part.state.classes[layer?.[at]]?.[0];
      return name && `${word} ${name}`;
    };
    const share = this.part.state.predicted;
    const coarse =
      share > 0 && share < 1 && `The overlay has ${Math.round(100 * share)}% of its inlines`;
    const parts = isOn
      ? [
          ...cell.map((n, side) => placeName(axes[side], n)),
          named("painted", sheet.painted),
          named("accepted", sheet.accepted),
          named("predicted", sheet.predicted),
        ]
      : [TOOLS[this.tool][2], !coarse && VIEW_KEYS];
    setText(this.place, [...parts, coarse].filter(Boolean).join(" · "));
  }

  showSaving() {
    const count = this.unsaved.length;
    const isCutOff = this.part.link.isLost || (this.isOverdue && (count > 0 || this.isAsking));
    const isStuck = count > 0 && (this.part.state.isFailing || isCutOff);
    const strokes = `${count} stroke${count > 1 ? "s" : ""}`;
    const idle = isCutOff ? "Waiting for the kernel" : "Saved";
    setText(this.saving, isStuck ? `${strokes} not saved` : count ? "Saving…" : idle);
    this.saving.dataset.kind = isStuck ? "stuck" : count || isCutOff ? "waiting" : "saved";
    this.part.link.askedAt =
      count && !isStuck ? (this.part.link.askedAt ?? performance.now()) : null;
  }

  takeSlice(slice) {
    const { easel, survey } = this;
    const [axis] = slice.where;
    if (String(slice.where) !== String(this.where)) {
      if (easel.stroke) easel.release();
      easel.dropPolygon();
    }
    if (axis !== this.where?.[0]) easel.zoom = 1;
    this.where = slice.where;
    easel.stage.dataset.position = slice.where[1];
    easel.axes = survey.sides[axis].map((n) => survey.axes[n]).reverse();
    easel.sheet.setSlice(slice);
    easel.draw();
    this.taken = { slice };
    Object.assign(this, { isAsking: false, waitingSince: performance.now() });
    if (this.wanted) this.ask(this.wanted);
    else this.picker.show(slice.where);
  }

  show(part) {
    const { survey, slice, labels, overlay } = part.latest;
    this.part = part;
    if (!slice || !part.state.classes) return;
    if (!this.easel) this.build(survey);
    if (part.link.parts.card.state.trouble) this.isAsking = false;
    if (slice !== this.taken.slice) this.takeSlice(slice);
    this.showClasses(part.state.classes);
    const { easel } = this;
    const isHere = (message) => String(message?.where) === String(this.where);
    if (labels !== this.taken.labels) {
      // They are saved in their order, and the kernel names only the latest.
      const lastSaved = this.unsaved.findLastIndex(({ id }) => labels?.saved.includes(id));
      this.unsaved = this.unsaved.slice(lastSaved + 1);
      if (lastSaved >= 0) this.waitingSince = performance.now();
      easel.sheet.setLabels(isHere(labels) && labels.buffers, this.unsaved.filter(isHere));
      easel.sheet.drawLabels(easel.stroke, this.value);
    }
    if (!Object.hasOwn(this.taken, "overlay") || overlay !== this.taken.overlay) {
      if (isHere(overlay)) easel.sheet.setOverlay(overlay.buffers);
      easel.sheet.drawOverlay(this.showsDoubt && easel.sheet.doubt);
    }
    Object.assign(this.taken, { labels, overlay });
    this.showControls(part.state);
  }

  showControls(state) {
    const { buttons, easel } = this;
    const isFree = (name) => !state.busy.includes(name);
    showState(this.pill, state.state);
    setText(this.name, state.name);
    setText(this.image, state.image);
    morph(this.facts, state.facts.map(factTile));
    this.notices.show(state.notices);
    setEnabled(buttons.start, !state.isTraining && isFree("start"));
    setEnabled(buttons.stop, (state.isTraining || state.state === "paused") && isFree("stop"));
    setEnabled(buttons.undo, state.canUndo);
    setEnabled(buttons.redo, state.canRedo);
    for (const name of ["suggest", "predict"])
      setEnabled(buttons[name], state.hasModel && isFree(name));
    setEnabled(this.tools.buttons.get("accept"), state.hasModel);
    this.progress.hidden = isFree("predict");
    this.meter.value = state.progress;
    this.holding.hidden = !state.held;
    const [isHeld, from] = state.held ?? [];
    if (String([this.where, isHeld]) !== this.heldShown) this.hold.checked = isHeld;
    this.heldShown = String([this.where, isHeld]);
    const { width, height } = easel.sheet;
    const left = this.picker.nodes.length ? 0 : from;
    this.showGuides(
      isHeld && [
        [left, width],
        [0, height],
      ],
      state.place,
    );
    this.showMarks(state.marks, this.where[0]);
    this.showOut(state.out);
    this.showSaving();
    easel.hover(easel.pointer);
  }
}
