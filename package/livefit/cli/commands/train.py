"""`livefit train`."""

import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from livefit.cli.following import start_and_follow

if TYPE_CHECKING:
    from livefit.cli.config.experiment import Experiment
    from livefit.cli.config.plan import Plan

_NEEDS_TORCH = (
    "whether torch accepts the optimizer's values and Lightning the trainer's; "
    "reading a sample and building the model"
)
_NEEDS_CLUSTER = "the cluster and its GPUs"


def _flag(panel: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def train(
    config: Annotated[
        Path | None,
        typer.Argument(metavar="[CONFIG]", help="A YAML, TOML or JSON file, or a run to repeat."),
    ] = None,
    source: Annotated[str | None, _flag("Data", "FILE", "What the model sees.", "--input")] = None,
    target: Annotated[str | None, _flag("Data", "FILE", "What it learns, or 'envelope'.")] = None,
    patch: Annotated[str | None, _flag("Data", "32,256", "Else whole sections.")] = None,
    val: Annotated[str | None, _flag("Data", "0.1", "The fraction to hold out.")] = None,
    model: Annotated[str | None, _flag("Model", "KIND", "unet or autoencoder.")] = None,
    classes: Annotated[
        str | None, _flag("Model", "N", "A count, or names such as shale,salt.")
    ] = None,
    ignore: Annotated[str | None, _flag("Model", "255", "The label that means none.")] = None,
    position: Annotated[
        bool | None, _flag("Model", "", "Tell it the time, for layers.", "--position")
    ] = None,
    loss: Annotated[str | None, _flag("Model", "KIND", "mse, mae, huber, ...")] = None,
    optimizer: Annotated[str | None, _flag("Model", "KIND", "adam, adamw, sgd, ...")] = None,
    learning_rate: Annotated[
        str | None, _flag("Model", "RATE", "The peak rate.", "--learning-rate", "--lr")
    ] = None,
    max_epochs: Annotated[
        str | None, _flag("Training", "N", "-1 for no limit.", "--max-epochs", "--epochs")
    ] = None,
    max_time: Annotated[str | None, _flag("Training", "SECONDS", "Or HH:MM:SS.")] = None,
    batch_size: Annotated[str | None, _flag("Training", "N", "Samples per rank and step.")] = None,
    precision: Annotated[str | None, _flag("Training", "KIND", "32, bf16-mixed, ...")] = None,
    seed: Annotated[str | None, _flag("Training", "N", "For weights, order and split.")] = None,
    tensorboard: Annotated[
        bool | None, _flag("Training", "", "Log for TensorBoard.", "--tensorboard")
    ] = None,
    cluster: Annotated[
        str | None, _flag("Where", "TARGET", "An address, a scheduler file, or 'local'.")
    ] = None,
    devices: Annotated[str | None, _flag("Where", "N", "Ranks per machine.")] = None,
    gpu: Annotated[bool | None, _flag("Where", "", "Else a GPU if any.", "--gpu/--cpu")] = None,
    name: Annotated[str | None, _flag("Where", "TEXT", "The run's name.")] = None,
    root: Annotated[str | None, _flag("Where", "DIR", "The folder of runs.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other setting: model.width=16"),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Leave the run training.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Check and print the config, and start nothing.")
    ] = False,
) -> None:
    """Train from a config file or from flags, which override the file.

    It exits with 0 if the run finished, 1 if it failed, 3 if it was stopped, 130 on Ctrl-C.
    """
    flags = {
        "data.input": source,
        "data.target": target,
        "data.patch": None if patch is None else re.split(r"[,x×\s]+", patch.strip("[]() ")),
        "split.val": val,
        "model.kind": model,
        "model.classes": classes and (int(classes) if classes.isdecimal() else classes.split(",")),
        "model.ignore": ignore,
        "model.position": position,
        "loss.kind": loss,
        "optimizer.kind": optimizer,
        "optimizer.learning_rate": learning_rate,
        "trainer.max_epochs": max_epochs,
        "trainer.max_time": max_time,
        "trainer.batch_size": batch_size,
        "trainer.tensorboard": tensorboard,
        "trainer.devices": devices,
        "trainer.use_gpu": gpu,
        "precision": precision,
        "seed": seed,
        "cluster": cluster,
        "name": name,
        "root": root,
    }
    if config is None and source is None and not settings:
        raise typer.BadParameter("name a config file, or pass --input FILE --target FILE.")
    plan = _plan(config, flags, settings or [])
    if check:
        _report(plan)
    else:
        start_and_follow(_build(plan).start, plan.config, detach)


def _plan(path: Path | None, flags: dict[str, Any], settings: list[str]) -> "Plan":
    from livefit.cli.config.overrides import override, parse_setting
    from livefit.cli.config.reading import find_config, read_config

    file = None if path is None else find_config(path)
    given = {} if file is None else read_config(file)
    changes = [(place, value) for place, value in flags.items() if value is not None]
    for place, value in [*changes, *map(parse_setting, settings)]:
        override(given, place, value)

    from livefit.cli.config.plan import check_config  # an unreadable file need not wait for NumPy

    if file is None:
        return check_config(given, Path.cwd(), "the flags")
    source = f"{file}{' or the flags' if changes or settings else ''}"
    return check_config(given, file.absolute().parent, source)


def _build(plan: "Plan") -> "Experiment":
    from livefit.cli.config.experiment import build_experiment  # slow: it imports torch

    return build_experiment(plan)


def _report(plan: "Plan") -> None:
    left = f"{_NEEDS_TORCH}; {_NEEDS_CLUSTER}"
    if plan.data.has_users_code:  # only running that code can check it
        _build(plan)
        left = _NEEDS_CLUSTER
    print(
        json.dumps(plan.config, indent=1, ensure_ascii=sys.stdout.encoding != "utf-8"), flush=True
    )
    print(f"No mistakes found. Not checked until a run starts: {left}.", file=sys.stderr)
