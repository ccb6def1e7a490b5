"""The Dask task that starts a sweep's driver, watches it, and speaks to the cluster for it.

The driver has no Dask client of its own, because it forks, and a client has threads.
"""

import multiprocessing
import os
import signal
import time
import traceback
import uuid
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from distributed import fire_and_forget, get_client, secede

from livefit.cluster.backend import Backend
from livefit.cluster.calls import call
from livefit.cluster.children import Child
from livefit.cluster.worker_info import check_versions, describe_workers
from livefit.errors import ClusterError, FormatError
from livefit.launch.attempts import Handover, await_claims, hand_over, open_attempt
from livefit.launch.notifying import notifying
from livefit.launch.output import Output
from livefit.launch.preflight import problem_with_job
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Placement, RankClaim, Request
from livefit.runs.processes import identify, identify_thread
from livefit.runs.state import State
from livefit.runs.sweep_directory import GOES_ON, SweepDirectory
from livefit.sweeps.slots import Slot

_POLL_SECONDS = 0.25
_TASK = "livefit-sweep"


def start_driver(backend: Backend, directory: SweepDirectory, number: int, **changes: Any) -> None:
    """Open attempt `number` with `changes` to the manifest, unless another process just has."""
    backend.uses_gpu(None)  # a local cluster looks for its GPUs
    workers = backend.placements()
    home = _home(backend, directory, workers)
    directory.make_folders()
    if number > 1:  # end a driver that was only out of touch, so that two never drive at once
        directory.attempt(number - 1).conclude(State.LOST, "Another driver has taken over.")
    attempt, first = directory.attempt(number), len(directory.commands.since(0))
    if not attempt.open(Request(ranks=[home], gpu=False, first_command=first, time=time.time())):
        return
    with attempt.failing_visibly():
        directory.publish(directory.manifest.changed(cluster=backend.choice, **changes))
        arguments = str(directory.path), number, Handover.to(backend, len(workers))
        key = (_TASK, uuid.uuid4().hex, str(directory.path))
        pinned = {"workers": [home.address], "key": key, "priority": 1000}
        fire_and_forget(backend.client.submit(keep, *arguments, **pinned))
        await_claims(attempt)


def driven_sweeps(client: Any) -> list[Path]:
    """Return the folders of a cluster's sweeps, whether or not any of their trials trains now."""
    keys = [key for each in client.processing().values() for key in each]
    return [Path(key[2]) for key in keys if isinstance(key, tuple) and key[0] == _TASK]


def _home(backend: Backend, directory: SweepDirectory, workers: list[Placement]) -> Placement:
    for worker in workers:
        if backend.is_local or _sees(backend.client, worker, directory):
            check_versions([worker])
            return worker
    raise ClusterError(
        f"No worker of {backend} can write to {directory.path.parent}, and a sweep is driven in "
        "its folder. Pass a root= that the workers have at the same path."
    )


def _sees(client: Any, worker: Placement, directory: SweepDirectory) -> bool:
    created = directory.manifest.created
    return bool(call(client, worker.address, _is_writable, str(directory.path), created))


def _is_writable(path: str, created: float) -> bool:
    with suppress(OSError, FormatError):
        return SweepDirectory(Path(path)).manifest.created == created and os.access(path, os.W_OK)
    return False


def keep(path: str, number: int, handover: Handover) -> None:
    secede()
    directory = SweepDirectory(Path(path))
    attempt = directory.attempt(number)
    claim = RankClaim(worker=identify(), thread=identify_thread(), folder=path, phase="training")
    if not attempt.claim(0, claim):
        return
    try:
        with notifying(attempt, handover.variables), attempt.beating("rank-0"):
            _Keeper(directory, attempt, handover).run()
    except Exception as error:  # a cluster that closes raises all kinds, and the sweep is whole
        cause = f"The worker could not keep its driver running ({error}). {GOES_ON}"
        attempt.conclude(State.LOST, cause, traceback.format_exc())
    finally:
        attempt.sign_off("rank-0")


