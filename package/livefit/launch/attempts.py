"""Opening a new attempt at a run, and handing its ranks to the workers."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from distributed import fire_and_forget, get_client, secede

from livefit.cluster.backend import Backend
from livefit.cluster.calls import call
from livefit.cluster.mirror.fetching import drop_mirror, start_mirror
from livefit.cluster.mirror.replicas import RankFolder, assign_folders
from livefit.cluster.placement import place_ranks
from livefit.cluster.worker_info import describe_workers
from livefit.errors import ClusterError
from livefit.launch.moving import FreeWorkers
from livefit.launch.preflight import check_job_on_workers
from livefit.launch.supervisor import supervise
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Placement, Request
from livefit.runs.directory import RunDirectory
from livefit.runs.state import State
from livefit.runs.status import find_loss, is_occupied

_TAKE_UP_SECONDS = 10
_POLL_SECONDS, _QUEUED_POLL_SECONDS = 0.25, 4  # hundreds may be queued


@dataclass(frozen=True)
class Handover:
    """What is sent to the workers but never stored, because an environment holds secrets."""

    variables: dict[str, str]
    workers: int
    target: str | None
    """The name of a cluster that is not the local one."""

    @classmethod
    def to(cls, cluster: Backend, workers: int) -> Self:
        """Other people's workers keep their environment, and get none of the caller's secrets."""
        if cluster.is_local:
            return cls(dict(os.environ), workers, None)
        return cls({}, 1, cluster.choice.target)


def open_attempt(
    directory: RunDirectory,
    number: int,
    ranks: list[Placement],
    *,
    gpu: bool,
    restarts: int = 0,
    **details: Any,
) -> Attempt | None:
    """Return None if another process has opened it first. `details` go into its `Request`."""
    directory.make_folders()
    if number > 1:  # end a rank that was only out of touch, so that two never train at once
        previous = directory.attempt(number - 1)
        if previous.outcome is None:
            previous.conclude(State.LOST, find_loss(previous) or "")
    attempt = directory.attempt(number)
    first, now = len(directory.commands.since(0)), time.time()
    request = Request(ranks=ranks, gpu=gpu, restarts=restarts, first_command=first, time=now)
    if not attempt.open(request.changed(**{name: each for name, each in details.items() if each})):
        return None
    drop_mirror(directory)
    return attempt


def submit(client: Any, directory: RunDirectory, attempt: Attempt, handover: Handover) -> None:
    folders = None
    if handover.target:
        folders = assign_folders(client, directory, attempt)
        if not check_job_on_workers(client, directory, attempt, folders):
            return
        if folders[0].owner:
            start_mirror(directory, handover.target, attempt.request.ranks[0], folders[0].path)
    hand_over(client, directory, attempt, handover, folders)


def hand_over(
    client: Any,
    directory: RunDirectory,
    attempt: Attempt,
    handover: Handover,
    folders: list[RankFolder] | None = None,
) -> None:
    """Without `folders`, every rank works in the run's own."""
    request, number = attempt.request, attempt.number
    ranks = request.ranks
    folders = folders or [RankFolder(rank.address, str(directory.path), "") for rank in ranks]
    is_tied = request.sweep or any(folder.owner for folder in folders)
    is_tied = is_tied or isinstance(directory.manifest.settings.devices, list)
    mover = None if is_tied or not (handover.target or handover.workers > 1) else _Mover(handover)
    options = {"pure": False, "priority": 1000}
    for rank, folder in enumerate(folders):
        pinned = {"workers": [folder.address], **options}
        arguments = folders, number, rank, handover.variables, None if rank else mover
        fire_and_forget(client.submit(supervise, *arguments, **pinned))
    if request.restarts:
        home, machine = folders[0], [ranks[0].ip] if handover.target else None
        call(client, home.address, _announce_restarter, home.path, number)
        fire_and_forget(
            client.submit(_restart_if_lost, home.path, number, handover, workers=machine, **options)
        )

    await_claims(attempt)


def await_claims(attempt: Attempt) -> None:
    """The caller may exit at once, and the tasks must have left its process by then."""
    deadline = time.monotonic() + _TAKE_UP_SECONDS
    while not all(attempt.ranks()):
        if time.monotonic() > deadline:
            with suppress(FileNotFoundError):  # the run has been deleted
                attempt.note_submitted()
            return
        time.sleep(0.005)


class _Mover:
    """Rank 0's supervisor calls it while the run is queued, to hand the run to idle workers."""

    def __init__(self, handover: Handover) -> None:
        self._handover = handover
        self._free: FreeWorkers | None = None

    def __call__(
        self, directory: RunDirectory, attempt: Attempt, is_waiting: Callable[[], bool]
    ) -> None:
        client, is_local = get_client(), not self._handover.target
        self._free = self._free or FreeWorkers(directory, attempt, is_local=is_local)
        if (ranks := self._free.find(client)) and is_waiting():
            with (moved := attempt.moved_to(ranks)).failing_visibly():
                hand_over(client, directory, moved, self._handover)


def _announce_restarter(path: str, number: int) -> None:
    RunDirectory(Path(path)).attempt(number).beat("keeper")


def _restart_if_lost(path: str, number: int, handover: Handover) -> None:
    """Restart a lost attempt. Dask moves this task to another worker if its own dies."""
    secede()
    directory = RunDirectory(Path(path))
    attempt = directory.attempt(number)
    try:
        while not attempt.is_gone and (
            not (find_loss(attempt) or attempt.outcome) or is_occupied(attempt)
        ):
            attempt.beat("keeper")
            time.sleep(_POLL_SECONDS if attempt.progress else _QUEUED_POLL_SECONDS)
        if attempt.is_gone:
            return
        was_lost = not (outcome := attempt.outcome) or outcome.state == State.LOST
        if was_lost and not directory.commands.has_stop(attempt.request.first_command):
            with attempt.beating("keeper"):
                _restart(directory, attempt, handover)
    finally:
        attempt.sign_off("keeper")


def _restart(directory: RunDirectory, lost: Attempt, handover: Handover) -> None:
    """Restart on the same machines, since rank 0's is sure to see the directory."""
    client, request, settings = get_client(), lost.request, directory.manifest.settings
    machines = {rank.ip for rank in request.ranks}
    gpu, deadline = request.gpu, time.monotonic() + 60
    while True:
        workers = describe_workers(client, handover.workers, probing=bool(handover.target))
        available = [worker for worker in workers if worker.ip in machines]
        try:
            ranks = place_ranks(available, gpu, settings.devices, settings.num_nodes)
            break
        except ClusterError:  # a nanny may be bringing the worker back
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
    restarts = request.restarts - 1
    if again := open_attempt(directory, lost.number + 1, ranks, gpu=gpu, restarts=restarts):
        with again.failing_visibly():
            submit(client, directory, again, handover)
