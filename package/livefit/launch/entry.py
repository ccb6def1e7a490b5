"""The entry point of a rank's process: load the job, train, and record why if that fails."""

import faulthandler
import os
import socket
import sys
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from livefit import imports
from livefit.launch.failures import (
    conclude_failed,
    may_follow_from_a_peer,
)
from livefit.lightning_packages import PYTORCH_LIGHTNING, merge_packages
from livefit.rank.setup.allocator import keep_freed_memory
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory

_CHANGES = frozenset(("open", "os.mkdir", "os.rename", "os.link", "os.remove"))


def run_rank(path: str, number: int, rank: int) -> None:
    directory = RunDirectory(Path(path))
    attempt = directory.attempt(number)
    try:
        exit_if_folder_moves(directory.path, attempt)
        faulthandler.enable()
        keep_freed_memory()
        print(
            f"Rank {rank}, attempt {number}: pid {os.getpid()} on {socket.gethostname()}, "
            f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']}"
        )
        _become_caller(directory)
        from livefit.rank.recording.shown import log_what_is_shown
        from livefit.rank.working import work_on_a_copy, work_to_the_end

        log_what_is_shown()
        load = partial(_load_as_caller, directory, rank, gpu=attempt.request.gpu)
        work_to_the_end(directory, attempt, rank, load, work_on_a_copy)
    except BaseException as error:  # the end of the user's code, however it came
        if may_follow_from_a_peer(error):
            time.sleep(2)  # the peer's own cause should be recorded first
        conclude_failed(attempt, error, rank)
        with suppress(OSError):
            traceback.print_exception(error)


def try_loading_job(path: str) -> str:
    """Return what keeps this machine from loading the job and its first samples, or ""."""
    directory = RunDirectory(Path(path))
    try:
        _become_caller(directory)
        job = _load_as_caller(directory, None, gpu=False)
        for data in (job.train_data, job.val_data):
            if hasattr(dataset := getattr(data, "dataset", data), "__len__"):
                dataset[0]
    except ImportError as error:
        return (
            f"cannot import what the job needs: {error}. Install it there, or send a single "
            "file with cluster.client.upload_file(path)."
        )
    except OSError as error:
        return (
            f"cannot read the data: {error} A file must have the same path there. Copy it, or "
            "pass the data as an array in memory, which travels with the job."
        )
    except Exception:  # no fault of this machine: the run reports it, with its traceback
        pass
    return ""


def _load_as_caller(directory: RunDirectory, rank: int | None, *, gpu: bool) -> Any:
    from livefit.launch.job_file import load_job
    from livefit.launch.surroundings.carrying import adopt_surroundings

    job = load_job(directory.job, gpu=gpu)
    remark = adopt_surroundings(job.surroundings, "cuda" if gpu else "cpu")
    if rank == 0:
        directory.facts.remark("logging", remark)
    return job


def _become_caller(directory: RunDirectory) -> None:
    imports.mark_as_rank()
    os.chdir(directory.path)  # in case this machine lacks the caller's folder
    directory.manifest.caller.adopt()
    if directory.manifest.package == PYTORCH_LIGHTNING:
        merge_packages()


def exit_if_folder_moves(folder: Path, attempt: Attempt) -> None:
    """The supervisor ends this rank a moment later. Until then, callbacks would make the folder
    again, or write checkpoints into a new run that has taken its name.
    """
    inside = f"{folder}{os.sep}"

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _CHANGES or (event == "open" and not arguments[2] & os.O_ACCMODE):
            return
        paths = arguments[: 2 if event in ("os.rename", "os.link") else 1]
        if any(f"{path}{os.sep}".startswith(inside) for path in paths) and attempt.is_gone:
            os.write(2, f"The folder {folder} was renamed or deleted.\n".encode())
            os._exit(1)

    if attempt.find_request():  # read now, to tell this attempt from a later one in its place
        sys.addaudithook(check)
