// One logged image, text, histogram or table. Texts stay texts, whatever markup they hold.

import { box, element, span } from "../shared/dom.js";
import { grouped, readable } from "../shared/numbers.js";

function image({ kind, source, caption }, name) {
  const node = element("img", kind, { src: source, alt: name });
  node.onload = () => node.classList.toggle("livefit-coarse", node.naturalWidth < 160);
  return [node, caption];
}

function text({ text }, name, earlier) {
  const older = earlier.map((each) =>
    box("older muted", element("b", "", {}, `step ${grouped(each.step)} `), each.text),
  );
  return [box("", element("pre", "", { tabIndex: 0, ariaLabel: name }, text), ...older.reverse())];
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const totalOf = ({ counts }) => Math.round(counts.reduce((a, b) => a + b, 0));

/** Earlier steps stand behind it as ridges, on one axis. Each is scaled to its own highest bar. */
function histogram(item, name, earlier) {
  const all = [...earlier, item];
  const low = Math.min(...all.map((each) => each.low));
  const high = Math.max(...all.map((each) => each.high));
  const height = earlier.length ? 42 : 98;
  const across = (value) => (high > low ? (100 * (value - low)) / (high - low) : 50);
  const ridges = all.map((each, place) => {
    const { counts } = each;
    const base = earlier.length ? height + ((100 - height) * place) / earlier.length : 100;
    const [left, most] = [across(each.low), Math.max(...counts) || 1];
    const width = Math.max(0.5, across(each.high) - left) / counts.length;
    const tops = counts.map((count) => `V${base - (height * count) / most}h${width}`);
    const range = [each.low, each.high].map((end) => readable(+end, 3)).join(" to ");
    const title = `step ${grouped(each.step)}: ${range}, at most ${grouped(Math.round(most))} in a bar`;
    const d = `M0 ${base}H${left}${tops.join("")}V${base}H100`;
    return shape("path", { d }, shape("title", {}, title));
  });
  const ends = [low, (low + high) / 2, high].map((each) => readable(each, 3));
  const label = `Histogram of ${name}, from ${ends[0]} to ${ends[2]}`;
  const frame = { viewBox: "0 0 100 101", preserveAspectRatio: "none", role: "img" };
  const node = box(
    "ridges",
    shape("svg", { ...frame, "aria-label": label }, ...ridges),
    box("limits muted", ...ends.map((each) => span("", each))),
  );
  const said = [
    `${grouped(totalOf(item))} ${totalOf(item) === 1 ? "value" : "values"}`,
    item.not_finite && `${grouped(item.not_finite)} not finite`,
    earlier.length && `back to step ${grouped(earlier[0].step)}`,
  ];
  return [node, said.filter(Boolean).join(" · ")];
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

export function drawItem(item, name, earlier) {
  const [node, caption] = KINDS[item.kind](item, name, earlier);
  const said = [item.rank !== null && `rank ${item.rank}`, caption].filter(Boolean).join(" · ");
  return element("figure", "", {}, node, said && element("figcaption", "muted", {}, said));
}
