"""The `livefit` command. Each subcommand imports what it needs only when it runs."""

import gc
import sys
import warnings
from inspect import isfunction
from io import TextIOWrapper

import typer

from livefit.cli.commands import cluster, demo, doctor, files, housekeeping, steering, train, ui
from livefit.errors import LivefitError

app = typer.Typer(
    help="Train PyTorch Lightning models on a Dask cluster, and watch and steer them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing Rich would double the time that --help takes
    pretty_exceptions_enable=False,
)
for module in (train, steering, housekeeping, files, ui, demo, doctor):
    for name, item in vars(module).items():
        if isfunction(item) and item.__module__ == module.__name__ and not name.startswith("_"):
            app.command()(item)
app.add_typer(cluster.cluster, name="cluster")


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has ² and ×
    warnings.formatwarning = lambda message, *place, **named: f"livefit: warning: {message}\n"
    try:
        app()
    except (LivefitError, OSError) as error:
        sys.exit(f"livefit: {error}")
    finally:
        gc.freeze()  # or Python spends a second collecting torch before it exits
