"""The `livefit` command. Each subcommand imports what it needs only when it runs."""

import gc
import pkgutil
import sys
from importlib import import_module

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
    try:
        app()
    except (LivefitError, OSError) as error:
        sys.exit(f"livefit: {error}")
    finally:
        gc.freeze()  # or Python spends a second collecting torch before it exits
