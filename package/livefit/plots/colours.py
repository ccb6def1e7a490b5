"""The colours that figures and the dashboard share."""

from colorsys import hls_to_rgb
from typing import Any

import numpy as np
from numpy.typing import NDArray

AMPLITUDE, MAGNITUDE, ERROR = "RdGy_r", "magma", "RdBu_r"
CLASSES, WRONG = "turbo", "coolwarm"
TRAINING, VALIDATION = "#3b82f6", "#f97316"
# Each can be told from the others, on a light and on a dark page.
_RUNS = (TRAINING, VALIDATION, "#10b981", "#e11d48", "#a855f7", "#06b6d4", "#ca8a04", "#ec4899")
_CLASSES = (
    *("#2f7fe0", "#ff8a1f", "#22b45a", "#e8343d", "#a566e6", "#ffd21f"),
    *("#1fcbd6", "#f470c4", "#a8622f", "#a6d92b", "#4b3fc4", "#0d7d72"),
)
_GOLDEN = (5**0.5 - 1) / 2


def nth_colour(number: int) -> str:
    """Return a colour that no other number has, and that is far from those of its neighbours."""
    if number < len(_RUNS):
        return _RUNS[number]
    light, saturation = (0.38, 0.62, 0.5)[number % 3], (0.4, 0.7)[number % 2]
    rgb = hls_to_rgb(number * _GOLDEN % 1, light, saturation)
    return "#" + bytes(round(255 * each) for each in rgb).hex()


def class_colours(count: int) -> list[str]:
    return [_CLASSES[n] if n < len(_CLASSES) else nth_colour(n) for n in range(count)]


def colour_limit(values: NDArray[Any]) -> float:
    """Return a high percentile of the magnitudes, so that one spike does not wash out the rest."""
    magnitudes = np.abs(values[np.isfinite(values)].astype(np.float64))
    if magnitudes.size == 0:
        return 1.0
    return float(np.percentile(magnitudes, 99.5) or magnitudes.max() or 1)


def target_colours(values: NDArray[Any]) -> tuple[str, float, float]:
    """Return a colour map and its limits: from zero for magnitudes, symmetric for signed values."""
    limit = colour_limit(values)
    is_signed = np.any(values < -0.25 * limit)
    if is_signed:
        return AMPLITUDE, -limit, limit
    lowest = float(np.min(values, initial=limit, where=np.isfinite(values)))
    # Start from zero, unless all the values are far from it.
    return MAGNITUDE, lowest if limit / 2 < lowest < limit else 0.0, limit
