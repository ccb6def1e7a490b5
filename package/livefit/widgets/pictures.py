"""The kernel's side of the live picture of input, target, prediction and error."""

import time
from typing import Any

from livefit.plots.colours import CLASSES, WRONG
from livefit.plots.numbers import short
from livefit.plots.panels import Panel, Scale, preview_panels
from livefit.runs.previews import Previews
from livefit.widgets.card import Part

_BYTES_PER_SECOND = 30_000


class Pictures:
    def __init__(self, part: Part, previews: Previews) -> None:
        self._part, self._previews = part, previews
        self.panels: dict[str, Panel] = {}
        self.are_lines = False
        self._sent: dict[str, bytes] = {}
        self._shown: int | None = None
        self._chosen: int | None = None
        self._due = 0.0

    def choose(self, step: int | None) -> None:
        """None follows the latest preview."""
        self._chosen, self._due = step, 0

    def show(self, has_ended: bool) -> list[int]:
        """Send the chosen preview if it is due, and return the steps of all."""
        steps = self._previews.steps()
        if steps and (has_ended or time.monotonic() >= self._due):
            wanted = steps[-1] if self._chosen is None else self._chosen
            step = min(steps, key=lambda each: abs(each - wanted))
            if step != self._shown and (preview := self._previews.read(step)):
                panels, self.are_lines = preview_panels(preview), preview["target"].ndim == 2
                self._due = time.monotonic() + 0.4 + self._send(step, panels) / _BYTES_PER_SECOND
                self.panels = {name.title(): panel for name, panel in panels.items()}
                self._shown = step
        return steps

    def _send(self, step: int, panels: dict[str, Panel]) -> int:
        """Return the number of bytes sent. An image that has not changed is sent as none."""
        from livefit.widgets import painting  # slow to import, and not every run has pictures

        described: list[dict[str, Any]] = []
        images = []
        for name, panel in panels.items():
            image = painting.svg(name, panels) if self.are_lines else painting.png(panel)
            images.append(b"" if image == self._sent.get(name) else image)
            self._sent[name] = image
            ramp, ends = painting.ramp(panel.scale[0]), _ends(panel.scale)
            described.append({"name": name, "ramp": ramp, "ends": ends, "isNew": bool(images[-1])})
        has_classes = panels["prediction"].scale[0] == CLASSES
        kind = "lines" if self.are_lines else "classes" if has_classes else "images"
        content = {"step": step, "kind": kind, "panels": described}
        self._part.send("preview", content, list(filter(None, images)))
        return sum(map(len, images))


def _ends(scale: Scale) -> tuple[str, str]:
    cmap, low, high = scale
    digits = 2 if low <= 0 else 4
    worded = {WRONG: ("right", "wrong"), CLASSES: ("class 0", f"{high:.0f}")}
    return worded.get(cmap, (short(low, digits), short(high, digits)))
