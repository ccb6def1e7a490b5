// The pane of single samples: their scores' distribution, and the worst of them in pictures.

import {
  box,
  button,
  choice,
  element,
  isEnabled,
  setEnabled,
  setText,
  span,
  whenChanged,
} from "../shared/dom.js";
import { clamp, grouped, readable } from "../shared/numbers.js";
import { Confusion } from "./confusion.js";

const BINS = 40;
const MOST_CLASSES = 16;
const PAGE = { classified: 24, other: 8 };

/** A labelled list, which keeps its choice when its options change. */
function picker(label, onchange) {
  const select = element("select", "", { ariaLabel: label, onchange });
  const offer = whenChanged((options) => {
    const chosen = select.value;
    select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
    if (options.some(([value]) => String(value) === chosen)) select.value = chosen;
  });
  return { select, offer, node: element("label", "", {}, label, select) };
}

function tablesIn({ columns, buffers }) {
  const left = [...buffers];
  const read = (name) => [name, new Float64Array(left.shift())];
  return columns.map((names) => new Map(names.map(read)));
}

/** Return the rows in each of equal bins. An infinite value goes into the bin at its end. */
function binned(rows, values) {
  const finite = rows.map((row) => values[row]).filter(Number.isFinite);
  const low = finite.reduce((a, b) => Math.min(a, b), finite[0] ?? 0);
  const high = finite.reduce((a, b) => Math.max(a, b), low);
  const width = (high - low || 1) / BINS;
  const bins = Array.from({ length: BINS }, () => []);
  for (const row of rows)
    bins[clamp(Math.floor((values[row] - low) / width), 0, BINS - 1)].push(row);
  return { bins, low, high, width };
}

export class SamplesPane {
  constructor() {
    const reset = () => this.narrow({});
    const ask = () => this.show(this.pane, this.part.state, this.part);
    this.which = picker("Checkpoint");
    this.start = button("primary", "Score samples", "Score each validation sample", () => {
      const { value } = this.which.select;
      if (isEnabled(this.start)) this.part.send("score", { which: Number(value) || value });
    });
    this.note = element("span", "muted profile-note", { role: "status" });
    this.scoring = picker("Scores of", ask);
    this.against = picker("against", ask);
    this.metric = picker("by", reset);
    const ends = [true, false].map((isWorst) => [isWorst, ""]);
    this.order = choice("Order", ends, (isWorst) => this.narrow(this.filter, isWorst));
    this.confusion = new Confusion((row, column) => {
      const cell = [this.confused[row], this.confused[column]];
      this.narrow(String(cell) === String(this.filter.cell) ? {} : { cell });
    });
    this.bars = box("bars");
    this.ends = box("limits muted", span(""), span(""));
    this.summary = span("muted");
    this.missing = button("quiet", "", "Not labelled, not logged, or NaN", () =>
      this.narrow({ cell: this.filter.cell, isMissing: true }),
    );
    this.all = button("quiet", "Show all", "", reset);
    this.place = span("sample-place");
    this.turners = ["Previous", "Next"].map((text, n) =>
      button("", text, "", () => {
        if (isEnabled(this.turners[n]))
          this.narrow(this.filter, this.isWorst, this.page + 2 * n - 1);
      }),
    );
    this.tiles = box("tiles");
    const spread = box(
      "spread",
      element("b", "", {}, "Distribution"),
      span("muted", " with counts on a log scale"),
      this.bars,
      this.ends,
    );
    spread.append(this.summary, this.missing);
    const tools = box("tools", this.order.node, this.place, this.all, ...this.turners);
    this.body = box(
      "samples",
      box("overview", spread, this.confusion.node),
      box("worst", tools, this.tiles),
    );
    this.choices = box("tools", this.scoring.node, this.against.node, this.metric.node);
    const scorer = box("tools", this.which.node, this.start, this.note);
    this.node = box("", box("sample-tools", this.choices, scorer), this.body);
    Object.assign(this, { filter: {}, isWorst: true, page: 0 });
  }

