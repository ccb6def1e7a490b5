"""Putting Lightning's loops back exactly where a checkpoint was taken.

Lightning's own restart skips hooks and plateau updates, and repeats or loses batches. So it is
never told of a restart: its counters are set, and it goes on as if nothing had happened.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch
from lightning.pytorch import Trainer

from livefit.imports import is_rank
from livefit.loading.loaders import Loader
from livefit.loading.seeding import RandomState, generators_of
from livefit.rank.compat.lightning_internals import logged_in_step
from livefit.rank.compat.logged_results import (
    describe_results,
    metric_states,
    reset_metrics,
    restore_result,
)
from livefit.rank.compat.replaced_methods import (
    idle_profiler,
    quick_hook_names,
    staying_on_its_device,
)
from livefit.rank.resume_state import LoggedSum, MetricStates, Position
from livefit.rank.rewinding import Stopped

if TYPE_CHECKING:
    from lightning.pytorch.loops import _TrainingEpochLoop as _Loop
else:
    _Loop = object  # it is mixed into the trainer's own loop, from either of Lightning's packages


def _nothing(trainer: Trainer) -> None:
    """Stand in for a hook."""


class Hooks(NamedTuple):
    """The functions to call at moments for which Lightning has no hook."""

    trained: Callable[[Trainer, Any], None]
    """Called after a batch, with all that was logged for it."""
    before_fetch: Callable[[], None]
    after_fetch: Callable[[], None]
    batch_is_over: Callable[[Trainer], None] = _nothing
    """Called after a batch's validation, if it has one."""
    resumed_in_mid_epoch: Callable[[Trainer], None] = _nothing
    before_batches: Callable[[Trainer], None] = _nothing
    """Called after the hooks that begin an epoch, and `after_batches` before those that end it."""
    after_batches: Callable[[Trainer], None] = _nothing
    before_batch: Callable[[Trainer], None] = _nothing
    """Called before a batch is fetched."""


@contextmanager
def resuming(trainer: Trainer, start: Position, hooks: Hooks, *, replays: bool) -> Iterator[None]:
    """With `replays`, positions hold the random state, since nothing is seeded by position."""
    with (
        _mixing(trainer.fit_loop, _EndingItsEpoch),
        _mixing(epoch_loop(trainer), ResumingEpochLoop),
    ):
        attributes = set(vars(loop := epoch_loop(trainer)))
        loop.take_over(start, hooks, replays=replays)
        added = set(vars(loop)) - attributes
        try:
            with loop.shortcuts:
                yield
        finally:
            for name in added:
                delattr(loop, name)


@contextmanager
def _mixing(loop: Any, mixin: type) -> Iterator[None]:
    kind: Any = type(loop)
    loop.__class__ = _mixed_into(kind, mixin)
    try:
        yield
    finally:
        loop.__class__ = kind


@cache
def _mixed_into(kind: type, mixin: type) -> Any:
    return type(kind.__name__, (mixin, kind), {})


class _EndingItsEpoch:
    """A fit that has taken its last step may still owe its validation, and its epoch's end."""

    epoch_loop: "ResumingEpochLoop"

    @property
    def done(self) -> bool:
        return not self.epoch_loop.is_resuming_in_mid_epoch() and super().done  # type: ignore[misc]


