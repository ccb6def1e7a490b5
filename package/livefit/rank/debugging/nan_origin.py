"""Finding the layer and the samples from which a loss that is not finite comes."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FrameType, TracebackType
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn

from livefit.errors import NotFiniteError
from livefit.rank.recording.step_metrics import count_in_batch

_MOST_NAMED = 10
_HUGE = 1e12


class _Suspect(NamedTuple):
    name: str
    layer: nn.Module
    outputs: list[Tensor]
    had_finite_inputs: bool
    frames: TracebackType | None


class NanOrigin(Callback):
    """It raises only where the loss or a gradient is not finite, since a mask may well be."""

    def __init__(self) -> None:
        self.indices: Any = lambda number: None
        self._suspects: list[_Suspect] = []
        self._largest: list[tuple[float, str]] = []
        self._last_frames: TracebackType | None = None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._is_training = lambda: trainer.training
        for name, layer in module.named_modules():
            layer.register_forward_hook(partial(self._look, name))

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, number: int) -> None:
        self._largest = []
        self._suspects, self._batch, self._number = [], batch, number

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        if loss.isfinite().all():
            return
        said = f"The loss of step {trainer.global_step + 1:,} is {loss.detach().sum():g}."
        # An output of minus infinity alone may be a mask, so any other suspect comes first.
        worst = (
            s for s in self._suspects if any((e.isnan() | e.isposinf()).any() for e in s.outputs)
        )
        suspect = next(worst, next(iter(self._suspects), None))
        frames, size = self._last_frames, count_in_batch(self._batch)
        in_batch = _bad_rows(list(_tensors(self._batch)), size)
        if suspect:
            frames, rows = suspect.frames, _bad_rows(suspect.outputs, size)
            said += f" The first output that is not finite is that of {_called(suspect)}"
            said += f", {_why(suspect, is_in_batch=bool(in_batch))}."
        else:
            rows = in_batch
            said += " Every layer's output is finite, so it arises in the step's own code"
            said += ", from values in the batch that are not finite." if in_batch else "."
            if (largest := max(self._largest, default=(0, "")))[0] > _HUGE:
                said += f" But {largest[1]} gives {largest[0]:.3g}, so training has diverged."
        rows = rows or self._rows_with_bad_loss(module, size)
        layer = suspect and suspect.name
        raise self._error(said, layer, rows).with_traceback(frames)

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        if getattr(trainer.precision_plugin, "scaler", None) is not None:
            return  # it skips such steps by design
        gradients = [(name, e.grad) for name, e in module.named_parameters() if e.grad is not None]
        bad = [name for name, each in gradients if not each.to_dense().isfinite().all()]
        if bad:
            layer = bad[-1].rpartition(".")[0] or bad[-1]
            said = (
                f"The loss of step {trainer.global_step + 1:,} is finite, but its gradient is not, "
                f"from {layer} backwards. Look at what follows that layer for a square root, a "
                "norm or a logarithm of 0, or for a torch.where with NaN in its other branch."
            )
            rows = self._rows_with_bad_loss(module, count_in_batch(self._batch))
            raise self._error(said, layer, rows).with_traceback(self._last_frames)

    def _look(self, name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if not self._is_training():
            return
        self._last_frames = frames = _frames(inspect.currentframe())
        sizes = (each.detach().abs().max() for each in _tensors(output) if each.numel())
        self._largest += [(float(size), name or "forward") for size in sizes]
        if bad := [each.detach() for each in _tensors(output) if not each.isfinite().all()]:
            had_finite_inputs = all(each.isfinite().all() for each in _tensors(inputs))
            self._suspects.append(_Suspect(name, layer, bad, had_finite_inputs, frames))

    def _rows_with_bad_loss(self, module: LightningModule, size: int) -> list[int]:
        """Take the step again for each sample alone, and note a bad loss or a bad gradient."""
        rows, weights = [], [each for each in module.parameters() if each.requires_grad]
        step, frames = module.training_step, self._last_frames
        count = min(2, len(inspect.signature(step).parameters))
        for row in range(size if module.automatic_optimization else 0):
            with suppress(Exception):  # not every step takes a single sample
                alone = apply_to_collection(self._batch, Tensor, _one_row, row, size)
                outputs: Any = step(*(alone, self._number)[:count])
                loss = outputs if isinstance(outputs, Tensor) else outputs["loss"]
                gradients = torch.autograd.grad(loss, weights, allow_unused=True)
                rows += [row] * any(not e.isfinite().all() for e in _tensors([loss, *gradients]))
        self._last_frames = frames
        return rows

    def _error(self, said: str, layer: str | None, rows: list[int]) -> NotFiniteError:
        known = self.indices(self._number)
        is_known = known and len(known) == count_in_batch(self._batch)
        indices = [known[row] for row in rows] if is_known else None
        if len(rows) == count_in_batch(self._batch) > 1:
            said += " All samples of the batch are affected."
        elif rows:
            said += f" It comes from the batch's sample{'s' * (len(rows) > 1)} {_listed(rows)}"
            said += f" (in the dataset: {_listed(indices)})." if indices else "."
        return NotFiniteError(said, layer=layer, rows=rows, indices=indices, batch=self._batch)


def _called(suspect: _Suspect) -> str:
    kind = type(suspect.layer).__name__
    return f"{suspect.name} ({kind})" if suspect.name else f"{kind}.forward"


def _why(suspect: _Suspect, *, is_in_batch: bool) -> str:
    if not suspect.had_finite_inputs:
        source = "the batch holds such values" if is_in_batch else "see the code just before it"
        return f"whose input was not finite either: {source}"
    weights = [each.detach().abs().max() for each in suspect.layer.parameters() if each.numel()]
    return "whose input was finite" + (
        f" and whose largest weight is {max(weights):.3g}" if weights else ""
    )


def _tensors(content: Any) -> Iterator[Tensor]:
    found: list[Tensor] = []
    with suppress(ValueError):  # a frozen dataclass
        apply_to_collection(content, Tensor, found.append)
    return (
        e for e in found if e.is_floating_point() and e.layout == torch.strided and not e.is_nested
    )


def _bad_rows(tensors: list[Tensor], size: int) -> list[int]:
    batched = (each for each in tensors if each.ndim and len(each) == size)
    flags = (~each.isfinite().reshape(size, -1).all(1) for each in batched)
    return sorted({row for each in flags for row in each.nonzero().flatten().tolist()})


def _one_row(tensor: Tensor, row: int, size: int) -> Tensor:
    return tensor[row : row + 1] if tensor.ndim and len(tensor) == size else tensor


def _listed(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _MOST_NAMED} more" * (len(numbers) > _MOST_NAMED)
    return ", ".join(map(str, numbers[:_MOST_NAMED])) + more


def _frames(frame: FrameType | None) -> TracebackType | None:
    """Return the calls within the training step as a traceback, which keeps their variables."""
    entry = None
    while frame:
        entry = TracebackType(entry, frame, frame.f_lasti, frame.f_lineno)
        frame = None if frame.f_globals["__name__"].endswith(".strategy") else frame.f_back
    return entry