  show(pane, { checkpoints = [] }, part) {
    if (part !== this.part) this.asked = {};
    Object.assign(this, { pane, part });
    const own = pane.scorings.filter(({ run }) => !run);
    this.showScorer(pane, checkpoints ?? [], own.length);
    const isOnlyData = own.every(({ data }) => data === own[0].data);
    const about = ({ count, data }) => `, ${grouped(count)} samples #${data.slice(0, 4)}`;
    this.scoring.offer(
      own.map((each) => [each.id, each.weights + (isOnlyData ? "" : about(each))]),
    );
    if (own[0]?.id !== this.newest) this.scoring.select.value = this.newest = own[0]?.id;
    const now = own.find(({ id }) => id === this.scoring.select.value);
    this.choices.hidden = this.body.hidden = !now;
    if (!now) return;
    const shared = (other) => Object.keys(now.modes).filter((name) => name in other.modes);
    const others = pane.scorings.filter(
      (e) => e !== now && e.data === now.data && shared(e).length,
    );
    const named = others.map(({ id, run, weights }) => [id, run ? `${run}, ${weights}` : weights]);
    this.against.offer([["", "nothing"], ...named]);
    this.against.node.hidden = !others.length;
    const before = others.find(({ id }) => id === this.against.select.value);
    this.metric.offer(shared(before ?? now).map((name) => [name, name]));
    const ids = before ? [now.id, before.id] : [now.id];
    const isHere = `${this.sent?.ids}` === `${ids}`;
    const sent = isHere ? this.sent : this.fetch("tables", { ids });
    this.body.inert = !sent;
    if (sent && sent !== this.sent) {
      Object.assign(this, { sent, modes: now.modes, tables: tablesIn(sent) });
      this.showConfusion();
      this.narrow({});
    } else if (sent) this.showTiles();
  }

  showScorer({ isScoring, error }, checkpoints, hasScores) {
    const steps = checkpoints.map(([step]) => [step, `step ${grouped(step)}`]).reverse();
    this.which.offer([["best", "best"], ["last", "last"], ...steps]);
    setEnabled(this.start, steps.length > 0 && !isScoring);
    this.start.classList.toggle("livefit-busy", isScoring);
    const idle = steps.length
      ? "See which samples the model gets wrong."
      : "It needs a checkpoint.";
    setText(this.note, isScoring ? "Scoring…" : error || (hasScores ? "" : idle));
    this.note.classList.toggle("livefit-warning", Boolean(error));
  }

  /** Return the kernel's answer to a request, or else ask for it, once. */
  fetch(kind, request) {
    const [answer, stamp] = [this.part.latest[kind], JSON.stringify(request)];
    if (answer && Object.keys(request).every((key) => `${answer[key]}` === `${request[key]}`)) {
      this.asked[kind] = null;
      return answer;
    }
    if (this.asked[kind] !== stamp) this.part.send(kind, request);
    this.asked[kind] = stamp;
    return null;
  }

  /** Of many classes, it shows those that are confused most. */
  showConfusion() {
    const [labels, predicted] = ["label", "predicted"].map((name) => this.tables[0].get(name));
    this.confusion.node.hidden = !labels;
    if (!labels) return;
    const { classes } = this.sent;
    const errors = classes.map(() => 0);
    labels.forEach((label, row) => {
      if (label >= 0 && label !== predicted[row])
        for (const n of [label, predicted[row]]) errors[n]++;
    });
    const most = [...classes.keys()].sort((a, b) => errors[b] - errors[a]).slice(0, MOST_CLASSES);
    this.confused = most.sort((a, b) => a - b);
    const counts = most.map(() => most.map(() => 0));
    labels.forEach((label, row) => {
      const [down, across] = [most.indexOf(label), most.indexOf(predicted[row])];
      if (down >= 0 && across >= 0) counts[down][across]++;
    });
    this.confusion.draw({ classes: most.map((n) => classes[n]), counts });
  }

  /** `filter` may have a `cell` of the confusion matrix, and a `bin` or `isMissing`. */
  narrow(filter, isWorst = this.isWorst, page = 0) {
    Object.assign(this, { filter, isWorst, page, isDrawn: false });
    const [metric, [now, before]] = [this.metric.select.value, this.tables];
    const [mode, own, old] = [this.modes[metric], now.get(metric), before?.get(metric)];
    if (!own) return; // the tables that have it are on their way
    const values = old ? own.map((value, row) => value - old[row]) : own;
    const sign = mode === "max" ? -1 : 1;
    const [labels, predicted] = [now.get("label"), now.get("predicted")];
    const { cell, bin, isMissing } = filter;
    const isInCell = (row) => !cell || (labels[row] === cell[0] && predicted[row] === cell[1]);
    const all = [...values.keys()].filter(isInCell);
    const [known, missing] = [false, true].map((is) =>
      all.filter((n) => Number.isNaN(values[n]) === is),
    );
    const bins = this.showDistribution(known, values);
    const rows = isMissing ? missing : (bins[bin] ?? known);
    rows.sort((a, b) => (isWorst ? sign : -sign) * (values[b] - values[a]) || a - b);

    const words = old
      ? mode
        ? ["Got worse", "Got better"]
        : ["Rose", "Fell"]
      : mode
        ? ["Worst", "Best"]
        : ["Highest", "Lowest"];
    for (const [end, node] of this.order.buttons) setText(node, words[end ? 0 : 1]);
    const moved = [sign, -sign].map((way) => known.filter((row) => way * values[row] > 0));
    const mean = known.reduce((sum, row) => sum + values[row], 0) / known.length;
    const counted = moved.map((each, n) => `${grouped(each.length)} ${words[n].toLowerCase()}`);
    const said = `${grouped(known.length)} samples, mean ${readable(mean, 3)}`;
    setText(this.summary, old ? counted.join(", ") : said);
    setText(this.missing, `${grouped(missing.length)} with no value`);
    this.missing.hidden = !missing.length;
    const movers = old && !isMissing && bin === undefined && new Set(moved[isWorst ? 0 : 1]);
    this.showPage(movers ? rows.filter((row) => movers.has(row)) : rows);
  }