class ResumingEpochLoop(_Loop):
    def take_over(self, start: Position, hooks: Hooks, *, replays: bool) -> None:
        self._hooks, self._replays = hooks, replays
        self._random_at_epoch_start: RandomState | None = None
        self._random_before_batch: RandomState | None = None
        self._loaders_before_batch: list[dict[str, object]] | None = None
        self._metrics_before_validation: MetricStates = {}
        self._counted_epoch: int | None = None
        self._step_arguments: tuple[Any, tuple[str, ...]] = None, ()
        self.first_number = 0
        """The number that the first batch is to have, whichever batch the loader gives."""
        self.shortcuts, self._results_seen = ExitStack(), 0
        """Work of Lightning's that changes nothing is left out, which pays for livefit's own."""
        self.shortcuts.enter_context(idle_profiler(self.trainer))
        self.start = start
        if start != Position():  # otherwise the trainer goes on from its earlier calls
            self.begin_at(start)

    def begin_at(self, start: Position) -> None:
        self.start = start
        count_from(self.trainer, start)

    def can_replay(self) -> bool:
        """Whether the random state at the start is known, and the epoch has a known length."""
        is_sized = self.trainer.fit_loop._data_fetcher.length is not None  # type: ignore[union-attr]
        is_known = len(self.start.random) == self.trainer.world_size
        return self._replays and is_known and (is_sized or not self.start.batch)

    def draws_batches_again(self) -> bool:
        """Only so is any sampler put back. A stream may be endless, or never repeat."""
        start, trainer = self.start, self.trainer
        if any(start.loaders) or isinstance(trainer.train_dataloader, Loader):
            return False
        is_sized = trainer.fit_loop._data_fetcher.length is not None  # type: ignore[union-attr]
        is_repeatable = self.can_replay() if self._replays else is_sized
        return is_repeatable and 0 < start.batch < trainer.num_training_batches

    def restore_random(self, *, of_epoch_start: bool = False) -> None:
        if self.can_replay():
            state = self.start.random[self.trainer.global_rank][0 if of_epoch_start else 1]
            RandomState(*state).restore(self._generators())

    def is_resuming_in_mid_epoch(self) -> bool:
        return self._counted_epoch is None and self.start.batch > 0

    def place(self) -> tuple[int, int]:
        epoch = self.trainer.current_epoch
        return epoch, self.start.batch if epoch == self.start.epoch else 0

    def batches_done(self) -> int:
        """Count this epoch's batches. Lightning resets its own count only after the first hook."""
        if self._counted_epoch != self.trainer.current_epoch:
            return self.place()[1]
        return self.batch_progress.current.processed  # type: ignore[attr-defined]

    def is_accumulating(self) -> bool:
        """Whether the gradients of the last batch still await their optimizer step."""
        return self._should_accumulate()

    def validate_now(self) -> None:
        self.trainer.validating = True
        self.val_loop.run()
        self.trainer.training = True

    def modes_before_validation(self) -> dict[str, bool]:
        return self.val_loop._module_mode.mode if self.trainer.validating else {}

    def metrics_outside_validation(self) -> MetricStates:
        if self.trainer.validating:
            return self._metrics_before_validation
        return metric_states(self.trainer.lightning_module)

    def run(self, data_fetcher: Any) -> None:
        super().run(data_fetcher)
        self._random_before_batch = self._random()
        self._hooks.after_batches(self.trainer)
        self._random_before_batch = None

    def on_run_start(self, data_fetcher: Any) -> None:
        start, trainer = self.start, self.trainer
        pending, self._counted_epoch = self._counted_epoch is None, trainer.current_epoch
        if pending:
            self.shortcuts.enter_context(quick_hook_names(trainer.lightning_module))
        if pending and start.batch:
            self._hooks.resumed_in_mid_epoch(trainer)
            layout = trainer.num_training_batches, trainer.world_size
            if (start.epoch_batches, start.ranks) == layout:
                _count(self.batch_progress.current, start.batch)
                self._restore_means(start.epoch_means[trainer.global_rank])
            else:  # the batches differ now, so this epoch begins again
                start = self.start = replace(start, batch=0, validating=False)
                trainer.lightning_module.zero_grad()
                reset_metrics(trainer.lightning_module)
                iter(data_fetcher)
        if pending and start.batch and any(start.loaders):
            data_fetcher.combined_loader._load_state_dicts(start.loaders[trainer.global_rank])
            if not trainer.current_epoch:  # Lightning makes a new iterator only in later epochs
                iter(data_fetcher)
        replays = pending and start.batch > 0 and self.can_replay()
        if replays:
            self.restore_random(of_epoch_start=True)
        self._random_at_epoch_start = self._random()
        super().on_run_start(data_fetcher)
        if pending and self.draws_batches_again():
            for _ in range(start.batch):
                next(data_fetcher.iterator)
        if replays:
            self.restore_random()
        if pending and self.first_number:
            _count(self.batch_progress.current, self.first_number)
        if pending:
            trainer.should_stop |= start.should_stop
            metrics = {name: torch.tensor(value) for name, value in start.metrics.items()}
            trainer.callback_metrics.update(metrics)
        self._hooks.before_batches(trainer)
        if pending and start.validating:
            self.batch_progress.is_last_batch = start.batch == trainer.num_training_batches
            self.on_advance_end(data_fetcher)

    def advance(self, data_fetcher: Any) -> None:
        # A checkpoint is taken with the next batch already fetched.
        self._loaders_before_batch = data_fetcher.combined_loader._state_dicts()
        self._random_before_batch = self._random()
        self._hooks.before_batch(self.trainer)
        try:
            super().advance(data_fetcher)
        finally:
            self._loaders_before_batch = self._random_before_batch = None
        for result in list(self._results.values())[self._results_seen :]:
            self.shortcuts.enter_context(staying_on_its_device(result))
        self._results_seen = len(self._results)
        self._hooks.trained(self.trainer, logged_in_step(self.trainer))

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        if validates := super()._should_check_val_fx(data_fetcher):
            self._random_before_batch = self._random()  # a resume begins a validation again
            self._metrics_before_validation = metric_states(self.trainer.lightning_module)
        return validates

    def on_advance_end(self, data_fetcher: Any) -> None:
        try:
            super().on_advance_end(data_fetcher)
        except (Stopped, KeyboardInterrupt, SystemExit):
            if self.trainer.validating:
                self.val_loop._on_evaluation_model_train()
                self.val_loop._results.reset()
            raise
        self._random_before_batch = None
        self._hooks.batch_is_over(self.trainer)

    def _on_before_fetch(self) -> None:
        super()._on_before_fetch()
        self._hooks.before_fetch()

    def _on_after_fetch(self) -> None:
        self._hooks.after_fetch()
        super()._on_after_fetch()

    def _build_kwargs(self, kwargs: Any, batch: Any, batch_idx: int) -> Any:
        """Lightning would read the step's signature anew for each batch."""
        if (step := self.trainer.lightning_module.training_step) != self._step_arguments[0]:
            self._step_arguments = step, tuple(super()._build_kwargs(kwargs, batch, batch_idx))
        kwargs.update(zip(self._step_arguments[1], (batch, batch_idx), strict=False))
        return kwargs

    def _broadcast_sigterm_tensor(self) -> None:
        """SIGTERM simply ends a rank, so each step is spared this broadcast and its GPU sync."""
        if not is_rank():
            super()._broadcast_sigterm_tensor()

    def position(self, gather: Any) -> Position:
        """Describe where training is. Every rank must call this."""
        trainer, batch = self.trainer, self.batches_done()
        metrics = trainer.callback_metrics.items()
        return Position(
            step=trainer.global_step,
            epoch=trainer.current_epoch,
            batch=batch,
            validating=trainer.validating,
            total_batches=self.batch_progress.total.completed,
            logged_steps=self._batches_that_stepped,
            epoch_batches=trainer.num_training_batches,
            ranks=trainer.world_size,
            metrics={name: float(value) for name, value in metrics if value.numel() == 1},
            epoch_means=gather(describe_results(self._results) if batch else []),
            loaders=gather(self._loader_states() if batch else []),
            should_stop=trainer.should_stop and bool(batch or not trainer.fit_loop._can_stop_early),
            random=gather(self._random_states()) if self._replays else [],
        )

    def _random(self) -> RandomState | None:
        gpu = self._replays and self.trainer.strategy.root_device.type == "cuda"
        return RandomState.now(self._generators(), gpu=gpu) if self._replays else None

    def _random_states(self) -> list[Any]:
        now: Any = self._random_before_batch or self._random()
        return [(self._random_at_epoch_start or now).plain(), now.plain()]

    def _generators(self) -> list[torch.Generator]:
        return generators_of(self.trainer.fit_loop._combined_loader.flattened)  # type: ignore[union-attr]

    def _loader_states(self) -> list[dict[str, object]]:
        loaders: Any = self.trainer.fit_loop._combined_loader
        return self._loaders_before_batch or loaders._state_dicts()

    def _restore_means(self, means: list[LoggedSum]) -> None:
        self.trainer._logger_connector._first_loop_iter = False  # or the next log clears them
        for each in means:
            restore_result(self.trainer, self._results, each)


def epoch_loop(trainer: Trainer) -> ResumingEpochLoop:
    return cast(ResumingEpochLoop, trainer.fit_loop.epoch_loop)


def batches_done(trainer: Trainer) -> int:
    """Count this epoch's batches. A trainer that only evaluates has none."""
    loop = trainer.fit_loop.epoch_loop
    return loop.batches_done() if isinstance(loop, ResumingEpochLoop) else 0


def count_from(trainer: Trainer, start: Position) -> None:
    """Set the trainer's epoch and steps."""
    loop, epochs = trainer.fit_loop.epoch_loop, trainer.fit_loop.epoch_progress
    for counter in (epochs.total, epochs.current):
        _count(counter, start.epoch)
    _count(loop.batch_progress.total, start.total_batches)
    _count(loop.automatic_optimization.optim_progress.optimizer.step.total, start.step)
    _count(loop.manual_optimization.optim_step_progress.total, start.step)
    loop._batches_that_stepped = start.logged_steps


def _count(tracker: Any, count: int) -> None:
    tracker.load_state_dict(dict.fromkeys(tracker.state_dict(), count))
