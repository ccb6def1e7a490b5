// Numbers as people read them, and round places for ticks.

export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 6 }).format;

export function readable(value, digits = 4) {
  if (!Number.isFinite(value)) return String(value).replace("-", "−");
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  const isPlain = size === 0 || (size >= 1e-4 && size < 1e6);
  const text = size >= 1e4 ? grouped(rounded) : String(rounded);
  return (isPlain ? text : rounded.toExponential().replace("+", "")).replaceAll("-", "−");
}

/** Label a count, such as 250000, as "250k", unless ticks `spacing` apart need all its digits. */
export function brief(value, spacing) {
  if (spacing >= 1e5 && value >= 1e6) return `${grouped(value / 1e6)}M`;
  return spacing >= 1e3 && value ? `${grouped(value / 1e3)}k` : grouped(value);
}

export function clock(seconds, decimals = 0) {
  const total = Number(seconds.toFixed(decimals));
  const [hours, minutes] = [Math.floor(total / 3600), Math.floor(total / 60) % 60];
  const rest = Number((total % 60).toFixed(decimals));
  const parts = [hours && `${hours}h`, minutes && `${minutes}m`, rest && `${rest}s`];
  return parts.filter(Boolean).join(" ") || "0";
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step - 1e-9);
  const length = clamp(Math.floor(high / step + 1e-9) - first + 1, 0, 100) || 0;
  return Array.from({ length }, (_, n) => Number(((first + n) * step).toPrecision(12)) + 0);
}

/** Return at most about `count` round numbers within a range, at least `least` apart. */
export function roundTicks(low, high, count, least = 0) {
  const rough = Math.max(least, (high - low) / Math.max(1, count));
  const unit = 10 ** Math.floor(Math.log10(rough));
  return multiples(low, high, unit * [1, 2, 5, 10].find((n) => n * unit >= rough * (1 - 1e-9)));
}

export function timeTicks(low, high, count) {
  const rough = (high - low) / Math.max(1, count);
  const minutes = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440];
  const step = minutes.find((each) => 60 * each >= rough);
  if (rough <= 10) return roundTicks(low, high, count);
  if (step) return multiples(low, high, 60 * step);
  return roundTicks(low / 86_400, high / 86_400, count).map((days) => days * 86_400);
}

export function logTicks(low, high, count) {
  const decades = Math.log10(high / low);
  if (decades < 0.8) return roundTicks(low, high, count);
  const leading = 3 * decades <= count + 1 ? [1, 2, 5] : decades < 2.2 ? [1, 3] : [1];
  const stride = leading.length > 1 ? 1 : Math.ceil(decades / count);
  const powers = multiples(Math.log10(low) - 1, Math.log10(high), stride);
  const ticks = powers.flatMap((power) => leading.map((n) => Number(`${n}e${power}`)));
  return ticks.filter((tick) => tick >= low && tick <= high);
}

/** Return the index of the first item whose `key` is at least `value`. */
export function firstFrom(items, value, key) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(items[middle]) < value) low = middle + 1;
    else high = middle;
  }
  return low;
}
