"""How many threads a rank computes with, and whether they spin or sleep between tasks.

An OpenMP thread spins for milliseconds between two operations. That is fastest while each has a
core, but on a busy machine it spins on the very core that the thread it waits for needs. Spinning
changes no number, so it can follow the load. GNU OpenMP reads its spin count only once, but cuts it
to 100 while it has more threads than there are cores. So a team of idle threads is the switch.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch

from livefit.rank.compat.torch_internals import native_symbols
from livefit.rank.group import Group
from livefit.rank.setup.cores import usable_cores
from livefit.runs.attempt_records import Request

_LOOK_SECONDS = 0.25
# Thresholds, in seconds per second that this process's threads have waited for a core.
_CROWDED, _QUIET = 0.2, 0.08
_LOOKS_ASLEEP = 60  # then try spinning again, since waking many threads also makes them wait


class Threads(NamedTuple):
    counts: list[int]
    """The number of threads of each rank."""
    remark: str


def choose_threads(
    group: Group, request: Request, callers: int, asked: int | None, kept: list[int] | None
) -> Threads:
    """Set what was `asked` for, or else what the checkpoint has `kept`, or else a fair share."""
    place = request.ranks[group.rank]
    neighbours = sum(each.address == place.address for each in request.ranks)
    if place.threads:  # its worker may claim more threads than it has cores
        share = min(place.threads, usable_cores() // neighbours)
    else:
        share = min(callers, usable_cores()) // group.size
    counts, remark = group.gather(asked or max(1, share)), ""
    if kept and not (asked or request.gpu) and len(kept) == group.size and kept != counts:
        had, suits = max(zip(kept, counts, strict=True), key=lambda two: abs(two[0] - two[1]))
        counts = kept
        remark = (
            f"This run keeps its {had} CPU thread{'s' * (had > 1)}, since another number would "
            f"round differently. Here, resume(threads={suits}) may be faster."
        )
    torch.set_num_threads(counts[group.rank])
    os.environ["OMP_NUM_THREADS"] = str(counts[group.rank])  # or DDP gives each rank all cores
    return Threads(counts, remark)


@contextmanager
def yielding_to_other_processes() -> Iterator[None]:
    openmp = native_symbols()
    can_tell = Path("/proc/self/schedstat").exists()
    if torch.get_num_threads() == 1 or not (can_tell and hasattr(openmp, "GOMP_parallel")):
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
        yield sum(after[each] - before.get(each, 0) for each in after) / (now - then)
        then, before = now, after


def _seconds_queued() -> dict[str, float]:
    seconds = {}
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            seconds[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return seconds
