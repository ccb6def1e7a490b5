"""Preparing the user's model and this process, once Lightning has set itself up."""

import signal
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.hooks import Source, call_hook
from livefit.imports import is_rank
from livefit.loading.loaders import source_of
from livefit.loading.samplers import check_divided_once
from livefit.loading.seeding import own_randomness
from livefit.rank.recorder import Recorder

_NOTES = "livefit_target"  # checkpoints use this key, so never rename it


class ModelSetup(Callback):
    def __init__(self, recorder: Recorder, seed: int, resumes: bool) -> None:
        self._recorder, self._seed, self._resumes = recorder, seed, resumes
        self._notes: dict[str, Any] | None = None
        """What the model's `livefit_prepare` returned."""

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        check_divided_once(trainer.val_dataloaders)
        if trainer.state.fn == "validate":
            call_hook(module, "prepare", None, _sources(trainer.val_dataloaders), None)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        call_hook(module, "prepare", None, _sources(trainer.test_dataloaders), None)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if is_rank():  # Lightning's handler waits for the other ranks, which hangs them all
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        check_divided_once(trainer.train_dataloader)
        if hasattr(module, "livefit_prepare"):
            data = source_of(trainer.train_dataloader), _sources(trainer.val_dataloaders)
            earlier = (self._notes or {}) if self._resumes else None
            with own_randomness(module.device, self._seed, "scaling"):
                self._notes = call_hook(module, "prepare", *data, earlier)
            for topic, text in (self._notes or {}).get("remarks", {}).items():
                self._recorder.remark(topic, text)
        self._recorder.event("started", notice=self._recorder.notice)
        self._recorder.report(now=True)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._notes:
            checkpoint[_NOTES] = self._notes

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._notes = checkpoint.get(_NOTES)


def _sources(loaders: Any) -> list[Source]:
    loaders = [] if loaders is None else loaders
    return list(map(source_of, loaders if isinstance(loaders, list | tuple) else [loaders]))
