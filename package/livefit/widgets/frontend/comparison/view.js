// The comparison: charts of many runs, above a table that sorts, filters and hides them.

import { Charts } from "../charts/charts.js";
import { Gallery } from "../media/gallery.js";
import {
  arrange,
  box,
  button,
  element,
  filterField,
  setText,
  span,
  swatch,
  whenChanged,
} from "../shared/dom.js";
import { Sorting } from "../shared/sorting.js";
import { showState } from "../shared/status.js";
import { readFilter } from "./filter.js";

/** Each cell is its text, its number if it has one, and whether it is its column's best. */
const cellsOf = (row) => [[row.label], [row.doing], ...row.cells, row.started];

export default class RunTable {
  constructor() {
    this.hidden = new Set();
    this.rows = new Map();
    this.sorting = new Sorting(() => this.change());
    this.charts = new Charts({ onLift: (key) => this.highlight(key) });
    this.charts.isShown = (key) => this.passing.has(key) && !this.hidden.has(key);
    this.filter = filterField("Filter runs", () => this.change());
    this.count = element("span", "muted count", { role: "status" });
    this.all = element("input", "", { type: "checkbox", ariaLabel: "Show all of these runs" });
    this.all.onchange = () => this.setShown([...this.passing], this.all.checked);
    this.body = element("tbody", "", { onpointerleave: () => this.charts.lift(null) });
    const table = element(
      "table",
      "table",
      {},
      element("thead", "", {}, this.sorting.head),
      this.body,
    );
    this.mistake = element("span", "warning", { role: "status" });
    const tools = box("tools", this.filter.field, this.mistake, this.count);
    const sweeps = box("tools");
    this.showSweeps = whenChanged((all) => {
      sweeps.hidden = !all.length;
      sweeps.replaceChildren(span("muted", "Sweeps"), ...all.map((each) => this.sweepChip(each)));
    });
    this.gallery = new Gallery();
    const parts = [sweeps, this.charts.node, tools, box("scores", table), this.gallery.node];
    this.node = box("runs", ...parts);
  }

  dispose() {
    this.charts.dispose();
  }

  setShown(keys, isShown) {
    for (const key of keys) this.hidden[isShown ? "delete" : "add"](key);
    this.change();
  }

  change() {
    this.show(this.part, this.isLive);
    this.charts.repaint();
  }

  highlight(lifted) {
    for (const [key, { node }] of this.rows)
      node.classList.toggle("livefit-lifted", key === lifted);
  }

  show(part, isLive) {
    Object.assign(this, { part, isLive });
    const { state } = part;
    this.showHeadings(state.columns);
    this.followAddress();
    this.showSweeps(state.sweeps ?? []);
    const { passes, mistake } = readFilter(this.filter.field.value, this.columns);
    setText(this.mistake, mistake);
    const rowPasses = (row) => passes(cellsOf(row), row.reason);
    const keys = state.rows.filter((key) => rowPasses(state[`row ${key}`]));
    if (String(keys) !== String([...(this.passing ?? [])])) this.charts.repaint();
    this.passing = new Set(keys);
    arrange(
      this.body,
      this.sorting
        .sorted(keys, (key) => cellsOf(state[`row ${key}`]))
        .map((key) => this.row(key, state[`row ${key}`])),
    );
    const visible = keys.filter((key) => !this.hidden.has(key));
    const labelled = (key) => {
      const { colour, label } = state[`row ${key}`];
      return [key, () => box("who", swatch(colour), label)];
    };
    this.gallery.show(part, visible.map(labelled));
    const shown = visible.length;
    this.all.checked = shown > 0;
    this.all.indeterminate = shown > 0 && shown < keys.length;
    const total = state.rows.length;
    const running = state.rows.filter((key) => state[`row ${key}`].doing === "running").length;
    const noun = state.over ? "group" : "run";
    const counts = [
      `${shown < total ? `${shown} of ` : ""}${total} ${noun}${total === 1 ? "" : "s"}`,
      state.over && `means over ${state.over}, in bands of one standard deviation`,
      running && `${running} running`,
      total
        ? `click a name for its ${state.over ? "first run" : "dashboard"}`
        : "those that start will appear here",
    ];
    setText(this.count, counts.filter(Boolean).join(" · "));
    this.charts.show(part, isLive);
  }

  /** On a page of its own, the address names what is open, so that a reload keeps it. */
  followAddress() {
    if (this.hasAddress || !this.node.closest(".livefit-page")) return;
    this.hasAddress = true;
    const open = () => {
      const { state } = this.part;
      const isNamed = (name) => `#${encodeURIComponent(name)}` === location.hash;
      const key = state.rows.find((each) => isNamed(state[`row ${each}`].label)) ?? null;
      this.part.send("open", { key, sweep: state.sweeps?.find(([name]) => isNamed(name))?.[0] });
    };
    addEventListener("popstate", open);
    if (location.hash) open();
  }

  open(name, what) {
    const address = `${location.pathname}${location.search}#${encodeURIComponent(name)}`;
    if (this.hasAddress) history.pushState(null, "", address);
    this.part.send("open", what);
  }

  sweepChip([sweep, doing]) {
    const pill = span("state");
    showState(pill, doing);
    const name = button("open-sweep", sweep, "", () => this.open(sweep, { sweep }));
    return box("who", name, pill);
  }

  showHeadings(columns) {
    if (columns === this.described) return;
    this.described = columns;
    const started = { name: "started", mode: "max" };
    this.columns = [{ name: "run" }, { name: "state" }, ...columns, started];
    this.sorting.setColumns(this.columns);
    this.sorting.head.firstChild.prepend(this.all);
  }

  row(key, described) {
    if (!this.rows.has(key)) this.rows.set(key, this.newRow(key, described.colour));
    const row = this.rows.get(key);
    row.box.checked = !this.hidden.has(key);
    if (row.described === described) return row.node;
    row.described = described;
    setText(row.name, described.label);
    Object.assign(row.name, {
      title: described.folder,
      disabled: described.doing === "unreadable",
    });
    row.box.setAttribute("aria-label", `Show ${described.label}`);
    setText(row.reason, described.reason);
    row.reason.title = described.reason;
    showState(row.pill, described.doing);
    const cells = cellsOf(described)
      .slice(2)
      .map(([text, , isBest]) => {
        return element("td", isBest ? "best" : "", { title: text.length > 24 ? text : "" }, text);
      });
    arrange(row.node, [...[...row.node.children].slice(0, 2), ...cells]);
    return row.node;
  }

  newRow(key, colour) {
    const row = {
      box: element("input", "", { type: "checkbox" }),
      name: button("open", "", "", () => this.open(row.described.label, { key })),
      reason: box("reason"),
      pill: span("state"),
    };
    row.box.onchange = () => this.setShown([key], row.box.checked);
    const first = element("td", "", {}, box("who", row.box, swatch(colour), row.name), row.reason);
    row.node = element("tr", "", {}, first, element("td", "", {}, row.pill));
    row.node.onpointerenter = () => this.charts.lift(key);
    row.node.addEventListener("focusin", () => this.charts.lift(key));
    row.node.addEventListener("focusout", () => this.charts.lift(null));
    row.name.addEventListener("click", () => {
      this.opener = row.name;
    });
    return row;
  }
}
