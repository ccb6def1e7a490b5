// The headings of a table, which sort its rows. A cell is its text, and its number if it has one.

import { button, element } from "./dom.js";

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

export class Sorting {
  constructor(onChange) {
    Object.assign(this, { onChange, columns: [], by: null, head: element("tr") });
  }

  /** A column whose `mode` is "max" is first sorted downwards. */
  setColumns(columns) {
    this.columns = columns;
    const headings = columns.map(({ name, mode }, column) => {
      const sort = () => {
        const way = this.column === column ? -this.by.way : mode === "max" ? -1 : 1;
        this.by = { name, column, way };
        this.showWay();
        this.onChange();
      };
      return element("th", "", { scope: "col" }, button("sort", name, `Sort by ${name}`, sort));
    });
    this.head.replaceChildren(...headings);
    this.showWay();
  }

  /** Columns come and go, and two may share a name. */
  get column() {
    const isChosen = (column) => column?.name === this.by?.name;
    if (!this.by) return -1;
    return isChosen(this.columns[this.by.column])
      ? this.by.column
      : this.columns.findIndex(isChosen);
  }

  showWay() {
    [...this.head.children].forEach((heading, n) => {
      const way = n === this.column ? this.by.way : 0;
      heading.setAttribute("aria-sort", ["descending", "none", "ascending"][way + 1]);
    });
  }

  /** Empty cells come last, whichever way the others are sorted. */
  sorted(keys, cellsOf) {
    const { column } = this;
    if (column < 0) return keys;
    const cells = new Map(keys.map((key) => [key, cellsOf(key)[column]]));
    const rank = ([text, number]) => (typeof number === "number" ? 0 : text ? 1 : 2);
    return keys.toSorted((first, second) => {
      const [a, b] = [cells.get(first), cells.get(second)];
      const order = rank(a) ? inOrder(a[0], b[0]) : a[1] - b[1];
      return rank(a) - rank(b) || this.by.way * order;
    });
  }
}
