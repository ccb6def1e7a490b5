"""Checking a sweep's budgets, and how many trials it may train at once."""

import math
from datetime import timedelta
from numbers import Real
from typing import Any

from livefit.arrays.numbers import is_whole
from livefit.errors import OptionError

MOST_TRIALS = 100_000


def checked_count(name: str, value: Any, least: int = 1) -> int:
    if not is_whole(value, least):
        raise OptionError(f"{name} must be a whole number, {least} or more, but is {value!r:.60}.")
    if name == "trials" and int(value) > MOST_TRIALS:
        raise OptionError(
            f"A sweep has at most {MOST_TRIALS:,} trials, and this would have {int(value):,}. "
            "Search among fewer, with lf.sweep."
        )
    return int(value)


def checked_seconds(max_time: Any) -> float | None:
    if max_time is None:
        return None
    seconds = max_time.total_seconds() if isinstance(max_time, timedelta) else max_time
    is_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
    if not (is_number and 0 < float(seconds) < math.inf):
        raise OptionError(
            f"max_time is a number of seconds or a timedelta, above 0, but is {max_time!r:.60}."
        )
    return float(seconds)
