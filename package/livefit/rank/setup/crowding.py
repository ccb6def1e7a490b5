"""Making room for other processes: by threads that sleep, or by fewer of them.

An OpenMP thread spins for milliseconds between two operations. That is fastest while each has a
core, but on a busy machine it spins on the very core that the thread it waits for needs. Spinning
changes no number, so it can follow the load. GNU OpenMP reads its spin count only once, but cuts it
to 100 while it has more threads than there are cores. So a team of idle threads is the switch.
"""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
import torch
from lightning.pytorch import Callback

from livefit.rank.compat.torch_internals import native_symbols

_LOOK_SECONDS = 0.25
# Thresholds, in seconds per second that this process's threads have waited for a core.
_CROWDED, _QUIET = 0.2, 0.08
_LOOKS_ASLEEP = 60  # then try spinning again, since waking many threads also makes them wait
_LOST_CORE, _FREE_CORE = 0.5, 0.6


class FollowingLoad(Callback):
    """It takes as many threads as there are free cores, up to the number that it began with.

    With AVX-512, oneDNN's threads spin whatever OpenMP is told, so only fewer of them help.
    """

    def __init__(self) -> None:
        self._most, self._due = torch.get_num_threads(), 0.0
        self._before: tuple[float, dict[str, float], float] | None = None

    def on_train_batch_end(self, *args: Any) -> None:
        if (now := time.monotonic()) < self._due:
            return
        queued, idle, count = _seconds_queued(), _seconds_idle(), torch.get_num_threads()
        if self._before:
            then, queued_then, idle_then = self._before
            lost = _grown(queued_then, queued) / (now - then)
            free = (idle - idle_then) / (now - then)
            change = int(free + 1 - _FREE_CORE) or -int(lost + 1 - _LOST_CORE)
            torch.set_num_threads(min(max(count + change, count // 2, 1), self._most))
        self._due, self._before = now + _LOOK_SECONDS, (now, queued, idle)

    def teardown(self, *args: Any, **named: Any) -> None:
        torch.set_num_threads(self._most)

    on_exception = teardown


def can_tell_load() -> bool:
    return torch.get_num_threads() > 1 and Path("/proc/self/schedstat").exists()


@contextmanager
def yielding_to_other_processes() -> Iterator[None]:
    openmp = native_symbols()
    if not (can_tell_load() and hasattr(openmp, "GOMP_parallel")):
        yield
        return
    is_over = threading.Event()
    watcher = threading.Thread(
        target=_watch, args=(openmp, is_over), name="livefit-load", daemon=True
    )
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


def _watch(openmp: ctypes.CDLL, is_over: threading.Event) -> None:
    loads = _queueing(is_over)

    def keep_idle_team() -> None:
        """Keep the idle threads until the machine is quiet.

        They end with the thread that made them.
        """
        openmp.GOMP_parallel(ctypes.CDLL(None).getpid, None, openmp.omp_get_num_procs() + 1, 0)
        any(load < _QUIET for load in islice(loads, _LOOKS_ASLEEP))

    while any(load > _CROWDED for load in loads):
        (owner := threading.Thread(target=keep_idle_team, name="livefit-team", daemon=True)).start()
        owner.join()


def _queueing(is_over: threading.Event) -> Iterator[float]:
    then, before = time.monotonic(), _seconds_queued()
    while not is_over.wait(_LOOK_SECONDS):
        now, after = time.monotonic(), _seconds_queued()
        yield _grown(before, after) / (now - then)
        then, before = now, after


def _seconds_queued() -> dict[str, float]:
    seconds = {}
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            seconds[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return seconds


def _grown(before: dict[str, float], after: dict[str, float]) -> float:
    return sum(after[each] - before.get(each, 0) for each in after)


def _seconds_idle() -> float:
    allowed = set(psutil.Process().cpu_affinity() or ())
    return sum(e.idle for core, e in enumerate(psutil.cpu_times(percpu=True)) if core in allowed)
