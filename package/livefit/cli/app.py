"""The `livefit` command. Each subcommand imports what it needs only when it runs."""

import gc
import pkgutil
import sys
from importlib import import_module
from io import TextIOWrapper

import typer

from livefit.cli import commands
from livefit.errors import LivefitError

app = typer.Typer(
    help="Train PyTorch Lightning models on a Dask cluster, and watch and steer them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing Rich would double the time that --help takes
    pretty_exceptions_enable=False,
)
for name in (module.name for module in pkgutil.iter_modules(commands.__path__)):
    command = getattr(import_module(f"{commands.__name__}.{name}"), name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has ² and ×
    try:
        app()
    except (LivefitError, OSError) as error:
        sys.exit(f"livefit: {error}")
    finally:
        gc.freeze()  # or Python spends a second collecting torch before it exits
