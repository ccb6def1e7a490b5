"""Sharing a test, a validation or a prediction out among ranks, with the result of one rank.

Each rank takes whole batches in turn, so that no sample is repeated. Whenever that could change
the result, the ranks give up, and the caller starts the call again on one rank.
"""

from collections.abc import Callable
from itertools import chain, zip_longest
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torchmetrics import Metric

from livefit.loading.loaders import KEPT_OPTIONS, Loader
from livefit.rank.attributes import Snapshot, references
from livefit.rank.compat.lightning_internals import takes_loaders_in_turn
from livefit.rank.group import Group
from livefit.rank.setup.strategy import RankStrategy

_STAGES = {"validate": "validation", "test": "test", "predict": "predict"}
_HOOKS = ("batch_start", "batch_end", "epoch_end", "end")
_KNOWN_CODE = ("livefit.", "lightning.")
_NOTHING = object()


class NeedsOneRank(BaseException):
    def __str__(self) -> str:
        return f"This needs a single rank, since {self.args[0]}."


class SharingStrategy(RankStrategy):
    _is_in_step = False

    def process_dataloader(self, loader: Any) -> Any:
        group = cast(Group, self.cluster_environment)
        batches = group.gather(_batches_of(loader))[0]  # a sampler may shuffle
        if len(batches) < group.size:
            raise NeedsOneRank("it has fewer batches than there are ranks")
        share = batches[group.rank :: group.size]
        if isinstance(loader, Loader):
            loader.batches[:] = share
            return loader
        options = {name: getattr(loader, name) for name in (*KEPT_OPTIONS, "pin_memory")}
        return DataLoader(loader.dataset, batch_sampler=share, **options)

    def validation_step(self, *args: Any, **named: Any) -> Any:
        return self._step(super().validation_step, *args, **named)

    def test_step(self, *args: Any, **named: Any) -> Any:
        return self._step(super().test_step, *args, **named)

    def predict_step(self, *args: Any, **named: Any) -> Any:
        return self._step(super().predict_step, *args, **named)

    def reduce(self, *args: Any, **named: Any) -> Any:
        self._refuse_in_step()
        return super().reduce(*args, **named)

    def all_gather(self, *args: Any, **named: Any) -> Any:
        self._refuse_in_step()
        return super().all_gather(*args, **named)

    def broadcast(self, *args: Any, **named: Any) -> Any:
        self._refuse_in_step()
        return super().broadcast(*args, **named)

    def barrier(self, *args: Any, **named: Any) -> None:
        self._refuse_in_step()
        super().barrier(*args, **named)

    def _refuse_in_step(self) -> None:
        if self._is_in_step:  # the ranks may have unequal numbers of steps
            raise NeedsOneRank("its step waits for the other ranks")

    def _step(self, step: Callable[..., Any], batch: Any, *numbers: int) -> Any:
        """Give the step the number that its batch has among all batches."""
        overall = [number * self.world_size + self.global_rank for number in numbers[:1]]
        self._is_in_step = True
        try:
            return step(batch, *overall, *numbers[1:])
        finally:
            self._is_in_step = False


class SharingChecks(Callback):
    def __init__(self, group: Group, method: str) -> None:
        self._group, self._method, self._stage = group, method, _STAGES[method]
        self._before: list[Snapshot] = []

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        owners = [module, *trainer.callbacks]  # type: ignore[attr-defined]
        for owner, name in ((each, f"on_{self._stage}_{e}") for each in owners for e in _HOOKS):
            is_known = str(getattr(getattr(owner, name), "__module__", "")).startswith(_KNOWN_CODE)
            if not is_known or (isinstance(owner, BasePredictionWriter) and "predict" in name):
                raise NeedsOneRank(f"{type(owner).__name__}.{name} would see only a share")
        limit = getattr(trainer, f"limit_{self._stage.removesuffix('idation')}_batches")
        if not (isinstance(limit, float) and limit == 1):
            raise NeedsOneRank("its batches are limited")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not takes_loaders_in_turn(trainer):
            raise NeedsOneRank("its loaders are combined")
        refer = references([*pl_module.modules(), *pl_module.parameters()], trainer)
        layers = (each for each in pl_module.modules() if not isinstance(each, Metric))
        self._before = [Snapshot.of(each, refer) for each in layers]

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for changes in (each.changes() for each in self._before):
            for name in (*changes.values, *changes.left_out):
                raise NeedsOneRank(f"its step changes the attribute {name}")

    on_validation_start = on_predict_start = on_test_start
    on_validation_end = on_predict_end = on_test_end

    def combine(self, trainer: Trainer, result: Any) -> Any:
        """Return the whole result on rank 0."""
        layers = trainer.lightning_module.modules()
        if any(isinstance(each, Metric) and each.update_called for each in layers):
            raise NeedsOneRank("it leaves a metric to be computed afterwards")
        if self._method != "predict":
            self._check_agreement(repr(result), "the values that it logs")
        if self._method != "predict" or result is None:
            return result
        shares = self._group.collect(result)
        if len(trainer.num_predict_batches) == 1:
            return _in_turn(shares)
        return [_in_turn(each) for each in zip(*shares, strict=True)]

    def _check_agreement(self, value: Any, what: str) -> None:
        if any(each != value for each in self._group.gather(value)):
            raise NeedsOneRank(f"{what} differ between the ranks")


def _batches_of(loader: Any) -> list[Any]:
    if isinstance(loader, Loader):
        return list(loader.batches)
    is_indexed = type(loader) is DataLoader and not isinstance(loader.dataset, IterableDataset)
    if not is_indexed or loader.batch_sampler is None:
        raise NeedsOneRank("its loader does not show its batches")
    batches = loader.batch_sampler
    if isinstance(getattr(batches, "sampler", None), DistributedSampler):
        raise NeedsOneRank("its DistributedSampler would repeat samples")
    return list(batches)


def _in_turn(shares: Any) -> list[Any]:
    merged = chain.from_iterable(zip_longest(*shares, fillvalue=_NOTHING))
    return [each for each in merged if each is not _NOTHING]
