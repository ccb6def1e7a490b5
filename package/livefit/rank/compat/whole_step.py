"""Lightning's own training step, from the forward pass to the optimizer, as one function."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback

from livefit.rank.compat.replaced_methods import Replaced, replacing


class ReadsPositionError(Exception):
    """The step depends on how far training has come, which a graph would not follow."""


class _BatchNumber:
    def _refuse(self, *others: object) -> Any:
        raise ReadsPositionError("the step reads the batch's number")

    __eq__ = __bool__ = __index__ = __mod__ = __gt__ = __lt__ = __hash__ = _refuse


class _SteadyTrainer:
    """What a step that is being captured may know of its trainer: nothing that steps change."""

    _STEADY = frozenset(
        [
            *("current_epoch", "max_epochs", "max_steps", "estimated_stepping_batches"),
            *("num_training_batches", "precision", "training", "validating", "sanity_checking"),
            *("world_size", "global_rank", "local_rank", "is_global_zero"),
        ]
    )

    def __init__(self, trainer: Any) -> None:
        self._true, self._thread = trainer, threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        if name not in self._STEADY and threading.current_thread() is self._thread:
            raise ReadsPositionError(f"the step reads {name} of the trainer")
        return getattr(self._true, name)


class Logged(NamedTuple):
    hook: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class WholeStep(NamedTuple):
    """Calling it takes the step as Lightning does."""

    loop: Any
    optimizer: Any
    number: int
    arguments: dict[str, Any]

    @property
    def batch(self) -> Any:
        return next(iter(self.arguments.values()))

    def __call__(self) -> Any:
        return type(self.loop).run(self.loop, *self[1:])

    def unseen(self, batch: Any, callbacks: list[Callback]) -> tuple[Any, list[Logged]]:
        """Take it on another batch, uncounted, for these callbacks alone. Nothing is logged yet."""
        loop, trainer, logged = self.loop, self.loop.trainer, []
        module, progress = trainer.lightning_module, loop.optim_progress
        arguments = dict(zip(self.arguments, (batch, _BatchNumber()), strict=False))
        training_step = module.training_step

        def step(*given: Any, **named: Any) -> Any:
            module._trainer = _SteadyTrainer(trainer)
            try:
                return training_step(*given, **named)
            finally:
                module._trainer = trainer

        def log(name: str, value: Any, *given: Any, **options: Any) -> None:
            if not (torch.is_tensor(value) and value.is_cuda):  # such as a rate, or a time
                raise ReadsPositionError(f"the step logs {name} from the host")
            logged.append(Logged(module._current_fx_name, (name, value, *given), options))

        before, trainer.callbacks = trainer.callbacks, callbacks
        loop.optim_progress = deepcopy(progress)
        try:
            with replacing(module, "log", log), replacing(module, "training_step", step):
                return self._replace(arguments=arguments)(), logged
        finally:
            trainer.callbacks, loop.optim_progress = before, progress
            module._current_fx_name = None

    def note_replayed(self, logged: list[Logged]) -> None:
        """Tell Lightning of a step that was replayed."""
        module, steps = self.loop.trainer.lightning_module, self.loop.optim_progress.optimizer.step
        for hook, arguments, options in logged:
            module._current_fx_name = hook
            module.log(*arguments, **options)
        module._current_fx_name = None
        steps.increment_ready()
        steps.increment_completed()


def steps_through(trainer: Any, take: Callable[[WholeStep], Any]) -> Replaced:
    loop = trainer.fit_loop.epoch_loop.automatic_optimization
    step = partial(WholeStep, loop)
    return replacing(loop, "run", lambda *arguments: take(step(*arguments)))


@contextmanager
def capturable(optimizer: Any) -> Iterator[None]:
    """Only for a step, since a checkpoint with that option would not resume on a CPU."""
    optimizer._warned_capturable_if_run_uncaptured = True
    before = [group.get("capturable", False) for group in optimizer.param_groups]
    for group in optimizer.param_groups:
        group["capturable"] = True
    try:
        yield
    finally:
        for group, value in zip(optimizer.param_groups, before, strict=True):
            group["capturable"] = value


@contextmanager
def refusing_to_wait() -> Iterator[None]:
    """torch then raises before CUDA would, which leaves a capture fit to be ended."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # it calls itself a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def is_profiled() -> bool:
    return torch.autograd._profiler_enabled()
