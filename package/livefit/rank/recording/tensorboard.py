"""Scalars and weight histograms for TensorBoard."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from livefit.rank.compat.logger_taps import recorded_already
from livefit.rank.recorder import Recorder


class _Logger(TensorBoardLogger):
    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        """Ignore these. Metrics come through `record`, with the same steps as in `history()`."""

    @recorded_already()
    def record(self, known: Set[str], values: dict[str, float], step: int) -> None:
        super().log_metrics({name: values[name] for name in values.keys() - known}, step)


class TensorBoard(Callback):
    def __init__(self, run: Path) -> None:
        self.logger = _Logger(run, "tensorboard", version="", default_hp_metric=False)

    @contextmanager
    def recording(self, trainer: Trainer, recorder: Recorder, known: Set[str]) -> Iterator[None]:
        """`known` will hold the names of the numbers that a module gives its logger itself."""
        trainer.loggers = [*trainer.loggers, self.logger]
        recorder.also_to = partial(self.logger.record, known)
        try:
            yield
        finally:
            recorder.also_to = None
            trainer.loggers = [each for each in trainer.loggers if each is not self.logger]
            self.logger.finalize("")

    @recorded_already()
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        for name, weight in module.named_parameters():
            if weight.isfinite().all():
                self.logger.experiment.add_histogram(name, weight.float(), trainer.global_step)
