// The card: it shows whichever view the kernel has sent, and says when the kernel is silent.

import { box, element, oncePerFrame, setText, whenChanged } from "../shared/dom.js";
import { listOf } from "../shared/status.js";

const SILENT_MS = 7000;
const UNANSWERED_MS = 3000;

function silence(link) {
  const since = (time) => performance.now() - time;
  if (link.parts.card?.state.isLive && since(link.heardAt) > SILENT_MS) {
    const seconds = Math.round(since(link.heardAt) / 1000);
    return `The kernel has sent nothing for ${seconds} s, so this view may be out of date. It is busy, or it or its server has ended.`;
  }
  const isUnanswered = link.askedAt !== null && since(link.askedAt) > UNANSWERED_MS;
  return isUnanswered ? "The kernel has not answered yet. It will once it is free." : "";
}

function chosenView({ run, survey, painting, ...lists }) {
  const list = listOf(lists);
  const parts = [(!list || list.state.isOpened) && run, list, survey, painting];
  return parts.find((part) => part?.isReady);
}

/** In Jupyter, only within the card's own cell, since a copy of the notebook has the same key. */
function hideStill(key) {
  const [still, area] = [`.livefit-still-${key}`, `.jp-OutputArea:has([data-key="${key}"])`];
  const within = `${area} :is(${still}, .jp-OutputArea-child:has(${still}))`;
  return `${still}:not(.jp-OutputArea *), ${within} { display: none }`;
}

/** Shift+Enter and its like are meant to run a cell, and never to press the focused button. */
function ignoreRunKeys(event) {
  const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey);
  if (event.key !== "Enter" || isPlain) return;
  event.preventDefault();
  event.stopPropagation();
}

/** JupyterLab keeps the arrow keys from a slider. */
function moveSlider(event) {
  const way = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
  if (!way || event.target.type !== "range" || event.altKey || event.metaKey) return;
  event.preventDefault();
  event.stopPropagation();
  event.target.stepUp(way);
  for (const kind of ["input", "change"]) event.target.dispatchEvent(new Event(kind));
}

/** `classes` has the class of each view, by its part's name. Return what takes the card down. */
export function mount(link, el, classes) {
  const [trouble, silent, hiding] = [
    box("notice failure"),
    box("notice note silent"),
    element("style"),
  ];
  const reopening = element("code");
  const advice =
    "This view has lost its kernel. A restart ends a run that a cell waits for in fit(), which " +
    "can then be resumed. Any other run goes on. Run this cell again, or ";
  const lost = box("notice note lost", advice, reopening);
  const card = box("card", hiding, lost, silent, trouble);
  card.classList.add("livefit", "tex2jax_ignore", "mathjax_ignore");
  card.dataset.lmSuppressShortcuts = "true"; // or JupyterLab would take keys such as 0 and d
  card.addEventListener("keydown", ignoreRunKeys, { capture: true });
  card.addEventListener("keydown", moveSlider);
  const views = {};
  let current;

  const update = oncePerFrame(() => {
    const { state } = link.parts.card ?? {};
    if (!state) return;
    if (card.parentNode !== el) el.append(card);
    card.dataset.key = state.key;
    setText(hiding, hideStill(state.key));
    card.classList.toggle("livefit-cut-off", link.isLost);
    setText(trouble, state.trouble);
    setText(silent, silence(link));
    const part = chosenView(link.parts);
    if (!part) return;
    views[part.name] ??= new classes[part.name]();
    const [view, hadFocus] = [views[part.name], card.matches(":focus-within")];
    const isSwitch = view !== current;
    if (isSwitch) {
      if (current) current.node.hidden = true;
      if (!view.node.isConnected) card.append(view.node);
      view.node.hidden = false;
      current = view;
    }
    view.show(part, state.isLive);
    if (isSwitch && hadFocus) (view.back ?? view.opener)?.focus();
    setText(reopening, part.state.reopening || "run the cells above it.");
  });

  link.listeners.add(update);
  // No event tells of a change of theme, and a canvas does not follow one by itself.
  const followTheme = whenChanged(() => (current?.charts ?? current)?.repaint());
  const timer = setInterval(() => {
    link.askIfQuiet();
    setText(silent, silence(link));
    followTheme(getComputedStyle(card).color);
  }, 500);
  update();
  return () => {
    clearInterval(timer);
    link.listeners.delete(update);
    for (const view of Object.values(views)) view.dispose();
  };
}
