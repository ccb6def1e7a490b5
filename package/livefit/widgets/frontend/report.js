// A report's stand-in for the kernel. It answers the card from the messages that the file holds.

const bytes = (text) => Uint8Array.from(atob(text), (each) => each.charCodeAt(0));
const packed = new Blob([bytes(document.getElementById("content").textContent)]).stream();
const unpacked = new Response(packed.pipeThrough(new DecompressionStream("gzip")));
const { script, messages } = await unpacked.json();

const allMedia = {};
let listener;
let number = 0;

function post({ buffers = [], ...message }) {
  if (message.kind === "allMedia") allMedia[message.part] = message.content.tiles;
  else listener({ ...message, number: number++ }, buffers.map(bytes));
}

const answers = {
  open({ part, key }) {
    const opened = messages[key];
    for (const message of opened ?? []) post(message);
    const trouble = opened || key === null ? "" : "This report had no room for that run's card.";
    post({ part: "card", kind: "state", content: { trouble } });
    post({ part, kind: "state", content: { isOpened: Boolean(opened) } });
  },
  media({ part, tiles: wanted, place }) {
    const shelves = wanted.map(([run, name]) => [
      { run, name, step: null, items: [], count: 0 },
      ...allMedia[part].filter((tile) => tile.run === run && tile.name === name),
    ]);
    const logged = shelves.flatMap((shelf) => shelf.slice(1).map((tile) => tile.step));
    const steps = [...new Set(logged)].sort((a, b) => a - b);
    const step = steps[place] ?? steps.at(-1) ?? 0;
    const tiles = shelves.map((shelf) => shelf.findLast((tile) => tile.step <= step));
    const content = { step, place: steps.indexOf(step), places: steps.length, tiles };
    post({ part, kind: "media", content });
  },
};

const model = {
  on(event, action) {
    if (event === "msg:custom") listener = action;
  },
  send: (request) => answers[request.kind]?.(request),
};
const module = await import(URL.createObjectURL(new Blob([script], { type: "text/javascript" })));
const widget = module.default();
widget.initialize({ model });
for (const message of messages[""]) post(message);
await widget.render({ el: document.querySelector("main") });
