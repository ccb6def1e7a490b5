"""Where a trial fits now, beside those that train already."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from livefit.cluster.placement import place_ranks
from livefit.errors import ClusterError
from livefit.runs.attempt_records import Placement

_MOST_ON_A_CPU_WORKER = 8  # with more at once, a sampler learns too late, and memory runs out


class Need(NamedTuple):
    """The trainer's settings that decide where a trial can train."""

    use_gpu: bool | None = None
    devices: int | str | list[int] = 1
    num_nodes: int = 1
    threads: int | None = None


class Slot(NamedTuple):
    gpu: bool
    ranks: list[Placement]


@dataclass(frozen=True)
class Slots:
    offered: list[Placement]
    """Their `runs` are those that are no trials of this sweep."""
    local_cores: int
    per_gpu: int
    parallel: int | None
    trials: int | None
    """How many trials have yet to end. Fewer trials than cores get more threads."""

    def find(self, need: Need, taken: Sequence[Slot]) -> Slot | None:
        """Return None while there is no room. Raise if there is none even on idle workers."""
        gpu = need.use_gpu is not False and any(each.gpu for each in self.offered)
        if need.use_gpu and not gpu:
            raise ClusterError("The trainer asks for a GPU, but none works. check_gpus() says why.")
        ranks = place_ranks(self.offered, gpu, need.devices, need.num_nodes)
        if self.parallel and len(taken) >= self.parallel:
            return None
        load: Counter[tuple[str, str]] = Counter()
        for slot in (each for each in taken if each.gpu == gpu):
            for rank in slot.ranks:
                load[_device(rank, gpu)] += 1 if gpu else rank.threads or 1
        free = [
            each.changed(runs=load[_device(each, gpu)] * 1000 // (1 if gpu else self._cores(each)))
            for each in self.offered
            if not each.runs and load[_device(each, gpu)] < self._capacity(each, gpu)
        ]
        if isinstance(need.devices, list):
            devices = {_device(each, gpu) for each in free}
            is_free = all(_device(rank, gpu) in devices for rank in ranks)
            return Slot(gpu, self._with_threads(ranks, need, gpu)) if is_free else None
        with suppress(ClusterError):
            ranks = self._with_threads(
                place_ranks(free, gpu, need.devices, need.num_nodes), need, gpu
            )
            if gpu or all(self._has_cores(rank, ranks, load[_device(rank, gpu)]) for rank in ranks):
                return Slot(gpu, ranks)
        return None

    def _has_cores(self, rank: Placement, ranks: list[Placement], used: int) -> bool:
        """A trial that needs more cores than a worker has gets the worker to itself."""
        needed = sum(each.threads or 1 for each in ranks if each.address == rank.address)
        return not used or used + needed <= self._capacity(rank, False)

    def _capacity(self, place: Placement, gpu: bool) -> float:
        return self.per_gpu if gpu else math.inf if self.parallel else self._cores(place)

    def _cores(self, place: Placement) -> int:
        return place.cores or max(1, self.local_cores // self._workers)

    @property
    def _workers(self) -> int:
        return len({each.address for each in self.offered})

    def _with_threads(self, ranks: list[Placement], need: Need, gpu: bool) -> list[Placement]:
        return [
            rank.changed(runs=0, threads=need.threads or self._threads(rank, ranks, gpu))
            for rank in ranks
        ]

    def _threads(self, rank: Placement, ranks: list[Placement], gpu: bool) -> int:
        cores = self._cores(rank)
        if gpu:
            gpus = sum(each.address == rank.address for each in self.offered)
            return max(1, cores // (gpus * self.per_gpu))
        at_once = min(self.parallel or math.inf, self.trials or math.inf)
        here = math.ceil(min(at_once / self._workers, cores))
        threads = cores // here
        if not self.parallel:
            threads = max(threads, math.ceil(cores / _MOST_ON_A_CPU_WORKER))
        return max(1, threads // sum(each.address == rank.address for each in ranks))


def _device(place: Placement, gpu: bool) -> tuple[str, str]:
    return (place.ip, place.gpu) if gpu else (place.address, "")
