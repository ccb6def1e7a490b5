"""`livefit sweep`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from livefit.cli.following import start_and_follow


def sweep(
    config: Annotated[Path, typer.Argument(help="A YAML, TOML or JSON file with a sweep section.")],
    trials: Annotated[int | None, typer.Option(metavar="N", help="How many trials.")] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="The sweep's name.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other setting: sweep.parallel=2"),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Leave the sweep running.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Check the config, and start nothing.")
    ] = False,
) -> None:
    """Search or grid over the settings of a config file.

    It exits with 0 if the sweep finished, 1 if it failed, 3 if it was stopped, 130 on Ctrl-C.
    """
    from livefit.cli.config.overrides import override, parse_setting
    from livefit.cli.config.reading import find_config, read_config

    given = read_config(file := find_config(config))
    flags = [(place, e) for place, e in (("sweep.trials", trials), ("name", name)) if e is not None]
    for place, value in [*flags, *map(parse_setting, settings or [])]:
        override(given, place, value)

    from livefit.cli.config.sweep import check_sweep

    source = f"{file}{' or the flags' if flags or settings else ''}"
    plan = check_sweep(given, file.absolute().parent, source)
    if check:
        print(json.dumps({**plan.first.config, "sweep": plan.options}, indent=1), flush=True)
        print("No mistakes found. Each trial builds its own model and data.", file=sys.stderr)
        return

    from livefit.cli.config.sweep_trials import start_sweep  # slow: it imports torch

    start_and_follow(partial(start_sweep, plan), plan.first.config, detach)
