// What runs have logged besides numbers: a tile for each name and run, under one slider of steps.

import { arrange, box, button, element, filterField, setText, span } from "../shared/dom.js";
import { grouped } from "../shared/numbers.js";
import { drawItem } from "./items.js";

const TILES = 12;
const SIDE_BY_SIDE = 12;
const ORDER = ["image", "figure", "text", "table", "histogram"];
const byName = new Intl.Collator("en", { numeric: true });

export class Gallery {
  constructor() {
    const slider = { type: "range", min: 0, ariaLabel: "Step of the media" };
    this.slider = element("input", "", { ...slider, oninput: () => this.choose() });
    this.moment = span("media-step muted");
    this.filter = filterField("Filter media", () => this.turnTo(0));
    this.pageText = span("muted");
    this.pager = box(
      "group",
      button("quiet", "‹", "Earlier names", () => this.turnTo(this.page - 1)),
      this.pageText,
      button("quiet", "›", "Further names", () => this.turnTo(this.page + 1)),
    );
    const parts = [this.filter.field, this.pager, this.slider, this.moment];
    this.grid = box("media-tiles");
    this.node = box("gallery", box("tools", element("b", "", {}, "Media"), ...parts), this.grid);
    this.page = 0;
  }

  turnTo(page) {
    this.page = Math.max(0, page);
    this.show(this.part, this.runs);
  }

  /** At its right end, the slider follows the latest step. */
  choose() {
    this.place = +this.slider.value < +this.slider.max ? +this.slider.value : null;
    this.part.send("media", { tiles: this.wanted, place: this.place });
  }

  /** `runs` are those of a comparison that are shown, each with its key and what labels it. */
  show(part, runs = [["0"]]) {
    if (part !== this.part) Object.assign(this, { wanted: [], place: null, tiles: new Map() });
    Object.assign(this, { part, runs });
    const media = part.state.media ?? {};
    const having = runs.filter(([key]) => media[key]);
    this.node.hidden = !having.length;
    const columns = having.slice(0, SIDE_BY_SIDE);
    const kinds = new Map(columns.flatMap(([key]) => Object.entries(media[key])));
    const place = (name) => ORDER.indexOf(kinds.get(name));
    const all = [...kinds.keys()].sort((a, b) => place(a) - place(b) || byName.compare(a, b));
    const names = all.filter(this.filter.matches);
    const each = Math.floor(TILES / Math.max(1, columns.length));
    const pages = Math.ceil(names.length / each);
    this.page = Math.max(0, Math.min(this.page, pages - 1));
    const shown = names.slice(this.page * each, (this.page + 1) * each);
    this.filter.field.hidden = all.length <= each && !this.filter.field.value;
    this.pager.hidden = pages < 2;
    setText(this.pageText, `${this.page + 1} of ${pages}`);

    const wanted = shown.flatMap((name) => columns.map(([key]) => [key, name]));
    if (JSON.stringify(wanted) !== JSON.stringify(this.wanted)) {
      this.wanted = wanted;
      part.send("media", { tiles: wanted, place: this.place });
    }
    const isComparison = Boolean(runs[0]?.[1]);
    this.grid.classList.toggle("livefit-side-by-side", isComparison);
    this.grid.style.setProperty("--columns", columns.length);
    const tiles = shown.flatMap((name) => columns.map((run) => this.tile(name, ...run)));
    const nodes = tiles.map((tile) => tile.node);
    if (having.length > columns.length) {
      nodes.push(
        box("muted", `${SIDE_BY_SIDE} of ${having.length} runs. Hide some to see others.`),
      );
    }
    arrange(this.grid, names.length ? nodes : [box("muted", "No name matches the filter.")]);
    this.showSlider(part.latest.media);
  }

  showSlider({ step, place, places } = { step: 0, places: 0 }) {
    this.slider.hidden = this.moment.hidden = places < 2;
    this.slider.max = places - 1;
    // An answer to an earlier place must not pull the slider from under the hand.
    if (this.place === null) this.slider.value = places - 1;
    else if (!this.slider.matches(":focus")) this.slider.value = place;
    this.slider.ariaValueText = `step ${grouped(step)}`;
    setText(this.moment, this.slider.ariaValueText);
  }

  tile(name, run, label) {
    const key = `${run} ${name}`;
    if (!this.tiles.has(key)) this.tiles.set(key, newTile(name, label?.()));
    const [tile, sent] = [this.tiles.get(key), this.part.tiles.get(key)];
    if (sent && sent !== tile.sent) {
      const { step, items, earlier, count } = sent;
      const some = count > items.length ? `${items.length} of ${grouped(count)} · ` : "";
      setText(tile.step, step === null ? "" : `${some}step ${grouped(step)}`);
      tile.items.replaceChildren(...items.map((item) => drawItem(item, name, earlier)));
      if (!items.length) tile.items.append(span("muted", "Nothing up to this step."));
      tile.items.style.setProperty("--across", Math.ceil(Math.sqrt(items.length)) || 1);
      tile.node.dataset.kind = items[0]?.kind ?? "";
      tile.sent = sent;
    }
    return tile;
  }
}

function newTile(name, label) {
  const title = button("chart-title", name, "Enlarge this, or make it small again", () => {
    title.ariaExpanded = node.classList.toggle("livefit-enlarged");
  });
  const [step, items] = [span("muted"), box("items")];
  const node = box("media-tile", box("chart-heading", title, step), label, items);
  return { node, step, items };
}
