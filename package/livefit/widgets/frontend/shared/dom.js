// Making and changing elements. Text is only ever set as text, never parsed as HTML.

/** Make an element. Each word of `classes` gets the prefix "livefit-". */
export function element(tag, classes = "", properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const name of classes.split(" ").filter(Boolean)) node.classList.add(`livefit-${name}`);
  if (properties.ariaLabel) node.setAttribute("aria-label", properties.ariaLabel);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const box = (classes, ...children) => element("div", classes, {}, ...children);
export const span = (classes, ...children) => element("span", classes, {}, ...children);

export function button(classes, text, title, onclick) {
  return element("button", classes, { type: "button", title, onclick }, text);
}

export function swatch(colour, isDashed = false) {
  const node = element("i", isDashed ? "swatch dashed" : "swatch");
  node.style.color = colour;
  return node;
}

export const classKeys = (classes) =>
  classes.map(([name, colour]) => span("", swatch(colour), name));

export function setText(node, text) {
  morph(node, text ? [new Text(text)] : []);
}

/** Like `replaceChildren`, but it keeps the elements that match, which saves restyling the page. */
export function morph(parent, nodes) {
  const old = [...parent.childNodes];
  if (old.length !== nodes.length) return parent.replaceChildren(...nodes);
  nodes.forEach((node, n) => {
    if (old[n].isEqualNode(node)) return;
    if (old[n] instanceof Text && node instanceof Text) old[n].data = node.data;
    else if (old[n].cloneNode().isEqualNode(node.cloneNode())) morph(old[n], [...node.childNodes]);
    else old[n].replaceWith(node);
  });
}

/** Unlike `disabled`, this leaves the keyboard's focus where it is. */
export function setEnabled(node, isEnabled) {
  node.setAttribute("aria-disabled", String(!isEnabled));
  node.tabIndex = isEnabled ? 0 : -1;
}

export const isEnabled = (node) => node.getAttribute("aria-disabled") !== "true";

/** Buttons of which one is pressed. `choices` are pairs of a value and its label. */
export function choice(label, choices, onChoose) {
  const buttons = new Map();
  const show = (chosen) => {
    for (const [value, node] of buttons) node.setAttribute("aria-pressed", value === chosen);
  };
  for (const [value, text] of choices) {
    const node = button("", text, "", () => {
      if (!isEnabled(node)) return;
      show(value);
      onChoose(value);
    });
    buttons.set(value, node);
  }
  show(choices[0]?.[0]);
  const node = element("div", "choice", { role: "group", ariaLabel: label }, ...buttons.values());
  return { node, buttons, show };
}

export function filterField(label, oninput) {
  const field = element("input", "filter", {
    type: "search",
    placeholder: label,
    ariaLabel: label,
  });
  field.oninput = oninput;
  const matches = (text) => {
    const words = field.value.toLowerCase().split(/\s+/);
    return words.every((word) => text.toLowerCase().includes(word));
  };
  return { field, matches };
}

/** Put `nodes` in `parent`, moving as few as possible, since a moved node loses the focus. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  nodes.forEach((node, place) => {
    if (parent.children[place] !== node) parent.insertBefore(node, parent.children[place] ?? null);
  });
}

/** Return a function that calls `action` once, before the next frame is painted. */
export function oncePerFrame(action) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      action();
    });
  };
}

/** Return a function that calls `action` only with other values than the last time. */
export function whenChanged(action) {
  let last;
  return (...values) => {
    const stamp = JSON.stringify(values);
    if (stamp !== last) action(...values);
    last = stamp;
  };
}

/** Call the action of the key that is pressed, and keep that key from the notebook. */
export function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    const isPlain = event.target === node && !(event.ctrlKey || event.metaKey || event.altKey);
    if (!isPlain || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  });
}

/** Report drags as pairs of points within `node`. A press that hardly moves is a click. */
export function onPointer(node, { move, drag, drop, click, leave }) {
  let start = null;
  const place = (event) => {
    const { left, top } = node.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const isDrag = (end) => start && Math.hypot(end[0] - start[0], end[1] - start[1]) > 5;
  node.onpointerdown = (event) => {
    if (event.button || event.target.closest("button")) return;
    start = place(event);
    node.setPointerCapture(event.pointerId);
  };
  node.onpointermove = (event) => {
    const end = place(event);
    move(end);
    if (isDrag(end)) drag(start, end);
  };
  node.onpointerup = (event) => {
    const end = place(event);
    if (isDrag(end)) drop(start, end);
    else if (start) click?.(end);
    node.onpointercancel();
  };
  node.onpointercancel = () => {
    start = null;
    drag(null, null);
  };
  node.onpointerleave = leave;
}

/** JupyterLab keeps Enter from giving a field its change event. */
export function onCommit(field, action) {
  field.onchange = action;
  field.addEventListener("keydown", (event) => event.key === "Enter" && action());
}

export function download(blob, name, suffix) {
  const stem = name.replace(/[^\p{L}\p{N}_=+-]+/gu, "-").slice(0, 100);
  const link = element("a", "", { href: URL.createObjectURL(blob), download: stem + suffix });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export const uniqueId = () => Math.random().toString(36).slice(2);
