"""Keeping each of the user's loggers on one record, across stops and resumes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.lightning_packages import is_a
from livefit.rank.compat import logger_internals as internals
from livefit.rank.resume_state import ResumeState
from livefit.rank.session import Session
from livefit.runs.rewinds import read_rewinds
from livefit.runs.state import State

_CONTINUED = _CSV, _TENSORBOARD, _MLFLOW, _WANDB = [
    f"loggers.{name}Logger" for name in ("CSV", "TensorBoard", "MLFlow", "Wandb")
]


class LoggerKeeper(Callback):
    """`stored` is the checkpoint's state in training, and None in an evaluation."""

    def __init__(self, session: Session, stored: ResumeState | None) -> None:
        self._directory, self._stored = session.directory, stored
        self._versions = self._directory.facts.read().loggers
        self._are_copies = not session.attempt.request.in_caller
        """The caller's own loggers are open already, and stay open for the rest of its program."""

    @contextmanager
    def keeping(self, trainer: Trainer, stop: type[BaseException]) -> Iterator[None]:
        """Reopen the loggers' records, and close them as the block's end calls for."""
        loggers = _users_loggers(trainer)
        is_new_fork = self._stored and self._directory.manifest.parent and not self._versions
        for logger, version in zip(loggers, self._versions, strict=False):
            if self._are_copies or not is_a(logger, _WANDB):
                internals.set_version(logger, version)
        for logger in loggers if is_new_fork else ():  # or it would overwrite its parent's record
            internals.set_version(logger, None)
        loggers = loggers if trainer.is_global_zero else []
        for number, logger in enumerate(loggers):
            self._reopen(logger, number)
        exit_code = 1
        try:
            yield
            exit_code = 0
        except stop:
            exit_code = 0
            for logger in loggers:
                if is_a(logger, _MLFLOW):  # Lightning has marked it as failed
                    logger.finalize("KILLED")
            raise
        finally:
            for logger in loggers if self._are_copies else ():
                internals.close_wandb(logger, exit_code)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if trainer.is_global_zero:
            loggers = _users_loggers(trainer)
            versions = [each.version if _is_continued(each) else None for each in loggers]
            self._directory.facts.update(loggers=versions)

    def _reopen(self, logger: Any, number: int) -> None:
        goes_on = number < len(self._versions)
        if is_a(logger, _CSV) and (
            goes_on or (self._are_copies and internals.has_open_csv(logger))
        ):
            internals.reopen_csv(logger, self._rows_to_keep(number) if goes_on else None)
        elif is_a(logger, _TENSORBOARD) and goes_on:
            internals.reopen_tensorboard(logger, self._first_lost_step())
        elif is_a(logger, _MLFLOW) and goes_on:
            if (first := self._first_lost_step()) is not None:
                _leave_out_of_mlflow(logger, first)
            logger.experiment.update_run(logger.run_id, status="RUNNING")

    def _first_lost_step(self) -> int | None:
        """Return the first step, as loggers count them, that is about to be logged again."""
        if not (self._stored and self._has_lost_steps()):
            return None
        return self._stored.position.logged_steps + self._stored.position.validating

    def _rows_to_keep(self, number: int) -> int | None:
        if not (self._stored and self._has_lost_steps()):
            return None
        return (self._stored.logged_rows or {number: 0}).get(number)

    def _has_lost_steps(self) -> bool:
        """Whether the attempts so far went on beyond the checkpoint that this one begins with."""
        step = self._stored and self._stored.position.step
        if any(each.to == step for each in read_rewinds(self._directory)):
            return True
        earlier = [each for each in self._directory.attempts()[:-1] if each.progress]
        outcome = earlier[-1].outcome if earlier else None
        if not (self._stored and outcome) or outcome.state not in (State.STOPPED, State.FINISHED):
            return True
        progress = earlier[-1].progress
        return bool(progress and progress.step > self._stored.position.step)


def _leave_out_of_mlflow(logger: Any, first: int) -> None:
    """MLflow cannot delete a value, so the earlier steps are copied to a new run, which goes on."""
    from mlflow.entities import Param

    client = logger.experiment
    old = client.get_run(logger.run_id)
    values = [
        e for name in old.data.metrics for e in client.get_metric_history(logger.run_id, name)
    ]
    if all(each.step < first for each in values):
        return
    new = client.create_run(old.info.experiment_id, old.info.start_time, old.data.tags).info.run_id
    given = [Param(*each) for each in old.data.params.items()]
    client.log_batch(new, [each for each in values if each.step < first], given)
    client.update_run(logger.run_id, "KILLED", f"{old.info.run_name} (abandoned)")
    internals.set_version(logger, new)


def logged_rows(trainer: Trainer) -> dict[int, int]:
    """Write out each CSV logger's rows, and count them for a checkpoint."""
    rows = {}
    for number, logger in enumerate(_users_loggers(trainer)):
        if is_a(logger, _CSV) and trainer.is_global_zero:
            logger.save()
            rows[number] = len(internals.read_csv(logger)[1:])
    return rows


def _users_loggers(trainer: Trainer) -> list[Any]:
    return [each for each in trainer.loggers if not type(each).__module__.startswith("livefit.")]


def _is_continued(logger: Any) -> bool:
    return any(is_a(logger, kind) for kind in _CONTINUED)
