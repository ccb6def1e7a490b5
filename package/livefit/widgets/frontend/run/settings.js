// The settings that can be changed in mid-run, each with a field that Enter sends.

import { arrange, box, element, filterField, setText, span } from "../shared/dom.js";

const MOST_SETTINGS = 90;

export class SettingsPane {
  constructor(controls) {
    this.controls = controls;
    this.filter = filterField("Filter settings", () => this.show(...this.latest));
    this.advice = span("muted");
    this.list = box("knobs");
    this.rows = new Map();
    this.node = box("", box("tools", this.filter.field, this.advice), this.list);
  }

  show(content, state) {
    this.latest = [content, state];
    const passing = content.known.filter(([path]) => this.filter.matches(path));
    const shown = passing.slice(0, MOST_SETTINGS);
    const more =
      passing.length > shown.length ? ` Filter for ${passing.length - shown.length} more.` : "";
    const advice = `Change a value and press Enter. Those in bold are held.${more}`;
    setText(this.advice, content.known.length ? advice : "They are listed once training begins.");
    const nodes = shown.map(([path, text, isHeld]) => {
      const row = this.rows.get(path) ?? this.newRow(path);
      const { field } = row;
      if (field.type === "checkbox") field.checked = text === "True";
      else if (text !== row.text || !field.matches(".livefit-edited")) field.value = text;
      if (text !== row.text) field.classList.remove("livefit-edited");
      row.text = text;
      field.disabled = !state.valid.includes("set");
      row.node.classList.toggle("livefit-held", isHeld);
      return row.node;
    });
    arrange(this.list, nodes);
  }

  newRow(path) {
    const text = this.latest[0].known.find((each) => each[0] === path)[1];
    const isSwitch = text === "True" || text === "False";
    const field = element("input", "", { type: isSwitch ? "checkbox" : "text", spellcheck: false });
    const row = { field, node: element("label", "", { title: path }, span("", path), field) };
    const send = (value) => this.controls.click("set", [path, value]);
    field.oninput = () => {
      if (isSwitch) send(field.checked ? "True" : "False");
      else field.classList.toggle("livefit-edited", field.value !== row.text);
    };
    field.onkeydown = ({ key }) => {
      if (key === "Enter" && !isSwitch) send(field.value);
      if (key === "Escape") {
        field.classList.remove("livefit-edited");
        this.show(...this.latest);
      }
    };
    this.rows.set(path, row);
    return row;
  }
}
