"""Lightning's own training step, from the forward pass to the optimizer, as one function."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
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


class _Progress(SimpleNamespace):
    """It takes the counts of a step that is only recorded, and tells other threads the true one."""

    @property
    def optimizer_steps(self) -> int:
        if threading.current_thread() is self.thread:
            raise ReadsPositionError("the step reads global_step")
        return self.steps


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
        stand_in = _Progress(
            optimizer=deepcopy(progress.optimizer),
            steps=progress.optimizer_steps,
            thread=threading.current_thread(),
        )

        def log(*given: Any, **options: Any) -> None:
            logged.append(Logged(module._current_fx_name, given, options))

        before, trainer.callbacks, loop.optim_progress = trainer.callbacks, callbacks, stand_in
        try:
            with replacing(module, "log", log):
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
