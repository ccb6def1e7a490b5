"""The argument that names a run."""

from pathlib import Path
from typing import Annotated

import typer

RunPath = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run's folder, or its name in runs/.")
]
