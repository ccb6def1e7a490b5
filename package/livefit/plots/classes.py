"""Classes as pictures: over the amplitudes, or as the captions of whole samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.colours import class_colours

OPACITY = 0.5
_GREYS = 16  # few, so that the picture compresses well


def names_in(preview: Mapping[str, NDArray[Any]]) -> list[str]:
    if "names" in preview:
        return list(map(str, preview["names"]))
    highest = max(np.nan_to_num(preview[name]).max() for name in ("target", "prediction"))
    return list(map(str, range(max(int(preview.get("classes", 0)), int(highest) + 1))))


def in_grey(values: NDArray[Any]) -> NDArray[Any]:
    """Return shades from 0 to 1, between high and low percentiles. NaN stays NaN."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
    return ((values - low) / (high - low or 1)).clip(0, 1)


def overlaid(
    amplitudes: NDArray[Any], labels: NDArray[Any], colours: list[str], opacity: float = OPACITY
) -> NDArray[np.uint8]:
    """Return an RGBA picture. Where there is no label, it shows the amplitudes alone."""
    table = np.array([list(bytes.fromhex(each[1:])) for each in colours])
    grey = np.rint(in_grey(amplitudes) * (_GREYS - 1))[..., None] * 255 / (_GREYS - 1)
    known = (labels >= 0) & (labels < len(table))
    share = opacity * known[..., None]
    tint = table[np.where(known, labels, 0).astype(int)]
    mixed = (1 - share) * np.nan_to_num(grey) + share * tint
    return np.concatenate([mixed, 255 * np.isfinite(grey)], -1).astype(np.uint8)


def thumbnail(image: NDArray[Any]) -> NDArray[np.uint8]:
    shades = np.broadcast_to(np.nan_to_num(in_grey(image)), (*image.shape[:2], 3))
    return (255 * np.concatenate([shades, np.ones_like(image[..., :1])], -1)).astype(np.uint8)


def legend(names: list[str]) -> list[tuple[str, str]]:
    return list(zip(names, class_colours(len(names)), strict=True))
