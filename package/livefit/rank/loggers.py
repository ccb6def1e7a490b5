"""Keeping each of the user's loggers on one record, across stops and resumes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger

from livefit.rank.compat import logger_internals as internals
from livefit.rank.resume_state import ResumeState
from livefit.runs.directory import RunDirectory
from livefit.runs.rewinds import read_rewinds
from livefit.runs.state import State

_CONTINUED = (CSVLogger, TensorBoardLogger, MLFlowLogger, WandbLogger)


class LoggerKeeper(Callback):
    """`stored` is the checkpoint's state in training, and None in an evaluation."""

    def __init__(self, directory: RunDirectory, stored: ResumeState | None) -> None:
        self._directory, self._stored = directory, stored
        self._versions = directory.facts.read().loggers

    @contextmanager
    def keeping(self, trainer: Trainer, stop: type[BaseException]) -> Iterator[None]:
        """Reopen the loggers' records, and close them as the block's end calls for."""
        loggers = _users_loggers(trainer)
        is_new_fork = self._stored and self._directory.manifest.parent and not self._versions
        for logger, version in zip(loggers, self._versions, strict=False):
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
                if isinstance(logger, MLFlowLogger):  # Lightning has marked it as failed
                    logger.finalize("KILLED")
            raise
        finally:
            for logger in loggers:
                internals.close_wandb(logger, exit_code)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if trainer.is_global_zero:
            loggers = _users_loggers(trainer)
            versions = [each.version if isinstance(each, _CONTINUED) else None for each in loggers]
            self._directory.facts.update(loggers=versions)

    def _reopen(self, logger: Any, number: int) -> None:
        goes_on, stored = number < len(self._versions), self._stored
        if isinstance(logger, CSVLogger) and (goes_on or internals.has_open_csv(logger)):
            internals.reopen_csv(logger, self._rows_to_keep(number) if goes_on else None)
        elif isinstance(logger, TensorBoardLogger) and goes_on:
            first = stored.position.logged_steps + stored.position.validating if stored else None
            internals.reopen_tensorboard(logger, first if self._has_lost_steps() else None)
        elif isinstance(logger, MLFlowLogger) and goes_on:
            logger.experiment.update_run(logger.run_id, status="RUNNING")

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


def logged_rows(trainer: Trainer) -> dict[int, int]:
    """Write out each CSV logger's rows, and count them for a checkpoint."""
    rows = {}
    for number, logger in enumerate(_users_loggers(trainer)):
        if isinstance(logger, CSVLogger) and trainer.is_global_zero:
            logger.save()
            rows[number] = len(internals.read_csv(logger)[1:])
    return rows


def _users_loggers(trainer: Trainer) -> list[Any]:
    return [each for each in trainer.loggers if not type(each).__module__.startswith("livefit.")]
