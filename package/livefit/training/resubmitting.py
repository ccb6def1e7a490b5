"""For `resume=True`: finding the run of a name, taking turns at it, and ending with the job."""

import os
import re
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from lightning.pytorch.plugins.environments import SLURMEnvironment

from livefit.cluster.job_end import JobEnd
from livefit.errors import OptionError
from livefit.run.run import Run
from livefit.runs.directory import MANIFEST, NOTIFY, RunDirectory
from livefit.runs.state import State
from livefit.runs.status import NOTIFY_SECONDS

_STOPPED, _SIGNALLED = 3, 128
_POLL_SECONDS = 0.2


def check_resume(resume: object, name: str | None) -> None:
    if not isinstance(resume, bool):
        raise OptionError(
            f"resume must be True or False, but is {resume!r}. Name the run in name=."
        )
    if resume and not re.fullmatch(r"(?![.-])[\w.=+-]{1,60}(?<![.-])", str(name or "")):
        raise OptionError(
            f"resume=True needs a name that can be a folder's, such as 'unet-1', but has {name!r}. "
            "Use up to 60 letters, digits and underscores, with . = + or - between them."
        )


@contextmanager
def turn_at(root: Path, name: str) -> Iterator[Run | None]:
    """Yield the newest run of that name. Meanwhile no other job can start or continue one."""
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / f".{name}.lock"):
        folders = (each.parent for each in root.glob(f"{name}*/{MANIFEST}"))
        found = [RunDirectory(e) for e in folders if re.fullmatch(r"(-\d+)?", e.name[len(name) :])]
        runs = [each for each in found if each.manifest.name == name]
        yield Run(max(runs, key=lambda each: each.manifest.created)) if runs else None


def await_other_job(run: Run, end: JobEnd) -> None:
    print(f"{run.name} is {run.state} elsewhere. Waiting for its end.", file=sys.stderr)
    while not run.state.has_ended:
        if end.number:
            raise SystemExit(_SIGNALLED + end.number)
        time.sleep(_POLL_SECONDS)


@contextmanager
def ending_with_job(end: JobEnd, own_run: Callable[[], Run | None]) -> Iterator[None]:
    """Exit after the block unless the run has finished, since the code after `fit` counts on it."""
    with ExitStack() as undo:
        for number, handler in end.listen().items():
            undo.callback(signal.signal, number, handler)
        try:
            yield
        except Exception:
            if not end.number:
                raise
            traceback.print_exc()  # the signal may have ended a process that was still starting
        finally:
            if run := own_run():
                _await_notify(run._directory)
    if end.number or (run and run.state != State.FINISHED):
        print(f"{run or end.cause} Run this again to go on.", file=sys.stderr)
        raise SystemExit(_SIGNALLED + end.number if end.number else _STOPPED)


def requeue_as_lightning_would(environment: Any, number: int) -> None:
    """Its own handler is kept out, because it would save a checkpoint in the middle of a step."""
    slurm: Any = environment or (SLURMEnvironment.detect() and SLURMEnvironment())
    if getattr(slurm, "auto_requeue", False) and number == slurm.requeue_signal:
        task = "_".join(os.environ.get(f"SLURM_ARRAY_{each}_ID", "") for each in ("JOB", "TASK"))
        job = task.strip("_") or os.environ["SLURM_JOB_ID"]
        subprocess.run(["scontrol", "requeue", job], check=True)


def _await_notify(directory: RunDirectory) -> None:
    """A batch system kills what is left of a job once its program has exited."""
    if not (directory.path / NOTIFY).exists():
        return
    attempt = directory.attempts()[-1]
    done, ended = attempt.path / "notified", getattr(attempt.outcome, "time", None) or time.time()
    if attempt.rank(0) and (attempt.request.in_caller or not directory.manifest.cluster.target):
        while not (done.exists() and done.stat().st_size) and time.time() < ended + NOTIFY_SECONDS:
            time.sleep(_POLL_SECONDS)