class _Keeper:
    def __init__(self, directory: SweepDirectory, attempt: Attempt, handover: Handover) -> None:
        self._directory, self._attempt, self._handover = directory, attempt, handover
        self._name = str(directory.path)
        self._problems: dict[str, str] = {}
        """Why a worker takes no trials, or "", by its address."""
        self._tried: set[str] = set()

    def run(self) -> None:
        attempt = self._attempt
        output, (channel, theirs) = Output(attempt, self._directory.log), multiprocessing.Pipe()
        own, callers = {"MPLBACKEND": "agg"}, self._handover.variables
        with channel, theirs, closing(output):
            pipe, function = (*output.pipe, theirs.fileno()), "livefit.sweeps.driver:drive"
            child = Child(function, own, pipe, callers, path=self._name, number=attempt.number)
            with closing(child):
                self._client = get_client()
                code = self._serve(child, channel)
        if code is not None:
            how = f"by {signal.Signals(-code).name}" if code < 0 else f"with status {code}"
            cause = f"Its driver (pid {child.pid}) ended {how}. {GOES_ON}"
            attempt.conclude(State.LOST, cause, output.last_lines())

    def _serve(self, child: Child, channel: Connection) -> int | None:
        """Return the driver's exit status, or None if the attempt ended first."""
        attempt = self._attempt
        while child.wait(0.005) is None and child.pid is None:
            pass
        attempt.update_rank(0, pid=child.pid, began=time.time())
        while not (attempt.is_gone or attempt.outcome):
            if channel.poll(_POLL_SECONDS):
                name, arguments = channel.recv()
                try:
                    channel.send((getattr(self, name)(*arguments), None))
                except ClusterError as error:
                    channel.send((None, error))
            elif (code := child.wait(0.001)) is not None:
                return code
        return None

    def workers(self) -> tuple[list[Placement], list[str]]:
        """Return the places that can take trials, and what is wrong with the others."""
        handover = self._handover
        probing = bool(handover.target)
        offered = describe_workers(
            self._client, handover.workers, probing=probing, besides=self._name
        )
        for place in offered if probing else ():
            if place.address not in self._problems:
                self._problems[place.address] = self._problem_of(place)
        problems = {e.address: self._problems.get(e.address, "") for e in offered}
        said = [f"Worker {address} {problem}" for address, problem in problems.items() if problem]
        return [each for each in offered if not problems[each.address]], said

    def start(self, number: int, attempts: int, slot: Slot) -> bool:
        """Start a trial. Return False if a worker has just left, or lacks what it needs."""
        try:
            return self._start(number, attempts, slot)
        except (ClusterError, OSError):
            return False

    def _start(self, number: int, attempts: int, slot: Slot) -> bool:
        run, sweep = self._directory.trial(number), self._directory.manifest
        cluster = sweep.cluster
        is_elsewhere = run.manifest.cluster != cluster or run.manifest.caller != sweep.caller
        if is_elsewhere:  # the sweep has been resumed
            run.amend(cluster=cluster, caller=run.manifest.caller.with_path_of(sweep.caller))
        for address in {rank.address for rank in slot.ranks if cluster.target} - self._tried:
            self._tried.add(address)  # one that failed every trial at once would get them all
            self._problems[address] = problem_with_job(
                self._client, address, str(run.path), attempts + 1
            )
            if self._problems[address]:
                return False
        if attempt := open_attempt(run, attempts + 1, slot.ranks, gpu=slot.gpu, sweep=self._name):
            with attempt.failing_visibly():
                hand_over(self._client, run, attempt, self._handover)
        return True

    def _problem_of(self, place: Placement) -> str:
        try:
            check_versions([place])
        except ClusterError as error:
            return f"differs from the driver's. {error}"
        is_seen = _sees(self._client, place, self._directory)
        return "" if is_seen else "cannot write to the sweep's folder."
