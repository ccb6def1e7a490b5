"""Checking a trainer's arguments, all at once, before anything starts."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any, get_args

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.utils.data import DataLoader

from livefit.errors import OptionError
from livefit.lightning_packages import is_a
from livefit.loading.loaders import are_loaders, is_plain
from livefit.rank.setup.compiling import Compiling, Mode
from livefit.rank.setup.trainer import listed
from livefit.runs.manifest import UsersLoader
from livefit.runs.settable import Setting
from livefit.runs.settings import OTHER_WORDS, Settings

SETTINGS = {field.name for field in fields(Settings)}
ENVIRONMENT = "plugins.environments.ClusterEnvironment"
TUNING = {"compile": Compiling, "data_on_device": bool}
# Options that Lightning does not check here: ours, and those that would change this process.
_NOT_TRIED = {*TUNING, "max_time", "deterministic", "benchmark"}
_TAKEN_OVER = {
    "accelerator": "Pass use_gpu=True or False instead.",
    "barebones": "livefit needs the hooks that it turns off.",
    "fast_dev_run": "Pass limit_train_batches=1 and limit_val_batches=1 instead.",
}


def check_options(settings: Settings, trainer_options: dict[str, object]) -> None:
    known = set(inspect.signature(Trainer).parameters) | SETTINGS | set(TUNING)
    problems = settings.problems()
    for name in trainer_options:
        if name in _TAKEN_OVER:
            problems.append(f"{name} cannot be set. {_TAKEN_OVER[name]}")
        elif name in ("lr", "learning_rate"):
            problems.append(f"{name} belongs to the model: UNet(learning_rate=...).")
        elif name not in known:
            meant = OTHER_WORDS.get(name, name)
            others = {"cluster", "root", "name", "tags", "notes", "notify", "resume"}
            close = get_close_matches(meant, known | others - {name}, n=1)
            advice = f"Did you mean {close[0]}?" if close else "See lightning.Trainer's options."
            problems.append(f"There is no option {name}. {advice}")
    if isinstance(how := trainer_options.get("compile"), str) and how not in get_args(Mode):
        problems.append(
            f"compile={how!r} is no mode. Pass True, a dict of options for torch.compile, "
            f"or one of {', '.join(get_args(Mode))}."
        )
    if settings.tensorboard and not find_spec("tensorboard"):
        problems.append("tensorboard=True needs that package: pip install tensorboard")
    if any(is_a(each, ENVIRONMENT) for each in listed(trainer_options.get("plugins"))):
        problems.append("A ClusterEnvironment cannot be a plugin, since livefit starts the ranks.")
    if problems := problems or _lightnings_objections(trainer_options):
        raise OptionError("\n".join(problems))


def _lightnings_objections(options: dict[str, object]) -> list[str]:
    """Let Lightning check the options that are plain values, by building a trainer with them."""
    plain = {
        name: value
        for name, value in options.items()
        if isinstance(value, int | float | str) and name not in _NOT_TRIED
    }
    if isinstance(limit := options.get("max_time"), str):
        plain["max_time"] = limit
    if not plain:
        return []
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    try:
        with quietly():
            Trainer(accelerator="cpu", plugins=[LightningEnvironment()], **plain | quiet)  # type: ignore[arg-type]
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
        return [f"Lightning refuses these options: {error}"]
    return []


@contextmanager
def quietly() -> Iterator[None]:
    """Hide what Lightning says of this process, in which nothing will train."""
    level = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def summarise(trainer_options: dict[str, object]) -> dict[str, Setting]:
    """The options as JSON, for looking at a run without unpickling it."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, bool | int | float | str | None):
            return value
        return type(value).__name__ if hasattr(value, "__dict__") else str(value)

    return {name: plain(value) for name, value in trainer_options.items()}


def check_model(model: Any) -> None:
    if isinstance(model, type):
        raise OptionError(f"model is a class. Make one of it, as in {model.__name__}().")
    if not is_a(model, "LightningModule"):
        raise OptionError(
            f"model must be an instance of lightning.LightningModule, but is {model!r:.60}. "
            "Wrap a plain torch network as Supervised(network)."
        )


def with_loaders_size(settings: Settings, data: Any) -> tuple[Settings, UsersLoader | None]:
    """Return the settings with the batch size of `data`, and a note on it if it is a loader."""
    if not (isinstance(data, DataLoader) or is_a(data, "LightningDataModule") or are_loaders(data)):
        return settings, None
    size = getattr(getattr(data, "batch_sampler", None), "batch_size", None)
    is_fixed = not (isinstance(data, DataLoader) and is_plain(data))
    loader = UsersLoader(is_fixed=is_fixed, val_batch_size=settings.batch_size)
    return replace(settings, batch_size=size or settings.batch_size), loader


def check_batch_size_change(loader: UsersLoader | None, before: int, after: int) -> None:
    if loader and loader.is_fixed and after != before:
        raise OptionError(
            "batch_size cannot be changed here, because your own loader or data module makes the "
            "batches. Change it there, and start a new run."
        )
