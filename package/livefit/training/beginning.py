"""The caller's objects as a fit found them. A rewind starts from there, as a rank does anew."""

from copy import copy
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from livefit.launch.job_file import load_job_model
from livefit.loading.loaders import flattened
from livefit.loading.seeding import RandomState, generators_of
from livefit.rank.compat.lightning_internals import set_progress
from livefit.rank.compat.logged_results import reset_metrics
from livefit.rank.job import Job

_CONTAINERS = (list, dict, set)


class Beginning:
    def __init__(self, trainer: Any, job: Job, folder: Path) -> None:
        self._trainer, self._model, self._folder = trainer, job.model, folder
        assert job.start
        self._start = job.start
        self._generators = generators_of([*flattened(job.train_data), *flattened(job.val_data)])
        self._random = RandomState.now(self._generators)._replace(of_cuda=job.start["random"][3])
        self._trained = [(each, each.requires_grad) for each in job.model.parameters()]
        layers = [each for each in job.model.modules() if not _is_lazy(each)]
        held = [e for e in vars(job.model).values() if isinstance(e, Optimizer | LRScheduler)]
        containers: list[Any] = [vars(each) for each in (*layers, *trainer.callbacks, *held)]
        containers += [e for own in containers for e in own.values() if isinstance(e, _CONTAINERS)]
        containers += [group for each in held for group in getattr(each, "param_groups", ())]
        containers.append(trainer.callbacks)
        self._callbacks = trainer.callbacks
        self._contents = [(each, copy(each)) for each in containers]
        self.hindrance = ""
        """Why the first weights cannot be had again, if they cannot."""
        if any(map(_is_lazy, job.model.modules())) or not (folder / "job.pkl").exists():
            self.hindrance = (
                "This run cannot go back to its beginning, since its model has lazy layers or "
                "cannot be pickled. Choose a checkpoint."
            )

    def restore(self, *, with_weights: bool) -> None:
        reset_metrics(self._model)
        for container, content in self._contents:
            container.clear()
            container.extend(content) if isinstance(container, list) else container.update(content)
        for weight, is_trained in self._trained:
            weight.requires_grad_(is_trained)
        if with_weights:
            self._restore_weights()
        self._trainer.callbacks = self._callbacks
        set_progress(self._trainer, self._start["progress"])
        self._random.restore(self._generators)

    def _restore_weights(self) -> None:
        first = load_job_model(self._folder)
        stored = dict(first.named_parameters()) | dict(first.named_buffers())
        for name, weight in (*self._model.named_parameters(), *self._model.named_buffers()):
            weight.data = stored[name].data.to(weight.device)


def _is_lazy(layer: torch.nn.Module) -> bool:
    return any(map(torch.nn.parameter.is_lazy, [*layer.parameters(False), *layer.buffers(False)]))
