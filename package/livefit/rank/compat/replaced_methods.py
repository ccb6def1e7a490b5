"""The methods of Lightning's that livefit replaces for a while, where no hook would do."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from livefit.lightning_packages import class_in, classes, package_of

Replaced = AbstractContextManager[None]
_NOTHING = nullcontext()


@contextmanager
def replacing(owner: Any, name: str, method: Any) -> Iterator[None]:
    """Give one object another method for a while."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = method
    try:
        yield
    finally:
        if attributes.get(name) is method:  # otherwise someone else has wrapped it since
            del attributes[name]
            attributes.update(before)


def idle_profiler(trainer: Any) -> Replaced:
    """Lightning's own does nothing, but makes a generator for each of some 30 hooks in a step."""
    if type(trainer.profiler) not in classes("profilers.PassThroughProfiler"):
        return _NOTHING
    return replacing(trainer.profiler, "profile", lambda action_name: _NOTHING)


def staying_on_its_device(result: Any) -> Replaced:
    """Each `log` moves its result to the value's device, and copies all its options to do so."""
    move = result.to

    def to(*arguments: Any, **options: Any) -> Any:
        is_there = result.is_tensor and arguments == (result.value.device,) and not options
        return result if is_there else move(*arguments, **options)

    return replacing(result, "to", to)


@contextmanager
def quick_hook_names(module: Any) -> Iterator[None]:
    """Lightning sets this name 50 times a step, and torch would check it for weights each time."""
    kind = class_in(str(package_of(module)), "LightningModule")

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super(kind, self).__setattr__(name, value)

    is_ours = vars(kind).get("__setattr__") is None  # a fit in another thread may have set it
    if is_ours:
        kind.__setattr__ = set_attribute
    try:
        yield
    finally:
        if is_ours:
            del kind.__setattr__


def tapping_metrics(trainer: Any, on_metrics: Callable[[Any], None]) -> Replaced:
    """The first logger is tapped, since callbacks and modules may call loggers directly."""
    source = trainer.logger or trainer._logger_connector
    forward = source.log_metrics

    def log_metrics(metrics: Any, *args: Any, **options: Any) -> None:
        forward(metrics, *args, **options)
        on_metrics(metrics)

    return replacing(source, "log_metrics", log_metrics)


def loading_by(trainer: Any, load: Callable[..., Any]) -> Replaced:
    """A `CheckpointIO` would take the place of the user's, which their callbacks save through."""
    return replacing(trainer.strategy, "load_checkpoint", load)


def instead_of_search(finder: Any, on_fit_start: Callable[..., None]) -> Replaced:
    return replacing(finder, "on_fit_start", on_fit_start)


def batches_from(trainer: Any, give: Callable[..., Any]) -> Replaced:
    return replacing(trainer.strategy, "batch_to_device", give)


@contextmanager
def in_range_test(trainer: Any, module: Any, on_start: Callable[[], None]) -> Iterator[None]:
    """The test takes all callbacks away, and saves the model to a disk that ranks may not share."""
    kept: list[object] = []
    own_start, strategy = module.on_train_start, trainer.strategy

    def on_train_start() -> None:
        on_start()
        own_start()

    with (
        replacing(module, "on_train_start", on_train_start),
        replacing(strategy, "save_checkpoint", lambda content, *_, **__: kept.append(content)),
        replacing(strategy, "load_checkpoint", lambda *_, **__: kept.pop()),
        replacing(strategy, "remove_checkpoint", lambda *_: None),
    ):
        yield
