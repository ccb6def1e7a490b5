// The card of one run.

import { Charts } from "../charts/charts.js";
import { Gallery } from "../media/gallery.js";
import { box, element, morph, setEnabled, setText, span, whenChanged } from "../shared/dom.js";
import { backButton, factTile, listOf, Notices, showState } from "../shared/status.js";
import { Confusion } from "./confusion.js";
import { Controls } from "./controls.js";
import { Panes } from "./panes.js";
import { Previews } from "./previews.js";
import { RateSearch } from "./rate-search.js";

function deviceChip({ name, about = "", load = null, detail }) {
  const percent = `${Math.round(100 * load)}%`;
  const meter = element("i", "meter", {}, element("i"));
  meter.firstChild.style.width = percent;
  const usage = load === null ? [] : [meter, span("load muted", percent)];
  const parts = [name && element("b", "", {}, name), ...usage, detail && span("muted", detail)];
  return element("div", "", { title: about }, ...parts);
}

const describedRow = ([name, value]) =>
  box("", element("dt", "muted", {}, name), element("dd", "", {}, value));

export default class RunCard {
  constructor() {
    this.controls = new Controls();
    this.charts = new Charts({ onCheckpoint: (action, step) => this.controls.click(action, step) });
    this.panes = new Panes(this.controls);
    this.search = new RateSearch((text) => this.controls.edit("learning_rate", text));
    this.previews = new Previews();
    this.charts.stage.insertBefore(this.previews.node, this.charts.grid);
    this.confusion = new Confusion();
    this.charts.stage.insertBefore(this.confusion.node, this.charts.grid);
    this.back = backButton(() => this.list);
    this.pill = element("span", "state", { role: "status" });
    this.name = element("b", "name");
    this.picker = element("select", "", { ariaLabel: "The run to show" });
    this.picker.onchange = () => this.controls.click("show", this.picker.value);
    this.bar = box("");
    const [facts, devices] = [box("facts"), box("devices")];
    this.showFacts = (all) => morph(facts, all.map(factTile));
    this.showDevices = (all) => morph(devices, all.map(deviceChip));
    this.showFamily = whenChanged((family) => {
      this.picker.replaceChildren(...family.map(([folder, name]) => new Option(name, folder)));
    });
    this.notices = new Notices((action, target) => this.controls.click(action, target));
    this.gallery = new Gallery();
    const described = element("dl", "described");
    this.showDescribed = whenChanged((pairs) => {
      described.hidden = !pairs;
      described.replaceChildren(...(pairs ?? []).map(describedRow));
    });
    this.footer = box("footer");
    this.node = box(
      "run",
      box("top", box("heading", this.back, this.pill, this.name, this.picker), this.controls.node),
      box("bar", this.bar),
      facts,
      box("settings", ...this.controls.groups, devices),
      this.notices.node,
      this.search.node,
      this.charts.node,
      this.gallery.node,
      described,
      this.panes.node,
      this.footer,
    );
  }

  dispose() {
    this.charts.dispose();
  }

  show(part, isLive) {
    const { state } = part;
    if (state.folder !== this.folder) this.charts.zoom(null);
    Object.assign(this, { part, folder: state.folder });
    this.list = listOf(part.link.parts);
    this.back.hidden = !this.list;
    setText(this.back, this.list?.name === "sweep" ? "← All trials" : "← All runs");
    showState(this.pill, state.doing);
    setText(this.name, state.name);
    this.name.title = state.folder;
    this.showFamily(state.family);
    this.picker.hidden = state.family.length < 2 || !state.folder;
    if (!this.controls.pending.some(({ action }) => action === "show"))
      this.picker.value = state.folder;
    this.bar.style.width = `${100 * state.fraction}%`;
    this.bar.dataset.state = state.doing;
    this.showFacts(state.facts);
    this.showDevices(state.devices);
    this.controls.show(part);
    this.notices.show(state.notices);
    this.search.show(state.rateSearch);
    this.panes.show(part);
    this.previews.show(part);
    this.confusion.show(part);
    this.charts.show(part, isLive);
    this.gallery.show(part);
    this.showDescribed(state.described);
    for (const node of this.notices.node.querySelectorAll(".livefit-resume_new")) {
      setEnabled(node, this.controls.valid.includes("resume_new"));
    }
    setText(this.footer, state.footer.text);
    this.footer.dataset.kind = state.footer.kind;
    // After Run All, the cell that waits for Start is far below it. The focus stays with the cells.
    if (state.isAwaited && !this.wasAwaited) this.node.scrollIntoView({ block: "center" });
    this.wasAwaited = state.isAwaited;
  }
}
