// The text in "Filter runs": parts of any cell, and conditions such as `val_loss <= 0.1`.

const ALIASES = { lr: "learning_rate" };
const SIGNS = { "≤": "<=", "≥": ">=", "≠": "!=", "==": "=" };
const ORDERS = { "=": [0], "!=": [-1, 1], "<": [-1], "<=": [-1, 0], ">": [1], ">=": [0, 1] };

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const asNumber = (text) => Number(text.replaceAll(",", "").replaceAll("−", "-") || Number.NaN);

/** A number also equals what its cell shows, which is rounded. */
function holds([text, number], sign, wanted) {
  if (typeof number !== "number" || Number.isNaN(asNumber(wanted))) {
    return sign === (text.toLowerCase() === wanted ? "=" : "!=");
  }
  const isShown = sign.endsWith("=") && asNumber(text) === asNumber(wanted);
  return ORDERS[sign].includes(isShown ? 0 : Math.sign(number - asNumber(wanted)));
}

/** Return a test for a row, and what is wrong with a condition. */
export function readFilter(typed, columns) {
  const headings = columns.map(({ name }) => name.toLowerCase());
  const name = [...headings.map(escaped), "[^\\s=<>!≤≥≠]+"].join("|");
  const term = new RegExp(`(${name})\\s*([=<>!]=|[=<>≤≥≠])\\s*(\\S*)|\\S+`, "g");
  let mistake = "";
  const tests = [...typed.toLowerCase().matchAll(term)].map(([word, given, spelt, wanted]) => {
    const inText = (_cells, text) => text.includes(word);
    if (!given) return inText;
    const [sign, meant] = [SIGNS[spelt] ?? spelt, ALIASES[given] ?? given];
    const isNamed = (heading) => [heading, ...heading.split(" ")].includes(meant);
    const places = headings.flatMap((heading, n) =>
      isNamed(heading) || heading === given ? n : [],
    );
    if (!places.length) {
      if (sign !== "=" || /\s/.test(word)) mistake = `No column is named ${given}.`;
      return inText; // such as a run that is named lr=0.1
    }
    if (!wanted) return () => true; // it is still being typed
    if (/[<>]/.test(sign) && Number.isNaN(asNumber(wanted))) mistake = `${wanted} is no number.`;
    return (cells) => places.some((n) => holds(cells[n], sign, wanted));
  });
  const passes = (cells, reason) => {
    const text = [reason, ...cells.map(([cell]) => cell)].join(" ").toLowerCase();
    return tests.every((test) => test(cells, text));
  };
  return { passes, mistake };
}
