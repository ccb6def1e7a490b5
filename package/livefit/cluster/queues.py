"""A worker's queues of runs, one for each GPU and one for the CPU: first come, first served."""

import threading
from collections import defaultdict
from contextlib import suppress
from itertools import islice, takewhile

from livefit.runs.attempt import Attempt
from livefit.runs.state import State

_POLLS_PER_SECOND = 100  # for a whole queue, since each poll delays the worker's other threads
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.05, 2.0

_lock = threading.Lock()
# In order of arrival; ranks of one attempt share their place.
_queues: defaultdict[str, dict[tuple[str, float], list["QueueEntry"]]] = defaultdict(dict)


class QueueEntry:
    """One rank's place in a queue, or without an `attempt` that of a prediction."""

    def __init__(self, attempt: Attempt | None, gpu: str) -> None:
        self.attempt, self._is_called = attempt, threading.Event()
        self.folder = attempt.path.parents[1] if attempt else None
        self.name = self.folder.name if self.folder else "a prediction"
        # Include the time, since a new run can reuse the folder of a deleted one.
        self._key = (str(attempt.path), attempt.request.time) if attempt else ("", id(self))
        self.sweep = attempt.request.sweep if attempt else ""
        self._beside = attempt.request.ranks[0].beside if attempt else None
        self.needs: int | None = None
        """If the run may move to other workers, the number of its ranks."""
        with _lock:
            self._queue = _queues[gpu]

    def join(self) -> None:
        with _lock:
            self._key = next((key for key in self._queue if key[1] == self._beside), self._key)
            if self not in (ranks := self._queue.setdefault(self._key, [])):
                ranks.append(self)

    def leave(self) -> None:
        with _lock:
            if self in (ranks := self._queue.get(self._key, [])):
                ranks.remove(self)
                if not ranks:
                    del self._queue[self._key]
                    for key in self._admitted():
                        for place in self._queue[key]:
                            place._is_called.set()

    def behind(self) -> "QueueEntry | None":
        """Return the head of the queue, or None if this entry does not wait."""
        with _lock:
            is_waiting = self._key in self._queue and self._key not in self._admitted()
            return next(iter(self._queue.values()))[0] if is_waiting else None

    def is_next_to_move(self) -> bool:
        """Whether no run that waits ahead of it could take the workers that this one could."""
        with _lock:
            waiting = islice(self._queue.values(), len(self._admitted()), None)
            alike = (each for each, *_ in waiting if each.needs == self.needs)
            return self.needs is not None and next(alike, None) is self

    def sleep(self) -> None:
        """Sleep until it is time to poll the run's files again, or until this entry's turn."""
        with _lock:
            is_first = self._key in self._admitted()
            gap = 0 if is_first else len(self._queue) / _POLLS_PER_SECOND
        if self._is_called.wait(min(max(gap, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)):
            self._is_called.clear()

    def _admitted(self) -> list[tuple[str, float]]:
        """The first run, and if that is a trial, those of its sweep that follow it directly."""
        keys = iter(self._queue)
        if (first := next(keys, None)) is None:
            return []
        sweep = self._queue[first][0].sweep
        return [first, *takewhile(lambda key: sweep and self._queue[key][0].sweep == sweep, keys)]


def queued_attempts(besides: str | None = None) -> dict[str, list[str]]:
    """Return the folders of the attempts in each queue, `besides` the trials of one sweep.

    A prediction has none, and is listed as "".
    """
    with _lock:
        return {
            gpu: [path for (path, _), ranks in queue.items() if ranks[0].sweep != besides]
            for gpu, queue in _queues.items()
            if queue
        }


def abandon_queues(cause: str) -> None:
    """Tell every attempt here why it is about to lose its worker."""
    with _lock:
        attempts = [ranks[0].attempt for queue in _queues.values() for ranks in queue.values()]
    for attempt in filter(None, reversed(attempts)):  # so that none starts in another's place
        with suppress(OSError):
            attempt.conclude(State.LOST, cause)
