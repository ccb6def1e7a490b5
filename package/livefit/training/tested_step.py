"""Telling whether a model's weights are those of a run, so that no score is taken for another's."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from livefit.errors import RunError
from livefit.models.knobs import module_knobs
from livefit.rank.resuming.frozen_weights import checksums, checksums_in
from livefit.run.choosing import Chosen
from livefit.run.run import Run
from livefit.runs.saved import Saved


class EndOfFit:
    """A run, its model and its trainer's checkpoints, as a blocking `fit` has left them."""

    def __init__(self, run: Run, model: Any, trainer: Any) -> None:
        self.run = run
        self._end = max([Saved(trainer.global_step), *run._directory.checkpoints.all()])
        self._attempts = len(run._directory.attempts())
        self._weights = checksums(model.state_dict())
        self._model, self._attributes = weakref.ref(model), _attributes_of(model)
        names = ("best_model_path", "last_model_path")
        paths = (getattr(each, name, "") for each in trainer.checkpoint_callbacks for name in names)
        self._files = [Path(each) for each in paths if each]

    def refuse_if_outdated(self, method: str, model: Any, ckpt_path: Any) -> None:
        """Without a `model`, or with "best" or "last", Lightning takes a file of that fit."""
        if not self.run._directory.attempt(self._attempts + 1).path.exists():
            return
        is_stale = ckpt_path in ("best", "last")
        if ckpt_path is None:
            is_stale = model is None or checksums(model.state_dict()) == self._weights
        remedy = (
            "The run's are in trainer.run.checkpoint_path('last'). For the old ones, save "
            "model.state_dict()."
            if method == "save_checkpoint"
            else f"For the run's, use trainer.{method}(trainer.run.model('last'), ...). For the "
            f"old ones, call {method}() on a new lf.Trainer."
        )
        if is_stale:
            raise RunError(
                f"{self.run.path.name} has gone on elsewhere since fit() returned at step "
                f"{self._end.step:,}, and this trainer and its model still have the old weights. "
                f"{remedy}"
            )

    def has_its_attributes(self, model: Any) -> bool:
        """A threshold that the program has changed since the fit makes it another model."""
        is_other = model is not self._model()
        return is_other or self._attributes.items() <= _attributes_of(model).items()

    @contextmanager
    def ignoring_changes_to(self, model: Any) -> Iterator[None]:
        """What an evaluation leaves in an attribute, such as a count, is no setting."""
        before = _attributes_of(model) if model is self._model() else {}
        yield
        after = _attributes_of(model) if before else {}
        for path, _ in before.items() - after.items():
            self._attributes.pop(path, None)

    def checkpoint_of(self, model: Any) -> Chosen | None:
        """Compare the weights with those after the fit, and those of the run's checkpoints."""
        if not self.run.path.exists():
            return None
        checkpoints = self.run._directory.checkpoints
        if (weights := checksums(model.state_dict())) == self._weights:
            return Chosen(self._end, checkpoints.final() or checkpoints.file(self._end))
        versions = {checkpoints.file(each): each.version for each in checkpoints.all()}
        for file in (*self._files, *versions):
            # It may be gone or damaged, or hold other things than weights.
            with suppress(OSError, EOFError, RuntimeError, UnpicklingError, KeyError):
                content = torch.load(file, "cpu", weights_only=True, mmap=True)
                if checksums_in(content).items() <= weights.items():  # it may leave some out
                    return Chosen(Saved(int(content["global_step"]), versions.get(file, 0)), file)
        return None


def _attributes_of(model: Any) -> dict[str, str]:
    return {path: repr(knob.value) for path, knob in module_knobs(model).items()}
