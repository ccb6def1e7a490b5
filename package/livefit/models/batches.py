"""Looking at a training batch on the host, so that its step need not wait for a GPU."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from torch import Tensor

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
