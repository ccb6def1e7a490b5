"""Telling the user what a rank finds at the start, which they may not expect."""

import math
import zlib

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn

from livefit.loading.loaders import Loader
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.recorder import Recorder
from livefit.runs.code import edited_files, listed_edits, read_code
from livefit.runs.directory import RunDirectory

_DROPOUTS = tuple(getattr(nn, name) for name in nn.modules.dropout.__all__)


class StartRemarks(Callback):
    def __init__(self, directory: RunDirectory, recorder: Recorder) -> None:
        self._directory, self._recorder = directory, recorder

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Check that a typed learning rate took effect. A module need not read its `lr`."""
        if (typed := self._directory.manifest.typed_rate) is None:
            return
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        rates = [group.get(key) for group in groups for key in ("lr", "initial_lr", "max_lr")]
        if groups and not any(math.isclose(each, typed) for each in rates if each is not None):
            self._recorder.remark(
                "rate",
                f"The model was given the learning rate {typed:g}, but its optimizer starts at "
                f"{float(rates[0] or 0):g}. To overrule the optimizer, use Set or run.set_lr().",
            )

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._directory.facts.update(precision=trainer.precision, layers=_describe_layers(module))
        edited = edited_files(read_code(self._directory.job))
        self._recorder.remark(
            "files",
            f"{listed_edits(edited)} changed between the start of this run and its training, so "
            "the run has newer code than it recorded."
            if edited
            else "",
        )
        layers = module.named_modules()
        still = [name for name, e in layers if _depends_on_mode(e) and not e.training]
        more = f" and {len(still) - 1} more norm or dropout layers" if still[1:] else ""
        self._recorder.remark(
            "modes",
            f"Training keeps {still[0]}{more} in eval mode, as Lightning does. If you did not mean "
            "that, call train() on the model before you start."
            if still
            else "",
        )
        if not isinstance(loader := trainer.train_dataloader, Loader):
            batches = getattr(loader, "batch_sampler", None)
            self._directory.facts.update(batch_size=getattr(batches, "batch_size", None))
            start = (loop := epoch_loop(trainer)).start
            keeps_place = any(start.loaders) or loop.draws_batches_again()
            if 0 < start.batch < trainer.num_training_batches and not keeps_place:
                self._recorder.remark(
                    "loader",
                    f"This run resumed in mid-epoch at step {start.step:,}. Your own loader began "
                    "that epoch's samples again, as it does in Lightning.",
                    start.step,
                )


def _describe_layers(module: nn.Module) -> str:
    sizes = [each.size() for each in module.parameters() if not nn.parameter.is_lazy(each)]
    kinds = [type(each).__name__ for each in module.modules()]
    digest = zlib.crc32(repr((kinds, sizes)).encode())
    return f"{sum(each.numel() for each in sizes):,} weights #{digest:08x}"


def _depends_on_mode(layer: nn.Module) -> bool:
    """A norm whose weights are frozen too is in eval mode on purpose."""
    is_frozen = (weights := list(layer.parameters())) and not any(e.requires_grad for e in weights)
    return isinstance(layer, _DROPOUTS) or (hasattr(layer, "track_running_stats") and not is_frozen)
