"""Telling whether a model's weights are those of a run, so that no score is taken for another's."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from livefit.errors import RunError
from livefit.rank.frozen_weights import KEY, Stored, checksum, is_dense
from livefit.training.run import Run


class EndOfFit:
    """A run, its model and its trainer's checkpoints, as a blocking `fit` has left them."""

    def __init__(self, run: Run, model: Any, trainer: Any) -> None:
        self.run, self._step = run, trainer.global_step
        self._attempts = len(run._directory.attempts())
        self._weights = _checksums(model.state_dict())
        names = ("best_model_path", "last_model_path")
        paths = (getattr(each, name, "") for each in trainer.checkpoint_callbacks for name in names)
        self._files = [Path(each) for each in paths if each]

    def refuse_if_outdated(self, method: str, model: Any, ckpt_path: Any) -> None:
        """Without a `model`, or with "best" or "last", Lightning takes a file of that fit."""
        if not self.run._directory.attempt(self._attempts + 1).path.exists():
            return
        is_stale = ckpt_path in ("best", "last")
        if ckpt_path is None:
            is_stale = model is None or _checksums(model.state_dict()) == self._weights
        if is_stale:
            raise RunError(
                f"{self.run.path.name} has gone on elsewhere since fit() returned at step "
                f"{self._step:,}, and this trainer and its model still have the old weights. For "
                f"the run's, use trainer.{method}(trainer.run.model('last'), ...). For the old "
                f"ones, call {method}() on a new lf.Trainer."
            )

    def step_of(self, model: Any) -> int | None:
        """Compare the weights with those after the fit, and those of the run's checkpoints."""
        if not self.run.path.exists():
            return None
        if (weights := _checksums(model.state_dict())) == self._weights:
            return self._step
        checkpoints = self.run._directory.checkpoints
        for file in (*self._files, *map(checkpoints.file, checkpoints.steps())):
            with suppress(Exception):  # it may be gone, or hold other things than weights
                content = torch.load(file, "cpu", weights_only=True, mmap=True)
                if _has_weights(content, weights):
                    return int(content["global_step"])
        return None


def _has_weights(content: dict[str, Any], weights: dict[str, int]) -> bool:
    """It ends at the first that differs. A module may leave weights out of its checkpoints."""
    frozen = {name: Stored(*each).checksum for name, each in content.get(KEY, {}).items()}
    stored = content["state_dict"].items()
    found = (each for name, weight in stored for each in _checksums({name: weight}).items())
    return frozen.items() <= weights.items() and all(weights.get(n) == e for n, e in found)


def _checksums(weights: dict[str, Any]) -> dict[str, int]:
    tensors = {name: each for name, each in weights.items() if type(each) is torch.Tensor}
    strided = {n: e.contiguous() for n, e in tensors.items() if e.layout == torch.strided}
    return {name: checksum(each) for name, each in strided.items() if is_dense(each)}
