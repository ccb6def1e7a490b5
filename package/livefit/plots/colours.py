"""The colour scales that figures and the dashboard share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

AMPLITUDE, MAGNITUDE, ERROR = "RdGy_r", "magma", "RdBu_r"
CLASSES, WRONG = "turbo", "coolwarm"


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
