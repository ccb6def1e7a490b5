// What stands at the top of a view: its state, its figures and its notices.

import { arrange, box, button, element, setText } from "./dom.js";

export function showState(pill, doing) {
  setText(pill, doing);
  pill.dataset.state = doing;
}

/** `listed` gives the part to go back to. On a page of its own, the address follows. */
export function backButton(listed) {
  return button("back", "← All runs", "", ({ target }) => {
    const isAddressed = listed().name === "comparison" && target.closest(".livefit-page");
    if (isAddressed) history.pushState(null, "", location.pathname + location.search);
    listed().send("open", { key: null });
  });
}

/** Return the part that lists runs: a sweep, if one is open, or else a comparison. */
export const listOf = ({ comparison, sweep }) =>
  !comparison || (comparison.state.isSweepOpened && sweep?.isReady) ? sweep : comparison;

export function factTile([label, value, remark]) {
  const parts = [element("small", "", { title: label }, label), element("b", "", {}, value)];
  return box("", ...parts, element("span", "muted", { title: remark }, ` ${remark}`));
}

export class Notices {
  /** `onClick` is given the action and the target of a notice's button. */
  constructor(onClick) {
    this.onClick = onClick;
    this.node = box("notices");
    this.shown = new Map();
  }

  /** A notice keeps its element while only its text changes, and so its open folds and focus. */
  show(notices) {
    const old = this.shown;
    this.shown = new Map();
    notices.forEach(({ text, ...rest }, place) => {
      const key = JSON.stringify([place, rest]);
      const node = old.get(key) ?? this.notice(rest);
      setText(node.firstChild, text);
      this.shown.set(key, node);
    });
    arrange(this.node, [...this.shown.values()]);
  }

  notice({ kind, code, buttons = [], folds = [] }) {
    const actions = buttons.map(({ label, action, target }) =>
      button(action, label, "", (event) => event.detail > 1 || this.onClick(action, target)),
    );
    const details = folds.map(([title, text]) =>
      element("details", "", {}, element("summary", "", {}, title), element("pre", "", {}, text)),
    );
    return box(
      `notice ${kind}`,
      element("p"),
      code && element("code", "", {}, code),
      ...actions,
      ...details,
    );
  }
}
