"""The kernel's side of the live picture of input, target, prediction and error."""

import time
from base64 import b64encode
from functools import cache
from io import BytesIO
from typing import TypedDict

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from livefit.colours import TRAINING, VALIDATION
from livefit.plots.classes import legend, names_in
from livefit.plots.numbers import short
from livefit.plots.panels import CLASSES, WRONG, Panel, Scale, is_overlaid, preview_panels
from livefit.runs.recorded.previews import Preview, Previews
from livefit.widgets.card import Part

_BYTES_PER_SECOND = 30_000
_IN_A_LEGEND = 32
_LEVELS = 63  # odd, so that zero has the middle colour of a symmetric scale
_LINE_COLOURS = {"input": "#8b8b8b", "target": TRAINING, "prediction": VALIDATION}
_HEIGHT = 200


class _Described(TypedDict):
    name: str
    ramp: list[str]
    ends: tuple[str, str]
    caption: tuple[str, str] | None
    isNew: bool


class _Confusion(TypedDict):
    classes: list[tuple[str, str]]
    counts: list[list[int]]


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

    def _send(self, step: int, panels: dict[str, Panel], confusion: _Confusion | None) -> int:
        """Return the number of bytes sent. An image that has not changed is not sent again."""
        images = {e: svg(e, panels) if self.are_lines else png(panels[e]) for e in panels}
        new = {name: image for name, image in images.items() if image != self._sent.get(name)}
        self._sent |= new
        content = {
            "step": step,
            "kind": self._kind(panels),
            "panels": [_describe(name, panel, name in new) for name, panel in panels.items()],
            "legend": self.legend[:_IN_A_LEGEND],
            "confusion": confusion,
        }
        self._part.send("preview", content, list(new.values()))
        return sum(map(len, new.values()))

    def _kind(self, panels: dict[str, Panel]) -> str:
        if "prediction" not in panels:
            return "samples"
        if self.legend:
            return "overlays"
        if self.are_lines:
            return "lines"
        return "classes" if panels["prediction"].scale[0] == CLASSES else "images"


def as_images(preview: Preview) -> dict[str, str]:
    """Return the panels of one sample's preview by their titles, each as a data URL."""
    panels, are_lines = preview_panels(preview), preview["target"].ndim == 2
    images = {e: svg(e, panels) if are_lines else png(panels[e]) for e in panels}
    start = f"data:image/{'svg+xml' if are_lines else 'png'};base64,"
    return {n.removesuffix(" 1"): start + b64encode(e).decode() for n, e in images.items()}


def _describe(name: str, panel: Panel, is_new: bool) -> _Described:
    is_picture = panel.values.ndim == 3
    colours = [] if is_picture else ramp(panel.scale[0])
    ends = ("", "") if is_picture else _ends(panel.scale)
    return _Described(name=name, ramp=colours, ends=ends, caption=panel.caption, isNew=is_new)


def _confusion(preview: Preview) -> _Confusion | None:
    if "confusion" not in preview:
        return None
    counts = preview["confusion"].tolist()
    names = names_in({"classes": np.array(len(counts)), **preview})
    return _Confusion(classes=legend(names), counts=counts)


def _ends(scale: Scale) -> tuple[str, str]:
    cmap, low, high = scale
    digits = 2 if low <= 0 else 4
    worded = {WRONG: ("right", "wrong"), CLASSES: ("class 0", f"{high:.0f}")}
    return worded.get(cmap, (short(low, digits), short(high, digits)))


@cache
def ramp(cmap: str) -> list[str]:
    return [to_hex(colour) for colour in colormaps[cmap](np.linspace(0, 1, 9))]


def png(panel: Panel) -> bytes:
    """Encode a panel as a PNG, in which missing values are transparent."""
    content, cmap = BytesIO(), panel.scale[0]
    if panel.values.ndim == 3:
        Image.fromarray(panel.values).quantize(255).save(content, "png")
        return content.getvalue()
    levels = np.nan_to_num(_normalised(panel).clip(0, 1) * (_LEVELS - 1), nan=_LEVELS)
    picture = Image.fromarray(levels.round().astype(np.uint8))
    palette = colormaps[cmap](np.linspace(0, 1, _LEVELS), bytes=True)
    picture.putpalette(palette.tobytes() + bytes(4), "RGBA")
    picture.save(content, "png")
    return content.getvalue()


def svg(name: str, panels: dict[str, Panel]) -> bytes:
    """Draw 1-D samples side by side, with the prediction over a faint target."""
    count, length = panels[name].values.shape
    paths = [_path(panels[name], _LINE_COLOURS.get(name, "#e11d48"), 1)]
    if name == "prediction":
        paths.insert(0, _path(panels["target"], TRAINING, 0.35))
    width = count * _pitch(length) - _pitch(length) + length - 1
    return (
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 -6 {width} {_HEIGHT + 12}' "
        f"preserveAspectRatio='none'>{''.join(paths)}</svg>"
    ).encode()


def _path(panel: Panel, colour: str, opacity: float) -> str:
    moves = []
    for number, heights in enumerate((1 - _normalised(panel).clip(-1, 2)) * _HEIGHT):
        known = np.flatnonzero(~np.isnan(heights))
        for part in filter(len, np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)):
            points = np.column_stack([part + number * _pitch(len(heights)), heights[part].round()])
            numbers = tuple(points.astype(int).ravel().tolist())
            moves.append("M" + ("%d %dL" * len(part))[:-1] % numbers)
    return (
        f"<path d='{''.join(moves)}' fill='none' stroke='{colour}' opacity='{opacity}' "
        "stroke-width='1.3' stroke-linejoin='round' vector-effect='non-scaling-stroke'/>"
    )


def _pitch(length: int) -> int:
    return length + length // 12


def _normalised(panel: Panel) -> np.ndarray:
    _, low, high = panel.scale
    return (panel.values.astype(np.float64) - low) / (high - low or 1)
