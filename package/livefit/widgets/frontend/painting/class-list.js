// The classes to paint with: choosing, renaming, recolouring and adding them.

import { box, button, element, onCommit } from "../shared/dom.js";

export class ClassList {
  constructor(send, onChoose) {
    Object.assign(this, { send, onChoose, chosen: 0, rows: [] });
    this.list = element("div", "class-rows", { role: "group", ariaLabel: "Classes" });
    const name = element("input", "", {
      type: "text",
      placeholder: "New class",
      ariaLabel: "New class",
    });
    const add = button("", "Add", "Add a class of this name", () => {
      if (!name.value.trim()) return name.focus();
      this.awaited = name.value.trim();
      send("add", { name: name.value });
      name.value = "";
    });
    name.onkeydown = (event) => event.key === "Enter" && add.click();
    this.node = box("class-list", this.list, box("row", name, add));
  }

  choose(number) {
    if (number >= this.rows.length) return;
    this.chosen = number;
    this.rows.forEach(({ pick }, n) => {
      pick.setAttribute("aria-pressed", n === number);
    });
  }

  addRow(number) {
    const pick = button("pick", String(number), "Paint with this class", () =>
      this.onChoose(number),
    );
    const colour = element("input", "", { type: "color" });
    colour.onchange = () => this.send("class", { which: number, colour: colour.value });
    const name = element("input", "", { type: "text", ariaLabel: `Name of class ${number}` });
    name.onfocus = () => this.choose(number);
    onCommit(name, () => {
      if (name.value !== name.defaultValue) this.send("class", { which: number, name: name.value });
      name.value = name.defaultValue; // until the kernel has taken the new one
      this.onChoose(number);
    });
    this.rows.push({ pick, colour, name });
    this.list.append(box("row", pick, colour, name));
  }

  show(classes) {
    classes.forEach(([name, colour], number) => {
      if (number === this.rows.length) this.addRow(number);
      const row = this.rows[number];
      if (row.name.defaultValue !== name) row.name.value = row.name.defaultValue = name;
      row.colour.value = colour;
      row.colour.setAttribute("aria-label", `Colour of ${name}`);
      row.pick.setAttribute("aria-label", `Paint ${name}`);
      if (name === this.awaited) this.onChoose(number);
    });
    this.awaited = null;
    this.choose(this.chosen);
  }
}
