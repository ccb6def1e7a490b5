"""An attempt whose ranks are the user's own processes, so that no worker watches over them."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from livefit.cluster.usage import Meter
from livefit.errors import RunError
from livefit.launch.attempts import open_attempt
from livefit.launch.failures import conclude_failed
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Placement, RankClaim
from livefit.runs.directory import RunDirectory
from livefit.runs.processes import identify
from livefit.runs.state import State


def this_process(device: torch.device) -> Placement:
    place = Placement(
        host=socket.gethostname(), worker=identify(), cluster=None, device=str(device)
    )
    if device.type != "cuda":
        return place
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu = visible.split(",")[device.index or 0] if visible else str(device.index or 0)
    return place.changed(gpu=gpu, gpu_name=torch.cuda.get_device_name(device))


def open_own_attempt(directory: RunDirectory, ranks: list[Placement]) -> Attempt:
    """Call this on rank 0, before the run is published, so that it never reads as lost."""
    now, folder, attempts = time.time(), str(directory.path), len(directory.attempts())
    attempt = open_attempt(directory, attempts + 1, ranks, gpu=bool(ranks[0].gpu), in_caller=True)
    if attempt is None:
        raise RunError(f"Another process has just resumed {directory.path.name}. Try again.")
    for number, each in enumerate(ranks):
        claim = RankClaim(worker=ranks[0].worker, phase="training", began=now, folder=folder)
        attempt.claim(number, claim.changed(pid=each.worker.pid))
    return attempt


@contextmanager
def alive(attempt: Attempt, each_second: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Keep up the heartbeats and the device's load. The attempt must be concluded in the block."""
    ranks = attempt.request.ranks
    names, meter = [f"rank-{n}" for n in range(len(ranks))], Meter(os.getpid(), ranks[0].gpu)

    def with_each_beat() -> None:
        if usage := meter.read_if_due():
            attempt.update_rank(0, usage=usage)
        each_second()

    try:
        with attempt.beating(*names, also=with_each_beat):
            yield
    finally:
        for name in names:
            attempt.sign_off(name)


def conclude_with(attempt: Attempt, error: BaseException) -> None:
    with suppress(OSError):  # the error itself matters more
        if isinstance(error, KeyboardInterrupt | SystemExit):  # Lightning makes SIGTERM the latter
            attempt.conclude(State.STOPPED, "Its process was interrupted or told to end.")
        else:
            conclude_failed(attempt, error)
