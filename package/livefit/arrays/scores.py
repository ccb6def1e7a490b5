"""Scores of one array against another, in bounded memory."""

import math
from typing import Any

import numpy as np

from livefit.arrays.indexing import slabs
from livefit.arrays.opening import open_array

_VALUES_AT_ONCE = 2**18


def r_squared(prediction: Any, target: Any, spread_over: int | None = None) -> float:
    """Return the fraction of the target's variance that is explained, leaving out gaps and NaN.

    With `spread_over`, only about that many samples are read, evenly spread over the arrays.
    """
    count = total = squares = errors = 0.0
    first, second = open_array(prediction), open_array(target)
    for box in slabs(first.shape, _VALUES_AT_ONCE, spread_over):
        a, b = first.read_once(box), second.read_once(box)
        known = np.isfinite(a) & np.isfinite(b) & ~(first.gaps_in(box) | second.gaps_in(box))
        predicted, wanted = a[known].astype(np.float64), b[known].astype(np.float64)
        count += wanted.size
        total += wanted.sum()
        squares += np.square(wanted).sum()
        errors += np.square(predicted - wanted).sum()
    variation = squares - total**2 / max(count, 1)
    return float(1 - errors / variation) if variation > 0 else math.nan
