"""Loading a job once on each machine, so that what it lacks is named before training."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from livefit.cluster.calls import call
from livefit.cluster.children import call_in_child
from livefit.cluster.mirror.replicas import RankFolder, discard
from livefit.errors import ClusterError
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory
from livefit.runs.state import State

_SECONDS = 90


def check_job_on_workers(
    client: Any, directory: RunDirectory, attempt: Attempt, folders: list[RankFolder]
) -> bool:
    """Return False if the run was stopped meanwhile. A job can hang before it is supervised."""
    machines = {
        (rank.host, rank.ip): folder
        for rank, folder in zip(attempt.request.ranks, folders, strict=True)
    }
    number, is_done = attempt.number, threading.Event()

    def pass_on_stop() -> None:
        while not is_done.wait(0.2):
            if directory.commands.has_stop(attempt.request.first_command):
                _call_off(str(directory.path), number)
                for folder in machines.values():
                    with suppress(OSError):
                        call(client, folder.address, _call_off, folder.path, number)
                return

    (watcher := threading.Thread(target=pass_on_stop, name="livefit-stop", daemon=True)).start()
    try:
        for (host, _), folder in machines.items():
            attempt.renew()
            if problem := problem_with_job(client, folder.address, folder.path, number):
                discard(client, folders)
                raise ClusterError(f"Worker {folder.address} on {host} {problem}")
    finally:
        is_done.set()
        watcher.join()
    if attempt.outcome:
        discard(client, folders)
        return False
    for folder in dict.fromkeys(folders):
        call(client, folder.address, _renew, folder.path, number)
    return True


def problem_with_job(client: Any, address: str, path: str, number: int) -> str:
    return str(call(client, address, _try_job, path, number, seconds=2 * _SECONDS))


def _try_job(path: str, number: int) -> str:
    attempt = RunDirectory(Path(path)).attempt(number)
    function = "livefit.launch.entry:try_loading_job"
    variables = {"CUDA_VISIBLE_DEVICES": "", "MPLBACKEND": "agg"}
    try:
        return call_in_child(
            function, variables, _SECONDS, lambda: attempt.outcome is None, path=path
        )
    except ChildProcessError:
        return ""  # only slow, or a crash that the run itself will report


def _call_off(path: str, number: int) -> None:
    cause = "Stopped while its job was being loaded, before any step."
    RunDirectory(Path(path)).attempt(number).conclude(State.STOPPED, cause)


def _renew(path: str, number: int) -> None:
    RunDirectory(Path(path)).attempt(number).renew()
