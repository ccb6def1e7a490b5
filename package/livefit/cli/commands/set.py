"""`livefit set`."""

from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import RunPath
from livefit.errors import OptionError


def set(
    path: RunPath,
    values: Annotated[list[str] | None, typer.Argument(metavar="PATH=VALUE...")] = None,
) -> None:
    """Change settings of a run, as in dropout.p=0.2. With none, list them all."""
    from livefit.watching.actions import typed_setting

    run = lf.open_run(path)
    if bare := [each for each in values or () if "=" not in each]:
        raise OptionError(f"Write a setting as PATH=VALUE, as in dropout.p=0.2, not {bare[0]}.")
    if values:
        pairs = (each.split("=", 1) for each in values)
        run.set({name: typed_setting(text, run.settable.get(name)) for name, text in pairs})
        print(run)
    for name, value in () if values else run.settable.items():
        print(f"{name}={value!r}")
