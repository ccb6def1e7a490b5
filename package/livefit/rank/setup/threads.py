"""How many threads a rank computes with."""

import os
from typing import NamedTuple

import torch

from livefit.rank.group import Group
from livefit.rank.setup.cores import usable_cores
from livefit.runs.attempt_records import Request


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
