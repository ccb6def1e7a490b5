// A sweep's trials as a table. Only the rows in view are elements, so its length costs nothing.

import {
  arrange,
  box,
  button,
  element,
  oncePerFrame,
  span,
  swatch,
  whenChanged,
} from "../shared/dom.js";
import { Sorting } from "../shared/sorting.js";
import { showState } from "../shared/status.js";

const ROW_PIXELS = 26;
const ROWS_DRAWN = 24;

export class TrialTable {
  constructor({ onLift, onOpen }) {
    Object.assign(this, { onLift, onOpen, rows: new Map() });
    this.sorting = new Sorting(() => {
      this.node.scrollTop = 0;
      this.show(this.trials, this.state);
    });
    this.setColumns = whenChanged((metric, names) => {
      const rest = [...names, "validations", "time", "cause"].map((name) => ({ name }));
      const isFirst = !this.sorting.by || this.sorting.column === 2;
      if (isFirst)
        this.sorting.by = { name: metric.name, column: 2, way: metric.mode === "max" ? -1 : 1 };
      this.sorting.setColumns([{ name: "trial" }, { name: "state" }, metric, ...rest]);
      this.rows.clear();
    });
    this.gaps = [0, 1].map(() => element("tr", "gap", { ariaHidden: "true" }));
    this.body = element("tbody", "", { onpointerleave: () => onLift(null) });
    const head = element("thead", "", {}, this.sorting.head);
    this.node = box("scores trials", element("table", "table", {}, head, this.body));
    this.node.onscroll = oncePerFrame(() => this.draw());
  }

  cells(trial) {
    const [count = ""] = trial.curve.at(-1) ?? [];
    return [
      [`trial ${trial.number}`, trial.number],
      [trial.state],
      trial.score,
      ...this.state.axes.map(({ name }) => trial.values[name] ?? [""]),
      [String(count), count],
      trial.time,
      [trial.state === "pruned" && trial.hasRun ? "" : trial.cause],
    ];
  }

  show(trials, state) {
    Object.assign(this, { trials, state });
    this.setColumns(
      state.metric,
      state.axes.map(({ name }) => name),
    );
    const passing = trials.filter((trial) => !trial.isFiltered).sort((a, b) => a.number - b.number);
    this.order = this.sorting.sorted(passing, (trial) => this.cells(trial));
    this.draw();
  }

  draw() {
    const top = Math.floor(this.node.scrollTop / ROW_PIXELS) - 4;
    const first = Math.max(0, Math.min(top, this.order.length - ROWS_DRAWN));
    const shown = this.order.slice(first, first + ROWS_DRAWN);
    this.rows = new Map(shown.map((trial) => [trial.number, this.row(trial)]));
    this.gaps[0].style.height = `${first * ROW_PIXELS}px`;
    this.gaps[1].style.height = `${(this.order.length - first - shown.length) * ROW_PIXELS}px`;
    const nodes = [...this.rows.values()].map((row) => row.node);
    arrange(this.body, [this.gaps[0], ...nodes, this.gaps[1]]);
  }

  row(trial) {
    const row = this.rows.get(trial.number) ?? this.newRow(trial.number);
    const cells = this.cells(trial).slice(2);
    const stamp = JSON.stringify([cells, trial.state, trial.colour, trial.hasRun]);
    if (stamp === row.stamp) return row;
    row.stamp = stamp;
    row.name.disabled = !trial.hasRun;
    row.swatch.style.color = trial.colour;
    showState(row.pill, trial.state);
    const nodes = cells.map(([text], n) => {
      const isCause = n === cells.length - 1;
      const kind = !n && trial.isBest ? "best" : isCause ? `cause ${trial.state}` : "";
      return element("td", kind, { title: text.length > 24 ? text : "" }, text);
    });
    arrange(row.node, [...[...row.node.children].slice(0, 2), ...nodes]);
    return row;
  }

  newRow(number) {
    const name = button("open", `trial ${number}`, "Show this run", () =>
      this.onOpen(number, name),
    );
    const row = { name, swatch: swatch(""), pill: span("state") };
    const cells = [box("who", row.swatch, name), row.pill].map((part) =>
      element("td", "", {}, part),
    );
    row.node = element("tr", "", { onpointerenter: () => this.onLift(number) }, ...cells);
    row.node.addEventListener("focusin", () => this.onLift(number));
    return row;
  }

  highlight(lifted) {
    for (const [number, { node }] of this.rows)
      node.classList.toggle("livefit-lifted", number === lifted);
  }
}
