"""What livefit needs of Lightning's trainer, and Lightning gives no public way to."""

import inspect
from typing import Any, TypedDict, cast

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import BatchSizeFinder
from torch import Tensor

from livefit.lightning_packages import classes
from livefit.rank.resume_state import Checkpoint
from livefit.runs.best import Mode

BOOKKEEPING = ("_current_fx_name", "_metric_attributes")
"""The attributes of a module that Lightning changes as it calls hooks and logs."""
_LOOPS = ("fit_loop", "validate_loop", "test_loop", "predict_loop")


class Progress(TypedDict):
    """The counters of all loops, and other values that outlast a call of `fit` or `test`."""

    fit_loop: Any
    validate_loop: Any
    test_loop: Any
    predict_loop: Any
    readings: list[Any]


def dump_checkpoint(trainer: Trainer) -> Checkpoint:
    """The public `save_checkpoint` would write it through the user's `CheckpointIO`."""
    return cast(Checkpoint, trainer._checkpoint_connector.dump_checkpoint(weights_only=False))


def restore_states(trainer: Trainer, checkpoint: Checkpoint) -> None:
    """Load the model, the callbacks and the optimizers again, in the middle of a fit."""
    connector = trainer._checkpoint_connector
    connector._loaded_checkpoint = dict(checkpoint)
    connector.restore_model()
    connector.restore_callbacks()
    connector.restore_optimizers_and_schedulers()
    connector._loaded_checkpoint = {}


def has_met_minimums(trainer: Trainer) -> bool:
    """Whether `min_epochs` and `min_steps` let `should_stop` take effect."""
    return trainer.fit_loop._can_stop_early


def logged_in_training(trainer: Trainer) -> set[str]:
    results = trainer.fit_loop.epoch_loop._results
    return {name for each in results.values() for name in results._forked_name(each, False)}


def logged_in_validation(trainer: Trainer) -> dict[str, Mode | None]:
    """Return the names in the order of logging, each with the direction that it declares."""
    results = trainer.fit_loop.epoch_loop.val_loop._results
    logged: dict[str, Mode | None] = {}
    for result in results.values():
        if result.meta.on_epoch and not result.has_reset:
            rises = None if result.is_tensor else result.value.higher_is_better
            for name in reversed(results._forked_name(result, on_step=False)):
                logged[name] = None if rises is None else "max" if rises else "min"
    return logged


def logged_in_step(trainer: Trainer) -> dict[str, Tensor]:
    """Return what the last training step logged, as tensors, whatever `log_every_n_steps` is."""
    return trainer.fit_loop.epoch_loop._results.metrics(on_step=True)["log"]


def set_metrics(trainer: Trainer, metrics: dict[str, dict[str, Tensor | float]]) -> None:
    """Each call of Lightning's makes new dicts, so those that the user kept stay as they are."""
    trainer._logger_connector.reset_metrics()
    for name, values in metrics.items():
        getattr(trainer, name).update(values)


def is_only_tuning(trainer: Any) -> bool:
    """Whether `Tuner` has called `fit`, which then ends before it trains."""
    return any(getattr(each, "_early_exit", False) for each in trainer.callbacks)


def takes_loaders_in_turn(trainer: Trainer) -> bool:
    loop: Any = trainer._active_loop
    return loop._combined_loader._mode == "sequential"


def progress_of(trainer: Trainer) -> Progress:
    progress: Any = {name: getattr(trainer, name).state_dict() for name in _LOOPS}
    progress["fit_loop"]["state_dict"].pop("combined_loader", None)
    return progress | {"readings": [getattr(*each) for each in _readings(trainer)]}


def set_progress(trainer: Trainer, progress: Progress) -> None:
    """Set the counters. `load_state_dict` alone would make the next call a restart."""

    def settle(loop: Any) -> None:
        loop.on_iteration_done()
        for inner in vars(loop).values():
            if hasattr(inner, "on_iteration_done"):
                settle(inner)

    for name in _LOOPS:
        getattr(trainer, name).load_state_dict(progress.get(name))
        settle(getattr(trainer, name))
    for (owner, name), value in zip(_readings(trainer), progress["readings"], strict=True):
        setattr(owner, name, value)


def _readings(trainer: Trainer) -> list[tuple[Any, str]]:
    """Say where `ckpt_path` and the numbers of batches are kept. Stored jobs rely on the order."""
    evaluations = trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop
    return [
        *((trainer._checkpoint_connector, name) for name in ("_ckpt_path", "_user_managed")),
        *((each, "max_batches") for each in (trainer.fit_loop, trainer.predict_loop)),
        *((each, "_max_batches") for each in evaluations),
    ]


def ddp_options(strategy: Any) -> dict[str, Any]:
    """Return the arguments that a `DDPStrategy` passes on to torch."""
    hooks = ("ddp_comm_state", "ddp_comm_hook", "ddp_comm_wrapper", "model_averaging_period")
    return {name: getattr(strategy, f"_{name}") for name in hooks} | strategy._ddp_kwargs


def start_method(strategy: Any) -> str | None:
    """Say how a `DDPStrategy` starts its processes."""
    return getattr(strategy, "_start_method", None)


def batch_size_attribute(finder: BatchSizeFinder) -> str:
    return finder._batch_arg_name


def hook_owner() -> Any:
    """Return the callback or module whose hook is running. Lightning keeps no note of it."""
    frame, owners = inspect.currentframe(), classes("Callback") + classes("LightningModule")
    while frame := frame and frame.f_back:
        for name in ("self", "callback"):  # the latter in Lightning's loop over the callbacks
            if isinstance(found := frame.f_locals.get(name), owners):
                return found
    return None
