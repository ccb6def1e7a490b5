"""Finding runs again, from any process."""

import warnings

from livefit.errors import FormatError
from livefit.files import PathLike, absolute
from livefit.runs.directory import MANIFEST, RunDirectory
from livefit.training.listing import RunList
from livefit.training.run import Run


def open_run(path: PathLike) -> Run:
    """The run in the folder `path`, or so named in runs/, live or ended. Nothing is unpickled."""
    folder, named = absolute(path), absolute("runs") / path
    return Run(RunDirectory.open(named if named.exists() and not folder.exists() else folder))


def list_runs(root: PathLike = "runs") -> list[Run]:
    """The runs under `root`, oldest first, as a list that displays as a table.

    One that cannot be read is skipped with a warning.
    """
    directories = []
    for manifest in absolute(root).glob(f"[!.]*/{MANIFEST}"):
        try:
            directories.append(RunDirectory.open(manifest.parent))
        except FormatError as error:
            warnings.warn(str(error), stacklevel=2)
    return RunList(map(Run, sorted(directories, key=lambda each: each.manifest["created"])))
