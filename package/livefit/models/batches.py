"""Training batches that are usual, and those that have no labelled sample.

A usual one is told on the host, so that its step need not wait for a GPU. One without labels leaves
the model as it is. Its step cannot simply return None, since each rank must join the backward pass.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from livefit.errors import DataError
from livefit.hooks import Resident
from livefit.models.compat import version_of


class Usual(list[Tensor]):
    """A pair that has labels, and in which nothing is left to check or to mend."""

    def __init__(self, pair: Iterable[Tensor]) -> None:
        super().__init__(pair)
        self._seen = self.now()

    def now(self) -> list[tuple[int, int]]:
        return [(id(each), version_of(each)) for each in self]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Usual":
        return Usual(deepcopy(list(self), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def is_usual(batch: Any) -> bool:
    """A callback may have changed it since."""
    return type(batch) is Usual and batch._seen == batch.now()


def looked_at(task: Any, batch: Any) -> Any:
    """Return the batch as `Usual` if it is. Data on the device is judged once, as a whole."""
    if isinstance(batch, Resident):
        verdicts = batch.source.verdicts
        if "usual" not in verdicts:
            verdicts["usual"] = task.is_usual_throughout(*batch.source.pair)
        return Usual(batch) if verdicts["usual"] else batch
    is_pair = type(batch) in (list, tuple) and len(batch) == 2
    if not (is_pair and all(type(e) is Tensor and e.is_cpu and e.numel() for e in batch)):
        return batch
    pair = None
    with suppress(DataError):  # the step raises it, and so can be debugged
        pair = task.made_usual(*batch)
    if pair is None:
        return batch
    is_unpinned = pair[0] is not batch[0] and batch[0].is_pinned()
    return Usual(map(Tensor.pin_memory, pair) if is_unpinned else pair)


def keep_buffers(model: nn.Module) -> Callable[[], None]:
    """Return a function that gives the model back the statistics that it has now."""
    statistics = [(each, each.clone()) for each in model.buffers()]

    def put_back() -> None:
        for buffer, before in statistics:
            buffer.data.copy_(before)  # through `data`, or the backward pass would object

    return put_back


def zero_loss(prediction: Tensor, loss_fn: Any = None) -> Tensor:
    """Return a zero loss that reaches every weight, as DDP needs. A NaN prediction gives NaN."""
    own = loss_fn.parameters() if isinstance(loss_fn, nn.Module) else ()
    return sum(((each * 0).sum() for each in own), (prediction * 0).sum())


def skip_empty_step(trainer: Trainer, optimizer: Optimizer, *, had_no_labels: bool) -> None:
    """Drop all-zero gradients, since momentum and weight decay would still move the weights."""
    if not had_no_labels and trainer.world_size == 1:
        return
    weights = (each for group in optimizer.param_groups for each in group["params"])
    # All ranks hold the same gradients, so either all reach the collective call below or none.
    if any(each.grad is not None and each.grad.any() for each in weights):
        return
    if trainer.strategy.reduce_boolean_decision(had_no_labels):
        if scaler := getattr(trainer.precision_plugin, "scaler", None):
            # The scaler must unscale once per step, and may have done so.
            with suppress(RuntimeError):
                scaler.unscale_(optimizer)
        optimizer.zero_grad(set_to_none=True)
