// One logged image, text, histogram or table. Texts stay texts, whatever markup they hold.

import { box, element, span } from "../shared/dom.js";
import { grouped, readable } from "../shared/numbers.js";

function image({ kind, source, caption }, name) {
  const node = element("img", kind, { src: source, alt: name });
  node.onload = () => node.classList.toggle("livefit-coarse", node.naturalWidth < 160);
  return [node, caption];
}

function text({ text }, name) {
  return [element("pre", "", { tabIndex: 0, ariaLabel: name }, text)];
}

function histogram({ low, high, counts, not_finite }, name) {
  const [most, width] = [Math.max(...counts) || 1, (high - low) / counts.length];
  const bars = counts.map((count, n) => {
    const ends = [n, n + 1].map((edge) => readable(+low + edge * width, 3)).join(" to ");
    const bar = element("i", "", { title: `${ends}: ${grouped(Math.round(count))}` }, span(""));
    bar.firstChild.style.height = count ? `max(1px, ${(100 * count) / most}%)` : 0;
    return bar;
  });
  const ends = [low, (+low + +high) / 2, high].map((each) => readable(+each, 3));
  const ariaLabel = `Histogram of ${name}, from ${ends[0]} to ${ends[2]}`;
  const node = box(
    "logged-histogram",
    element("div", "logged-bars", { role: "img", ariaLabel }, ...bars),
    box("limits muted", ...ends.map((each) => span("", each))),
  );
  const total = Math.round(counts.reduce((a, b) => a + b, 0));
  const others = not_finite ? `, and ${grouped(not_finite)} that are not finite` : "";
  return [node, `${grouped(total)} values${others}`];
}

function table({ rows, shape }, name) {
  const lines = rows.map((cells, n) =>
    element("tr", "", {}, ...cells.map((cell) => element(n ? "td" : "th", "", {}, cell))),
  );
  const cut = [
    [rows.length - 1, shape[0], "rows"],
    [rows[0].length, shape[1], "columns"],
  ].filter(([shown, all]) => shown < all);
  const caption = cut.map(([shown, all, what]) => `${shown} of ${grouped(all)} ${what}`).join(", ");
  const all = element("table", "", {}, ...lines);
  return [element("div", "logged-table", { tabIndex: 0, ariaLabel: name }, all), caption];
}

const KINDS = { image, figure: image, text, histogram, table };

export function drawItem(item, name) {
  const [node, caption] = KINDS[item.kind](item, name);
  const said = [item.rank !== null && `rank ${item.rank}`, caption].filter(Boolean).join(" · ");
  return element("figure", "", {}, node, said && element("figcaption", "muted", {}, said));
}
