// The card of a sweep.

import {
  box,
  button,
  element,
  isEnabled,
  morph,
  setEnabled,
  setText,
  uniqueId,
} from "../shared/dom.js";
import { backButton, factTile, Notices, showState } from "../shared/status.js";
import { TrialCharts } from "./trial-charts.js";
import { BEST_COLOUR, LIVE_COLOUR, rankColour } from "./trial-plots.js";
import { TrialTable } from "./trial-table.js";

const SWEEP_BUTTONS = {
  pause: ["Pause", "Pause the trials that train, and start no others"],
  resume: ["Resume", "Go on with the trials that have not ended"],
  stop: ["Stop", "End the sweep. Live trials keep a checkpoint, and Resume continues them"],
  force: ["Force stop", "End the trials now, without a checkpoint"],
  more: ["More trials", "Add this many to the budget, and go on"],
};
const LIVE_STATES = ["starting", "running", "paused"];

/** Return the trials from the worst to the best, each with its colour. */
function rankedTrials(state) {
  const sign = state.metric.mode === "max" ? 1 : -1;
  const trials = state.trials.map((number) => {
    const row = state[`trial ${number}`];
    return { ...row, number, value: row.score[1] ?? null };
  });
  const merit = ({ value }) => (value === null ? -Number.MAX_VALUE : sign * value);
  trials.sort((a, b) => merit(a) - merit(b) || b.number - a.number);
  trials.forEach((trial, place) => {
    const isLive = LIVE_STATES.includes(trial.state);
    trial.isBest = trial.number === state.best;
    trial.isMarked = trial.isBest || isLive;
    const usual = isLive ? LIVE_COLOUR : rankColour(1 - (place + 1) / trials.length);
    trial.colour = trial.isBest ? BEST_COLOUR : usual;
  });
  return trials;
}

export default class SweepCard {
  constructor() {
    this.buttons = {};
    for (const [action, [label, title]] of Object.entries(SWEEP_BUTTONS)) {
      this.buttons[action] = button(action, label, title, (event) => {
        if (isEnabled(this.buttons[action]) && event.detail <= 1) this.click(action);
      });
    }
    this.amount = element("input", "amount", { type: "text", value: "10", inputMode: "numeric" });
    this.amount.onkeydown = (event) => event.key === "Enter" && this.buttons.more.click();
    const onOpen = (key, opener) => {
      this.opener = opener;
      if (this.part.state[`trial ${key}`]?.hasRun) this.part.send("open", { key });
    };
    const onLift = (number) => {
      this.charts.lift(number);
      this.table.highlight(number);
    };
    this.charts = new TrialCharts({ onOpen, onLift, onFilter: () => this.showTable() });
    this.table = new TrialTable({ onOpen, onLift });
    this.pill = element("span", "state", { role: "status" });
    this.name = element("b", "name");
    [this.bar, this.facts, this.count] = [box(""), box("facts"), box("footer muted")];
    this.notices = new Notices((action, target) => this.click(action, target));
    this.pending = [];
    this.back = backButton(() => this.part.link.parts.comparison);
    const controls = box("buttons", ...Object.values(this.buttons), this.amount);
    this.node = box(
      "sweep",
      box("top", box("heading", this.back, this.pill, this.name), controls),
      box("bar", this.bar),
      this.facts,
      this.notices.node,
      this.charts.node,
      this.table.node,
      this.count,
    );
  }

  dispose() {
    this.charts.resizing.disconnect();
  }

  click(action, target = "") {
    const { part } = this;
    const click = { id: uniqueId(), action, target };
    this.pending.push(click);
    part.send("click", { ...click, amount: this.amount.value, unit: part.state.more });
    part.link.askedAt = performance.now();
    this.showButtons();
  }

  showButtons() {
    const { state, link } = this.part;
    this.pending = this.pending.filter(({ id }) => !(id in state.answered));
    if (!this.pending.length) link.askedAt = null;
    for (const [action, node] of Object.entries(this.buttons)) {
      const isPending = this.pending.some((click) => click.action === action);
      setEnabled(node, !isPending && state.valid.includes(action));
    }
    const { stop, force, more } = this.buttons;
    stop.hidden = state.valid.includes("force");
    force.hidden = !stop.hidden;
    more.hidden = this.amount.hidden = !state.more;
    setText(more, `More ${state.more}`);
    this.amount.setAttribute("aria-label", `How many ${state.more} to add`);
  }

  show(part) {
    const { state } = part;
    this.part = part;
    this.back.hidden = !part.link.parts.comparison;
    showState(this.pill, state.doing);
    setText(this.name, state.name);
    this.name.title = state.folder;
    this.bar.style.width = `${100 * state.fraction}%`;
    this.bar.dataset.state = state.doing;
    morph(this.facts, state.facts.map(factTile));
    this.notices.show(state.notices);
    this.showButtons();
    const rows = state.trials.map((number) => state[`trial ${number}`]);
    const stamp = [state.axes, state.metric, state.importances, state.best, state.trials, ...rows];
    if (stamp.every((item, n) => item === this.stamp?.[n])) return;
    this.stamp = stamp;
    this.trials = rankedTrials(state);
    this.charts.show(this.trials, state);
    this.showTable();
  }

  showTable() {
    this.table.show(this.trials, this.part.state);
    const [shown, total] = [this.table.order.length, this.trials.length];
    const filtered = shown < total ? `${shown} of ${total} trials pass the filters. ` : "";
    setText(this.count, total ? `${filtered}Click a trial for its dashboard.` : "");
  }
}
