"""A worker's lines of runs, one for each GPU and one for the CPU: first come, first served."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from livefit.runs.attempt import Attempt
from livefit.runs.status import State

_lock = threading.Lock()
# In order of arrival; ranks of one attempt share their place.
_lines: defaultdict[str, Counter[str]] = defaultdict(Counter)


@contextmanager
def standing_in_line(attempt: str, gpu: str) -> Iterator[Callable[[], str]]:
    """Yields a function that gives the attempt whose turn it is."""

    def first() -> str:
        with _lock:
            return next(iter(line))

    with _lock:
        line = _lines[gpu]
        line[attempt] += 1
    try:
        yield first
    finally:
        with _lock:
            line[attempt] -= 1
            if not line[attempt]:
                del line[attempt]


def lines() -> dict[str, list[str]]:
    """The folders of the attempts in each line."""
    with _lock:
        return {gpu: list(line) for gpu, line in _lines.items() if line}


def abandon_lines(cause: str) -> None:
    """Tell every attempt here why it is about to lose its worker."""
    for line in lines().values():
        for path in line:
            Attempt(Path(path)).conclude(State.LOST, cause)
