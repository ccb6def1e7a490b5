"""Panels as small image files."""

from functools import cache
from io import BytesIO

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from livefit.colours import TRAINING, VALIDATION
from livefit.plots.panels import Panel

_LEVELS = 63  # odd, so that zero has the middle colour of a symmetric scale
_LINE_COLOURS = {"input": "#8b8b8b", "target": TRAINING, "prediction": VALIDATION}
_HEIGHT = 200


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
        for part in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(known) else ():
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
