// A confusion matrix: where each true class went.

import { box, button, element, span, swatch, whenChanged } from "../shared/dom.js";
import { grouped } from "../shared/numbers.js";

function confusionRow([name, colour], counts, classes, place, onCell) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  const cells = counts.map((count, n) => {
    const share = total ? count / total : 0;
    const title = `${grouped(count)} of ${grouped(total)} ${name} predicted as ${classes[n][0]}`;
    const content = onCell
      ? count > 0 && button("", grouped(count), title, () => onCell(place, n))
      : share >= 0.005 && String(Math.round(100 * share));
    const cell = element("td", "", { title }, content);
    cell.style.background = `rgb(${n === place ? "22 163 74" : "239 68 68"} / ${0.7 * share ** 0.6})`;
    return cell;
  });
  const heading = element("th", "", { scope: "row", title: name }, name, swatch(colour));
  return element("tr", "", {}, heading, ...cells);
}

export class Confusion {
  /** With `onCell`, the cells are buttons that show counts, and it gets their row and column. */
  constructor(onCell) {
    this.table = element("table");
    const heading = element("b", "", {}, "Confusion");
    const help = span(
      "muted",
      onCell
        ? "Samples of each true class (row) by predicted class. A cell opens them."
        : "% of each true class (row) by predicted class, in the last validation",
    );
    this.node = box("confusion", box("chart-heading", heading, help), this.table);
    this.draw = whenChanged(({ classes, counts }) => {
      const tops = classes.map(([name, colour]) =>
        element(
          "th",
          "",
          { scope: "col", title: name, ariaLabel: name },
          box("", name),
          swatch(colour),
        ),
      );
      const rows = classes.map((each, n) => confusionRow(each, counts[n], classes, n, onCell));
      this.table.replaceChildren(element("tr", "", {}, element("td"), ...tops), ...rows);
    });
  }

  show(part) {
    const confusion = part.state.previews?.length && part.latest.preview?.confusion;
    this.node.hidden = !confusion;
    if (confusion) this.draw(confusion);
  }
}
