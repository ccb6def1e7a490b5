"""Training in the caller's own process, for a few steps or for the step that failed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from livefit.arrays.numbers import plain
from livefit.errors import GpuError, OptionError, RunError, warn
from livefit.launch.job_file import load_job
from livefit.launch.surroundings.module_values import adopt_values
from livefit.lightning_packages import class_in, is_a, package_of
from livefit.loading.loaders import flattened
from livefit.pickling.picklers import loads
from livefit.rank.compat.either_package import move_to_package
from livefit.rank.debugging.debuggers import Debugger, FewSteps, OneStep, Retraining
from livefit.rank.debugging.failed_step import FAILED_STEPS, FailedStep
from livefit.rank.job import Job
from livefit.rank.setup.trainer import DDP_OPTIONS, USERS_COMPILE, listed
from livefit.rank.working import work_on_a_copy, work_to_the_end
from livefit.run.new_code import NewCode
from livefit.run.options import check_model
from livefit.run.own_attempt import open_own_attempt, this_process
from livefit.run.own_process import cut_to_users_frames, leaving_no_trace
from livefit.runs.changes import Change
from livefit.runs.code import edited_files, listed_edits, read_code
from livefit.runs.directory import MANIFEST, RunDirectory
from livefit.runs.recorded.history import History
from livefit.runs.recorded.series import Series
from livefit.runs.saved import Saved
from livefit.runs.state import State, Status
from livefit.runs.status import read_status

_LEFT_OUT = (
    *(DDP_OPTIONS, USERS_COMPILE, "compile"),
    *("profiler", "max_time", "min_epochs", "min_steps"),
)


@contextmanager
def scratch_run() -> Iterator[RunDirectory]:
    with TemporaryDirectory(prefix="livefit-debug-") as folder:
        yield RunDirectory.reserve(Path(folder), "debug")


def take_few_steps(directory: RunDirectory, steps: int, use_gpu: bool | None) -> Any:
    if not (isinstance(steps := plain(steps), int) and steps > 0):
        raise OptionError(f"steps must be a whole number, 1 or more, but is {steps!r}.")
    manifest = directory.manifest
    limit = 0 if manifest.settings.limit_val_batches == 0 else steps
    directory.amend(settings=replace(manifest.settings, limit_val_batches=limit))
    debugger = FewSteps(steps, seeks_nan=manifest.fails_on_nan)
    gpu = _uses_gpu(use_gpu, would=manifest.settings.use_gpu is not False)
    _train_here(directory, debugger, gpu=gpu, options={"check_val_every_n_epoch": 1})
    return History.read(directory.events).frame()


def replay_failure(
    run: RunDirectory, changes: list[Change], model: Any, use_gpu: bool | None
) -> None:
    """Take the step that a rank kept. Failing that, train up to it from the last checkpoint."""
    status, name = read_status(run), run.path.name
    attempt, saved = run.attempts()[-1], run.checkpoints.newest(thorough=True)
    if status.state != State.FAILED or not status.traceback:
        status = _at_first_nan(run, status)
        saved = max((e for e in run.checkpoints.whole() if e.step < status.step - 1), default=None)
    step = saved.step if saved else 0
    if edited := edited_files(read_code(run.job)):
        said = f"{listed_edits(edited)} changed since {name} ran, and the replay takes"
        warn(f"{said} the version that this process has imported.", stacklevel=3)
    ranks, seeks_nan = len(attempt.request.ranks), status.reason == "diverged"
    gpu = _uses_gpu(use_gpu, would=attempt.request.gpu)
    said = f"This replays the failure of {name} at step {status.step:,}"
    # Its peers may have kept a step too, when they lost touch with it.
    kept = attempt.path / FAILED_STEPS.replace("*", str(status.failed_rank or 0))
    if kept.exists():
        with _copy_of(run, saved, model) as directory:
            debugger: Any = partial(
                _read_kept_step, kept, directory.manifest.settings.seed, seeks_nan
            )
            note = f"{said}, with the weights, the batch and the random state that it had."
            _train_here(
                directory, debugger, gpu=gpu, options={"num_sanity_val_steps": 0}, note=note
            )
    if not kept.exists() or (ranks == 1 and model is None):
        origin = f"its checkpoint of step {step:,}" if step else "the beginning"
        print(f"Training {name} from {origin} up to step {status.step:,}, in this process.")
        with _copy_of(run, saved, model) as directory:
            later = [each for each in changes if each.step >= step]
            last_epoch = status.epoch if ranks > 1 else -1  # one rank takes more steps for it
            debugger = Retraining(later, status.step, last_epoch, seeks_nan=seeks_nan)
            alone = f" It had {ranks} ranks, so the batches and weights differ." * (ranks > 1)
            _train_here(
                directory, debugger, gpu=gpu, options={}, note=f"{said}, from {origin}.{alone}"
            )
    if model is not None:
        print(f"With this model, step {status.step:,} of {name} goes through.")
        return
    reasons = [
        *["what its ranks do together"] * (ranks > 1),
        *["the GPU"] * (attempt.request.gpu and not gpu),
        "memory, files or loggers",
        "state that no checkpoint holds",
    ]
    warn(
        f"The fault of {name} did not come back on one rank in this process. It may depend on "
        f"{', on '.join(reasons[:-1])}, or on {reasons[-1]}. It was: {status.cause}",
        stacklevel=3,
    )


def _at_first_nan(run: RunDirectory, status: Status) -> Status:
    """A run of `Trainer` goes on with a loss that is not finite, as it would in Lightning."""
    history = History.read(run.events)
    loss = history.series.get("train_loss", Series())
    if not len(bad := np.flatnonzero(~np.isfinite(loss.values))):
        raise RunError(
            f"{run.path.name} is {status.state}, with no exception and a finite loss, so there is "
            "no step to take again. trainer.debug() takes the first steps in this process."
        )
    step = loss.steps[bad[0]]
    epoch = int(history.series.get("epoch", Series()).at(step) or 0)
    cause = f"The loss became {loss.values[bad[0]]}."
    return replace(status, step=step, epoch=epoch, cause=cause, reason="diverged")


@contextmanager
def _copy_of(run: RunDirectory, saved: Saved | None, model: Any) -> Iterator[RunDirectory]:
    with scratch_run() as directory:
        for file in run.job.iterdir():
            (directory.job / file.name).symlink_to(file)
        if saved:
            directory.checkpoints.file(saved).symlink_to(run.checkpoints.file(saved))
        shutil.copy(run.path / MANIFEST, directory.path)
        directory.facts.update(found_batch_size=run.facts.read().found_batch_size)
        if model is not None:
            check_model(model)
            NewCode(run, saved, model, is_wanted=True, strict=True).apply(directory)
        yield directory


def _train_here(
    directory: RunDirectory,
    debugger: Any,
    *,
    gpu: bool,
    options: dict[str, int],
    note: str = "",
) -> None:
    manifest = directory.manifest
    alone = replace(manifest.settings, devices=1, num_nodes=1, num_workers=0)
    directory.amend(settings=replace(alone, max_rewinds=0, tensorboard=False))
    attempt = open_own_attempt(directory, [this_process(torch.device("cuda" if gpu else "cpu"))])
    try:
        with leaving_no_trace(manifest.caller) as undo:
            job = load_job(directory.job, gpu=gpu)
            move_to_package(job.trainer, manifest.package)
            adopt_values(job.surroundings["values"] if job.surroundings else [], undo)
            debugger = debugger if isinstance(debugger, Debugger) else debugger(job)
            job = _without_records(job, directory.path, options, in_one_process=not note)
            work_to_the_end(directory, attempt, 0, lambda: job, work_on_a_copy, debugger)
    except SystemExit as error:  # Lightning's answer to an interrupt
        if isinstance(error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    except Exception as error:  # it is the user's own, and only gains a note
        if note:
            error.add_note(note)
        cut_to_users_frames(error)
        raise


def _without_records(
    job: Job, folder: Path, options: dict[str, int], *, in_one_process: bool
) -> Job:
    """Keep the job from writing to the user's loggers and checkpoint folders."""
    kept = {name: each for name, each in job.options.items() if name not in _LEFT_OUT}
    callbacks = listed(kept.get("callbacks"))
    kept["callbacks"] = [each for each in callbacks if not is_a(each, "callbacks.Checkpoint")]
    kept |= {"default_root_dir": folder, "enable_checkpointing": False, "sync_batchnorm": False}
    if listed(kept.get("logger")):
        kept["logger"] = class_in(str(package_of(job.model)), "loggers.logger.DummyLogger")()
    for loader in (*flattened(job.train_data), *flattened(job.val_data)) if in_one_process else ():
        if isinstance(loader, DataLoader):  # a breakpoint in a loader's worker has no terminal
            vars(loader).update(
                num_workers=0, timeout=0, persistent_workers=False, prefetch_factor=None
            )
    return replace(job, options=kept | options, shared=None, compiled={})


def _read_kept_step(file: Path, seed: int, seeks_nan: bool, job: Job) -> OneStep:
    """Its batch may hold classes that only the job defines."""
    content = loads(file.read_bytes(), device="cpu", fallback=lambda: job.definitions)
    return OneStep(FailedStep(**content), seed, seeks_nan=seeks_nan)


def _uses_gpu(wish: bool | None, *, would: bool) -> bool:
    if wish and not torch.cuda.is_available():
        raise GpuError("This process has no GPU that works. lf.check_gpus() says why.")
    return bool(wish) or (wish is None and would and torch.cuda.is_available())
