"""One captured step: replaying it, and comparing it with the step itself."""

from copy import deepcopy
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor

from livefit.loading.samples import parts_of
from livefit.rank.compat.torch_internals import clone_tensors, detach_tensors, norms_of
from livefit.rank.compat.whole_step import WholeStep, refusing_to_wait
from livefit.rank.graphs.state import untrained_tensors

# A GPU adds in no fixed order, and optimizers enlarge that noise where gradients are near zero.
_OF_LOSS, _OF_CHANGE = 1e-3, 0.05


class Captured:
    def __init__(self, step: WholeStep, callbacks: list[Callback]) -> None:
        """Capturing computes nothing. Only these `callbacks` take part."""
        batch = deepcopy(step.batch, {id(each): each.clone() for each in parts_of(step.batch)})
        self._inputs, self._graph = parts_of(batch), torch.cuda.CUDAGraph()
        # Other threads may go on to pin batches and to write checkpoints.
        options: Any = {"stream": torch.cuda.current_stream(), "capture_error_mode": "thread_local"}
        with torch.cuda.graph(self._graph, **options), refusing_to_wait():
            self._outputs, self.logged = detach_tensors(step.unseen(batch, callbacks))

    def replay(self, batch: Any) -> Any:
        for own, given in zip(self._inputs, parts_of(batch), strict=True):
            own.copy_(given)
        self._graph.replay()
        return clone_tensors(self._outputs)  # callbacks may keep them beyond the step


class Rehearsal:
    """What a replay gives. The model, the optimizer and the generator are then as before it."""

    def __init__(self, captured: Captured, module: LightningModule, step: WholeStep) -> None:
        self._module, self._optimizer = module, step.optimizer
        random, self._before = torch.cuda.get_rng_state(), clone_tensors(self._state())
        others = [(each, each.clone()) for each in untrained_tensors(module)]
        try:
            self._loss = captured.replay(step.batch)["loss"]
            self._after = clone_tensors(self._state())
        finally:
            own = zip(parts_of(self._state()), parts_of(self._before), strict=True)
            for tensor, before in (*own, *others):
                if not tensor.equal(before):  # not every tensor can be written
                    tensor.copy_(before)
            torch.cuda.set_rng_state(random)

    def agrees_with(self, outputs: Any) -> bool:
        """Call this after the step itself."""
        return "loss" in outputs and (
            torch.allclose(self._loss, outputs["loss"], rtol=_OF_LOSS)
            and all(
                _distance(true, replayed) <= _OF_CHANGE * _distance(true, before)
                for true, replayed, before in zip(
                    self._state(), self._after, self._before, strict=True
                )
            )
        )

    def _state(self) -> list[list[Tensor]]:
        weights = (each for each in self._module.parameters() if each.requires_grad)
        kinds = weights, self._module.buffers(), parts_of(self._optimizer.state)
        return [[each.data for each in kind if isinstance(each, Tensor)] for kind in kinds]


def _distance(first: list[Tensor], second: list[Tensor]) -> float:
    if len(first) != len(second):
        return torch.nan
    steps = [one.float() - other.float() for one, other in zip(first, second, strict=True)]
    return float(norms_of(steps).norm()) if steps else 0
