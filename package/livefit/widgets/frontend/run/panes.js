// The panes below a run's curves: its output, its settings, its layers, its samples and its profile.

import {
  box,
  button,
  element,
  isEnabled,
  morph,
  setEnabled,
  setText,
  span,
} from "../shared/dom.js";
import { readable } from "../shared/numbers.js";
import { LayersPane } from "./layers.js";
import { SamplesPane } from "./samples.js";
import { SettingsPane } from "./settings.js";

class OutputPane {
  constructor(onRank) {
    this.rank = element("select", "", { ariaLabel: "Rank", onchange: onRank });
    this.text = element("pre", "output", { tabIndex: 0, role: "log", ariaLabel: "Output" });
    this.text.onscroll = () => this.catchUp();
    this.node = box("", this.rank, this.text);
  }

  show(content, { ranks }) {
    while (this.rank.length < ranks) {
      this.rank.add(new Option(`rank ${this.rank.length}`, this.rank.length));
    }
    this.rank.hidden = ranks < 2;
    this.latest = content;
    this.catchUp();
  }

  /** New lines wait while the reader is further up, or the lines being read would move away. */
  catchUp() {
    const { latest, shown } = this;
    const { scrollTop, clientHeight, scrollHeight } = this.text;
    const isReading = scrollTop + clientHeight < scrollHeight - 4 && latest.file === shown?.file;
    if (latest === shown || isReading) return;
    this.shown = latest;
    setText(this.text, latest.text || "Nothing has been printed yet.");
    this.text.scrollTop = this.text.scrollHeight;
  }
}

class ProfilePane {
  constructor(controls) {
    this.start = button("primary", "Profile 10 steps", "Run torch's profiler", () => {
      if (isEnabled(this.start)) controls.click("profile");
    });
    this.note = span("muted profile-note");
    this.table = element("table", "table");
    this.node = box("", box("tools", this.start, this.note), box("scores", this.table));
  }

  show({ rows, note }, { valid }) {
    setEnabled(this.start, valid.includes("profile"));
    setText(this.note, note || (isEnabled(this.start) ? "" : "It needs a run that is running."));
    const hasGpu = rows.some((row) => "gpu_ms_per_step" in row);
    const line = (tag, cells) =>
      element("tr", "", {}, ...cells.filter(Boolean).map((text) => element(tag, "", {}, text)));
    const headings = ["own time of", "share", "ms a step", hasGpu && "on the GPU", "calls a step"];
    const lines = rows.map((row) => {
      const times = [row.cpu_ms_per_step, row.gpu_ms_per_step, row.calls_per_step];
      const texts = times.map((each) => each !== undefined && readable(each, 3));
      return line("td", [row.name, `${(100 * row.cpu_share).toFixed(1)}%`, ...texts]);
    });
    morph(this.table, rows.length ? [line("th", headings), ...lines] : []);
  }
}

export class Panes {
  constructor(controls) {
    this.panes = {
      output: new OutputPane(() => this.ask()),
      settings: new SettingsPane(controls),
      layers: new LayersPane(),
      samples: new SamplesPane(),
      profile: new ProfilePane(controls),
    };
    this.open = null;
    this.tabs = Object.keys(this.panes).map((name) => {
      const tab = button("quiet", name[0].toUpperCase() + name.slice(1), "", () => {
        this.open = this.open === name ? null : name;
        this.ask();
        this.show(this.part);
      });
      return [name, tab];
    });
    this.printed = span("printed muted");
    const tabs = box("tabs", ...this.tabs.map(([, tab]) => tab), this.printed);
    this.node = box("panes", tabs, ...Object.values(this.panes).map((pane) => pane.node));
  }

  ask() {
    this.part.send("pane", { name: this.open, rank: this.panes.output.rank.value || 0 });
  }

  show(part) {
    const isNew = part !== this.part;
    this.part = part;
    if (isNew && this.open) this.ask();
    this.node.hidden = !part.state.ranks;
    setText(this.printed, (this.open !== "output" && part.state.printed) || "");
    for (const [name, tab] of this.tabs) {
      const isReady = name === this.open && part.latest.pane?.name === name;
      tab.setAttribute("aria-pressed", name === this.open);
      this.panes[name].node.hidden = !isReady;
      if (isReady) this.panes[name].show(part.latest.pane, part.state, part);
    }
  }
}
