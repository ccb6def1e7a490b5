// The samples that a brush or a polygon covers. Sample (x, y) spans x to x + 1 and y to y + 1.

import { clamp } from "../shared/numbers.js";

export const UNLABELLED = 255;

/** Each 32-bit number is 256 times the length of a run, plus its value. */
export function fromRuns(buffer, size) {
  const values = new Uint8Array(size);
  let at = 0;
  for (const run of new Uint32Array(buffer)) {
    values.fill(run & 255, at, at + (run >>> 8));
    at += run >>> 8;
  }
  return values;
}

export class Stroke {
  constructor(width, height) {
    Object.assign(this, { width, height, covered: new Uint8Array(width * height) });
  }

  /** Cover what lies within `radius` pixels of a line. Return the box that holds it. */
  addLine([x0, y0], [x1, y1], radius, [across, down]) {
    const { width, height, covered } = this;
    const range = (a, b, reach, size) =>
      [Math.min(a, b) - reach, Math.max(a, b) + reach + 1].map((n) =>
        clamp(Math.floor(n), 0, size),
      );
    const [left, right] = range(x0, x1, radius / across, width);
    const [top, bottom] = range(y0, y1, radius / down, height);
    const [dx, dy] = [(x1 - x0) * across, (y1 - y0) * down];
    const length = dx * dx + dy * dy || 1;
    for (let y = top; y < bottom; y++) {
      for (let x = left; x < right; x++) {
        const [u, v] = [(x + 0.5 - x0) * across, (y + 0.5 - y0) * down];
        const along = clamp((u * dx + v * dy) / length, 0, 1);
        if ((u - along * dx) ** 2 + (v - along * dy) ** 2 <= radius ** 2)
          covered[y * width + x] = 1;
      }
    }
    // When samples are larger than the brush, it still takes those that it touches.
    const steps = Math.ceil(4 * Math.max(Math.abs(x1 - x0), Math.abs(y1 - y0))) || 1;
    for (let n = 0; n <= steps; n++) {
      const [x, y] = [x0 + ((x1 - x0) * n) / steps, y0 + ((y1 - y0) * n) / steps].map(Math.floor);
      if (x >= 0 && x < width && y >= 0 && y < height) covered[y * width + x] = 1;
    }
    return [left, top, right, bottom];
  }

  /** Cover the samples whose centres lie inside. */
  addPolygon(corners) {
    for (let row = 0; row < this.height; row++) {
      const y = row + 0.5;
      const crossings = corners.flatMap(([x0, y0], n) => {
        const [x1, y1] = corners[(n + 1) % corners.length];
        return y0 <= y === y1 <= y ? [] : [x0 + ((y - y0) / (y1 - y0)) * (x1 - x0)];
      });
      const ends = crossings.map((x) => row * this.width + clamp(Math.round(x), 0, this.width));
      ends.sort((a, b) => a - b);
      for (let n = 0; n < ends.length; n += 2) this.covered.fill(1, ends[n], ends[n + 1]);
    }
  }

  /** Return a start, a length and a value for each run. A value of null leaves a sample out. */
  runs(valueAt) {
    const runs = [];
    for (let n = 0; n < this.covered.length; n++) {
      const value = this.covered[n] ? valueAt(n) : null;
      if (value === null) continue;
      if (value === runs.at(-1) && runs.at(-3) + runs.at(-2) === n) runs[runs.length - 2]++;
      else runs.push(n, 1, value);
    }
    return runs;
  }
}
