"""What each trace's own header says of its samples: when they begin, and what they are worth."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.errors import DataError

Fields = Mapping[int, NDArray[Any]]

KIND_BYTE, DELAY_BYTE, WEIGHT_BYTE, TIME_SCALAR_BYTE = 29, 109, 169, 215
LIVE, DEAD, DEAD_KINDS = 1, 2, (2, 3)  # 3 is "dummy"
_SCALARS = (10, 100, 1000, 10_000)
_MOST_WEIGHT, _MOST_GROWTH = 64, 16
_AS_STORED = "If those bytes hold something else, pass as_stored=True."


def factors(scalars: NDArray[Any]) -> NDArray[np.float64]:
    """A positive scalar multiplies and a negative one divides. Any but the standard's is junk."""
    sizes = np.where(np.isin(np.abs(scalars), _SCALARS), np.abs(scalars), 1).astype(np.float64)
    return sizes ** np.sign(scalars)


def shifts_of(
    path: Path, fields: Fields, is_live: NDArray[np.bool_], interval: float, samples: int
) -> tuple[float, NDArray[np.intp] | None]:
    """Return the first time of all, and how many samples later each trace begins, if any does."""
    delays = fields[DELAY_BYTE] * factors(fields[TIME_SCALAR_BYTE])
    first = float(delays[is_live].min())
    if not interval or not (shifts := is_live * np.rint((delays - first) / interval)).any():
        return first, None
    if shifts.max() > _MOST_GROWTH * samples:
        raise DataError(
            f"The traces of {path} begin from {first:g} to {delays[is_live].max():g} ms, going by "
            f"bytes 109-110, but are only {samples * interval:g} ms long. {_AS_STORED}"
        )
    return first, shifts.astype(np.intp)


def weights_of(path: Path, fields: Fields, is_live: NDArray[np.bool_]) -> NDArray[Any] | None:
    """Return what one unit of each trace's integers is worth, unless that is 1 in all."""
    powers = fields[WEIGHT_BYTE] * is_live
    if np.abs(powers).max() > _MOST_WEIGHT:
        raise DataError(
            f"{path} has a weighting factor of {powers[np.abs(powers).argmax()]} at bytes 169-170, "
            f"which no amplitude can have. {_AS_STORED}"
        )
    return np.exp2(-powers.astype(np.float32)) if powers.any() else None