  /** Its heights are logarithms, since the few samples in the tail are those that matter. */
  showDistribution(rows, values) {
    const { bins, low, high, width } = binned(rows, values);
    const top = Math.log1p(Math.max(1, ...bins.map((each) => each.length)));
    bins.forEach(({ length }, n) => {
      const bar = this.bars.children[n] ?? this.bars.appendChild(button("", "", ""));
      const [from, to] = [n, n + 1].map((edge) => readable(low + edge * width, 3));
      bar.title = `${grouped(length)} from ${from} to ${to}`;
      bar.disabled = !length;
      bar.style.setProperty("--height", `${(100 * Math.log1p(length)) / top}%`);
      bar.setAttribute("aria-pressed", n === this.filter.bin);
      bar.onclick = () =>
        this.narrow({ cell: this.filter.cell, bin: n === this.filter.bin ? undefined : n });
    });
    for (const side of [0, 1]) setText(this.ends.children[side], readable([low, high][side], 3));
    return bins;
  }

  showPage(rows) {
    const size = this.tables[0].has("label") ? PAGE.classified : PAGE.other;
    const [first, { cell, bin, isMissing }] = [this.page * size, this.filter];
    this.rows = rows.slice(first, first + size);
    const [label, predicted] = (cell ?? []).map((n) => this.sent.classes[n][0]);
    const range = `${grouped(first + 1)}–${grouped(first + this.rows.length)}`;
    const of = `${range} of ${grouped(rows.length)}${cell ? ` ${label} predicted as ${predicted}` : ""}`;
    setText(this.place, rows.length ? of : "None");
    this.all.hidden = !cell && bin === undefined && !isMissing;
    setEnabled(this.turners[0], first > 0);
    setEnabled(this.turners[1], first + size < rows.length);
    const place = cell?.map((n) => this.confused.indexOf(n) + 1);
    for (const node of this.confusion.table.querySelectorAll("td:has(button)")) {
      const isOpen = `${[node.parentNode.rowIndex, node.cellIndex]}` === `${place}`;
      node.firstChild.setAttribute("aria-pressed", isOpen);
    }
    this.showTiles();
  }

  /** The old tiles stay until the pictures of the new ones have come. */
  showTiles() {
    const samples = this.rows.map((row) => this.tables[0].get("sample")[row]);
    const answer = !this.isDrawn && this.fetch("tiles", { ids: this.sent.ids, samples });
    if (!answer) return;
    this.isDrawn = true;
    this.tiles.replaceChildren(...this.rows.map((row, n) => this.tile(row, answer.images[n])));
  }

  tile(row, images) {
    const [now, before] = this.tables;
    const title = this.sent.names[row] || `#${now.get("sample")[row]}`;
    const scores = (name) =>
      [before, now].filter((each) => each?.has(name)).map((e) => e.get(name)[row]);
    const worded = (name) =>
      scores(name)
        .map((value) => readable(value, 3))
        .join(" → ");
    const named = (n) => this.sent.classes[n]?.[0] ?? "none";
    const pictures = images.map(([name, src]) => {
      const image = element("img", "", { src, alt: `${name} of ${title}` });
      return box("", image, images.length > 1 && span("muted", name));
    });
    const score = element("b", "", {}, worded(this.metric.select.value));
    const tile = box("tile", box("caption", span("", title), score), box("pictures", ...pictures));
    tile.title = Object.keys(this.modes)
      .map((name) => `${name} ${worded(name)}`)
      .join("\n");
    if (now.has("label")) {
      const [label, guesses] = [now.get("label")[row], scores("predicted")];
      const isRight = label === guesses.at(-1);
      const guessed = [...new Set(guesses)].map(named).join(" → ");
      tile.append(
        box("", `label ${named(label)}`),
        box("limits", `${isRight ? "✓" : "✗"} gave ${guessed}`),
      );
      tile.dataset.isRight = isRight;
    }
    return tile;
  }
}
