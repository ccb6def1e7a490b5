// What the kernel has sent, kept for all of a widget's displays, and the way back to it.

import { restoreOutputs } from "./compat.js";

const GREETING_MS = 300;
/** How long a page waits before it asks for news: for a live view, a request, and the news. */
const [QUIET_MS, REPLY_MS, NEWS_MS] = [4000, 1500, 10000];

/** One of the views in a card. */
class Part {
  constructor(link, name) {
    this.link = link;
    this.name = name;
    this.state = {};
    /** The latest message of each other kind. */
    this.latest = {};
    /** Bins by run and metric, for whole runs and for the window that was last asked for. */
    this.overview = new Map();
    this.detail = new Map();
    this.detailId = null;
    this.images = {};
    /** The latest of each tile of media, by its run and name. */
    this.tiles = new Map();
    this.binsVersion = 0;
  }

  send(kind, content = {}) {
    this.link.send({ part: this.name, kind, ...content });
  }

  take(kind, content, buffers) {
    this.isReady ||= kind === "state" || kind === "slices";
    if (kind === "state") Object.assign(this.state, content);
    else if (kind === "bins") this.takeBins(content, buffers);
    else this.latest[kind] = { ...content, buffers };
    if (kind === "preview") this.takeImages(content, [...buffers]);
    if (kind !== "media") return;
    for (const tile of content.tiles) this.tiles.set(`${tile.run} ${tile.name}`, tile);
  }

  takeBins({ lines, detail }, buffers) {
    if (detail && detail !== this.detailId) this.detail.clear();
    this.detailId = detail ?? this.detailId;
    const store = detail ? this.detail : this.overview;
    const [whole, real] = [new Uint32Array(buffers[0]), new Float32Array(buffers[1])];
    let at = 0;
    for (const [run, metric, kept, count, latest] of lines) {
      const bins = (store.get(`${run} ${metric}`)?.bins ?? []).slice(0, kept);
      for (const end = at + 3 * count; at < end; at += 3) {
        const [step, finite, notFinite] = whole.subarray(at, at + 3);
        const [low, high, mean] = real.subarray(at, at + 3);
        bins.push({ step, finite, notFinite, low, high, mean });
      }
      store.set(`${run} ${metric}`, { bins, latest: latest === "nan" ? Number.NaN : +latest });
    }
    this.binsVersion++;
  }

  takeImages({ kind, panels }, buffers) {
    const type = kind === "lines" ? "image/svg+xml" : "image/png";
    for (const { name } of panels.filter((panel) => panel.isNew)) {
      this.images[name] = new Blob([buffers.shift()], { type });
    }
  }
}

export class Link {
  constructor(model) {
    this.model = model;
    this.parts = {};
    this.listeners = new Set();
    this.expected = 0;
    this.heardAt = performance.now();
    this.askedAt = null;
    /** When the oldest request since the last message was sent. */
    this.sentAt = null;
    this.news = { askedAt: 0, isAwaited: false, isNeeded: false };
    // ipywidgets gives this event when the kernel restarts or dies.
    model.on("comm_live_update", () => this.tell(true));
    // A page that was opened after the widget was made gets nothing unless it asks.
    setTimeout(() => this.expected || this.send({ kind: "hello" }), GREETING_MS);
  }

  send(message) {
    if (message.kind !== "news") this.sentAt ??= performance.now();
    try {
      this.model.send(message);
    } catch {
      // There is no kernel, which the card says once a click goes unanswered.
    }
  }

  /** Some hosts pass on only the kernel's replies. The longer nothing happens, the rarer it asks. */
  askIfQuiet() {
    const { news, sentAt } = this;
    const since = (time) => performance.now() - time;
    const isQuiet = (this.parts.card?.state.isLive ?? true) && since(this.heardAt) > QUIET_MS;
    const isUnanswered = sentAt !== null && since(sentAt) > REPLY_MS;
    if (this.isLost || !(news.isNeeded || isQuiet || isUnanswered)) return;
    const gap = since(sentAt ?? this.heardAt) / 4 + (news.isAwaited ? NEWS_MS : 0);
    if (since(news.askedAt) < gap) return;
    Object.assign(news, { askedAt: performance.now(), isAwaited: true });
    this.send({ kind: "news", expected: this.expected });
  }

  receive({ number, part, kind, content, isNew }, views) {
    const isEndOfNews = kind === "news"; // it has the number of the next message
    const isKnown = number < this.expected + isEndOfNews;
    if (!isKnown) this.news.isNeeded = this.news.isAwaited;
    if (isEndOfNews) this.news.isAwaited = false;
    if (isKnown) return;
    this.heardAt = performance.now();
    this.sentAt = null;
    if (number > this.expected) {
      this.parts = {};
      this.send({ kind: "hello" });
    }
    this.expected = number + !isEndOfNews;
    if (kind === "outputs") restoreOutputs(this.model, content);
    if (isNew) this.parts[part] = new Part(this, part);
    const copy = (view) => view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
    const buffers = views.map((view) => (ArrayBuffer.isView(view) ? copy(view) : view));
    this.parts[part]?.take(kind, content, buffers);
    this.tell(false);
  }

  tell(isLost) {
    this.isLost = isLost;
    for (const listener of this.listeners) listener();
  }
}
