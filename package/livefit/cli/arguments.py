"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

RunPath = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run's folder, or its name in runs/.")
]
RunOrSweepPath = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run's or a sweep's folder, or its name in runs/.")
]
Force = Annotated[
    bool, typer.Option("--force", help="End ranks that do not answer, without a checkpoint.")
]
