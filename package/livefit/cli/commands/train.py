"""`livefit train` and `livefit sweep`, which start what a config describes."""

import json
import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from livefit.cli.arguments import with_options
from livefit.cli.following import cluster_of, start_and_follow

_NEEDS_TORCH = (
    "whether torch accepts the optimizer's values and Lightning the trainer's; "
    "reading a sample and building the model; "
)
# For each setting, what stands for its value, the help, and its flags. A switch has no value.
_FLAGS = {
    "data.input": ("FILE", "What the model sees.", "--input"),
    "data.target": ("FILE", "What it learns, or 'envelope'.", "--target"),
    "data.patch": ("32,256", "Else whole sections.", "--patch"),
    "split.val": ("0.1", "The fraction to hold out.", "--val"),
    "model.kind": ("KIND", "unet or autoencoder.", "--model"),
    "model.classes": ("N", "A count, or names such as shale,salt.", "--classes"),
    "model.ignore": ("255", "The label that means none.", "--ignore"),
    "model.position": ("", "Tell it the time, for layers.", "--position"),
    "loss.kind": ("KIND", "mse, mae, huber, ...", "--loss"),
    "optimizer.kind": ("KIND", "adam, adamw, sgd, ...", "--optimizer"),
    "optimizer.learning_rate": ("RATE", "The peak rate.", "--learning-rate", "--lr"),
    "trainer.max_epochs": ("N", "-1 for no limit.", "--max-epochs", "--epochs"),
    "trainer.max_time": ("SECONDS", "Or HH:MM:SS.", "--max-time"),
    "trainer.batch_size": ("N", "Samples per rank and step.", "--batch-size"),
    "precision": ("KIND", "32, bf16-mixed, ...", "--precision"),
    "seed": ("N", "For weights, order and split.", "--seed"),
    "trainer.tensorboard": ("", "Log for TensorBoard.", "--tensorboard"),
    "cluster": ("TARGET", "An address, a scheduler file, or 'local'.", "--cluster"),
    "trainer.devices": ("N", "Ranks per machine.", "--devices"),
    "trainer.use_gpu": ("", "Else a GPU if any.", "--gpu/--cpu"),
    "name": ("TEXT", "The run's name.", "--name"),
    "root": ("DIR", "The folder of runs.", "--root"),
}
_OPTIONS = {
    place.replace(".", "__"): (
        str if value else bool,
        typer.Option(*flags, metavar=value, help=text),
    )
    for place, (value, text, *flags) in _FLAGS.items()
}
_Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other setting: model.width=16"),
]
_Detach = Annotated[bool, typer.Option("--detach", help="Leave it training.")]
_Check = Annotated[bool, typer.Option("--check", help="Check and print the config; start nothing.")]


@with_options(_OPTIONS)
def train(
    config: Annotated[
        Path | None,
        typer.Argument(metavar="[CONFIG]", help="A YAML, TOML or JSON file, or a run to repeat."),
    ] = None,
    settings: _Settings = None,
    detach: _Detach = False,
    check: _Check = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run of this name, as a batch job.")
    ] = False,
    **options: Any,
) -> None:
    """Train from a config file or from flags, which override the file.

    It exits with 0 if the run finished, 1 if it failed, 3 if it was stopped, 130 on Ctrl-C.
    """
    from livefit.cli.config.reading import read_with_flags

    flags = {place: options[place.replace(".", "__")] for place in _FLAGS}
    if config is None and flags["data.input"] is None and not settings:
        raise typer.BadParameter("name a config file, or pass --input FILE --target FILE.")
    if patch := flags["data.patch"]:
        flags["data.patch"] = re.split(r"[,x×\s]+", patch.strip("[]() "))
    if classes := flags["model.classes"]:
        flags["model.classes"] = int(classes) if classes.isdecimal() else classes.split(",")
    given = read_with_flags(config, flags, settings or [])

    from livefit.cli.config.plan import check_config  # an unreadable file need not wait for NumPy

    plan, unchecked = check_config(*given), _NEEDS_TORCH
    if not check or plan.data.has_users_code:  # only running that code can check it
        from livefit.cli.config.experiment import build_experiment  # slow: it imports torch

        experiment, unchecked = build_experiment(plan), ""
    if check:
        _report(
            plan.config, f"Not checked until a run starts: {unchecked}the cluster and its GPUs."
        )
    elif resume and not detach:
        with cluster_of(plan.config) as cluster:
            print(experiment.finish(cluster))
    else:
        start_and_follow(partial(experiment.start, resume=resume), plan.config, detach)


def sweep(
    config: Annotated[Path, typer.Argument(help="A YAML, TOML or JSON file with a sweep section.")],
    trials: Annotated[int | None, typer.Option(metavar="N", help="How many trials.")] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="The sweep's name.")] = None,
    settings: _Settings = None,
    detach: _Detach = False,
    check: _Check = False,
) -> None:
    """Search or grid over the settings of a config file.

    It exits with 0 if the sweep finished, 1 if it failed, 3 if it was stopped, 130 on Ctrl-C.
    """
    from livefit.cli.config.reading import read_with_flags
    from livefit.cli.config.sweep import check_sweep

    plan = check_sweep(
        *read_with_flags(config, {"sweep.trials": trials, "name": name}, settings or [])
    )
    if check:
        resolved = {**plan.first.config, "sweep": plan.options}
        _report(resolved, "Each trial builds its own model and data.")
    else:
        from livefit.cli.config.experiment import start_sweep  # slow: it imports torch

        start_and_follow(partial(start_sweep, plan), plan.first.config, detach)


def _report(config: object, remark: str) -> None:
    print(json.dumps(config, indent=1, ensure_ascii=sys.stdout.encoding != "utf-8"), flush=True)
    print(f"No mistakes found. {remark}", file=sys.stderr)
