"""Choosing the workers, and their GPUs, for ranks, predictions and a pipeline's steps."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from livefit.errors import ClusterError
from livefit.runs.attempt_records import Placement


class Worker(NamedTuple):
    """A Dask worker's description of itself."""

    placement: Placement
    gpus: dict[str, str]
    """The name of each GPU that works for it, by its entry for CUDA_VISIBLE_DEVICES."""
    queues: dict[str, int]
    """The number of runs queued for each GPU. The key "" stands for the CPU."""


def share_out_gpus(workers: list[Worker]) -> list[Placement]:
    """Return a placement for each GPU and each worker left without one. No GPU is given twice."""
    taken: set[tuple[str, str]] = set()
    shares: list[list[str]] = [[] for _ in workers]
    for _ in range(max((len(worker.gpus) for worker in workers), default=0)):
        for (placement, gpus, _), share in zip(workers, shares, strict=True):
            if gpu := next((each for each in gpus if (placement.ip, each) not in taken), None):
                taken.add((placement.ip, gpu))
                share.append(gpu)
    return [
        placement.changed(
            gpu=gpu, gpu_name=gpus.get(gpu, ""), runs=sum(queues.get(e, 0) for e in {gpu, ""})
        )
        for (placement, gpus, queues), share in zip(workers, shares, strict=True)
        for gpu in share or [""]
    ]


def place_ranks(
    offered: list[Placement], gpu: bool, devices: int | str | list[int], nodes: int
) -> list[Placement]:
    """Choose a placement per rank, idle workers first. Ranks may share a CPU worker, not a GPU."""
    hosts: dict[tuple[str, str], list[Placement]] = {}
    for each in sorted(_usable(offered, gpu), key=lambda each: each.runs):
        hosts.setdefault((each.host, each.ip), []).append(each)
    if len(hosts) < nodes:
        raise ClusterError(
            f"num_nodes={nodes} needs {'GPU ' * gpu}workers on as many machines, but this cluster "
            f"has them on {len(hosts)}. Lower num_nodes; for several ranks on one machine, set "
            "devices."
        )
    if isinstance(devices, list) and not gpu:
        raise ClusterError(f"devices={devices} names GPUs, but none works. Give a number of ranks.")
    count = None if isinstance(devices, str | list) else int(devices)
    least = max(devices) + 1 if isinstance(devices, list) else count if gpu and count else 1
    large_enough = [available for available in hosts.values() if len(available) >= least]
    if len(large_enough) < nodes:
        counts = ", ".join(f"{len(each)} on {host}" for (host, _), each in hosts.items())
        raise ClusterError(
            f"devices={devices} needs as many GPUs on a machine, but the cluster has {counts}. "
            "Lower devices, or leave it at 'auto'."
        )
    ranks = []
    for available in large_enough[:nodes]:
        if isinstance(devices, list):  # a local worker's name is the number of its GPU
            in_order = sorted(available, key=lambda e: (len(e.name), e.name, offered.index(e)))
            available = [in_order[number] for number in devices]
        wanted = count or (len(available) if gpu else 1)
        ranks += [available[number % len(available)] for number in range(wanted)]
    return _in_joining_order(ranks)


def place_everywhere(offered: list[Placement], gpu: bool) -> list[Placement]:
    """Return the idle GPUs or else the least busy one, and for work on the CPU every worker."""
    if not (chosen := _usable(offered, gpu)):
        raise ClusterError("The cluster has no worker. Wait for one, or leave cluster out.")
    if gpu:
        chosen = [each for each in chosen if not each.runs] or [min(chosen, key=lambda e: e.runs)]
    return _in_joining_order(chosen)


def place_step(capacity: Mapping[str, int], running: Iterable[str]) -> str | None:
    """Return the address of the least busy worker, or None while all of them are full."""
    busy = Counter(running)
    address = min(capacity, key=lambda each: busy[each] / capacity[each])
    return address if busy[address] < capacity[address] else None


def _usable(offered: list[Placement], gpu: bool) -> list[Placement]:
    if gpu:
        return [each for each in offered if each.gpu]
    return list({each.address: each for each in offered}.values())


def _in_joining_order(chosen: list[Placement]) -> list[Placement]:
    """Queues are joined one by one. If all work uses one order, no two wait for each other."""
    sharing = Counter(each.address for each in chosen)
    return [
        each.changed(threads=each.cores and max(1, each.cores // sharing[each.address]))
        for each in sorted(chosen, key=lambda each: (each.host, each.ip, each.name, each.gpu))
    ]
