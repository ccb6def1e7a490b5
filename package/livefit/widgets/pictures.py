"""The kernel's side of the live picture of input, target, prediction and error."""

import time
from typing import Any

import numpy as np

from livefit.plots.classes import legend, names_in
from livefit.plots.colours import CLASSES, WRONG
from livefit.plots.numbers import short
from livefit.plots.panels import Panel, Scale, is_overlaid, preview_panels
from livefit.runs.previews import Preview, Previews
from livefit.widgets.card import Part

_BYTES_PER_SECOND = 30_000
_IN_A_LEGEND = 32


class Pictures:
    def __init__(self, part: Part, previews: Previews) -> None:
        self._part, self._previews = part, previews
        self.panels: dict[str, Panel] = {}
        self.are_lines = False
        self.legend: list[tuple[str, str]] = []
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
                self.legend = legend(names_in(preview)) if is_overlaid(preview) else []
                sent = self._send(step, panels, _confusion(preview))
                self._due = time.monotonic() + 0.4 + sent / _BYTES_PER_SECOND
                self.panels = {name.title(): panel for name, panel in panels.items()}
                self._shown = step
        return steps

    def _send(self, step: int, panels: dict[str, Panel], confusion: Any) -> int:
        """Return the number of bytes sent. An image that has not changed is sent as none."""
        from livefit.widgets import panel_files  # slow to import, and not every run has pictures

        described: list[dict[str, Any]] = []
        images = []
        for name, panel in panels.items():
            image = panel_files.svg(name, panels) if self.are_lines else panel_files.png(panel)
            images.append(b"" if image == self._sent.get(name) else image)
            self._sent[name] = image
            is_picture = panel.values.ndim == 3
            ramp = [] if is_picture else panel_files.ramp(panel.scale[0])
            ends = ("", "") if is_picture else _ends(panel.scale)
            shown = {"name": name, "ramp": ramp, "ends": ends, "caption": panel.caption}
            described.append(shown | {"isNew": bool(images[-1])})
        if "prediction" not in panels:
            kind = "samples"
        elif self.legend:
            kind = "overlays"
        else:
            has_classes = panels["prediction"].scale[0] == CLASSES
            kind = "lines" if self.are_lines else "classes" if has_classes else "images"
        content = {"step": step, "kind": kind, "panels": described}
        content |= {"legend": self.legend[:_IN_A_LEGEND], "confusion": confusion}
        self._part.send("preview", content, list(filter(None, images)))
        return sum(map(len, images))


def _confusion(preview: Preview) -> dict[str, Any] | None:
    if "confusion" not in preview:
        return None
    counts = preview["confusion"].tolist()
    return {
        "classes": legend(names_in({"classes": np.array(len(counts)), **preview})),
        "counts": counts,
    }


def _ends(scale: Scale) -> tuple[str, str]:
    cmap, low, high = scale
    digits = 2 if low <= 0 else 4
    worded = {WRONG: ("right", "wrong"), CLASSES: ("class 0", f"{high:.0f}")}
    return worded.get(cmap, (short(low, digits), short(high, digits)))
