"""Finding runs again, from any process."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from livefit.errors import FormatError, MissingFileError
from livefit.files import PathLike, absolute
from livefit.runs.damage import check_files, unreadable
from livefit.runs.directory import MANIFEST, SWEEP_MANIFEST, RunDirectory
from livefit.runs.tags import checked_tags
from livefit.training.listing import RunList
from livefit.training.run import Run


def open_run(path: PathLike) -> Run:
    """Open a run, live or ended, from any process. Nothing is unpickled.

    If one of its files is damaged, the error names the file and the remedy.

    Args:
        path: The run's folder, or the name of a folder in runs/.

    Returns:
        The `Run`.

    Example:
        >>> lf.open_run(run.path).state
        'finished'
    """
    folder, named = absolute(path), absolute("runs") / path
    return _open(named if named.exists() and not folder.exists() else folder)


def list_runs(root: PathLike = "runs", *, tags: Iterable[str] = (), notes: str = "") -> RunList:
    """List the runs in a folder, oldest first.

    A run that cannot be read gives a warning. It is no item of the list, but the table shows it,
    and the list's `unreadable` maps its folder to the reason.

    Args:
        root: The folder that holds the runs, or a sweep's folder.
        tags: List only the runs that have all of these tags.
        notes: List only the runs whose notes hold this text, in upper or lower case.

    Returns:
        A list of `Run`s, which a notebook displays as a table.

    Example:
        >>> finished = [run for run in lf.list_runs() if run.state == "finished"]
    """
    runs = find_runs(root).tagged(checked_tags(tags, notes))
    for reason in runs.unreadable.values():
        warnings.warn(reason, stacklevel=2)
    return runs


def find_runs(root: PathLike, known: Mapping[Path, Run] = {}) -> RunList:
    """`list_runs` without the warnings. Runs that are `known` are not checked for damage again."""
    created, reasons = {}, {}
    for manifest in sorted(absolute(root).glob(f"[!.]*/{MANIFEST}")):
        try:
            run = known.get(manifest.parent) or _open(manifest.parent)
            created[run] = run._directory.manifest.created
        except FormatError as error:
            reasons[manifest.parent] = str(error)
        except MissingFileError:  # deleted meanwhile
            continue
    sweeps = sorted(file.parent for file in absolute(root).glob(f"[!.]*/{SWEEP_MANIFEST}"))
    return RunList(sorted(created, key=created.__getitem__), reasons, sweeps)


def _open(folder: Path) -> Run:
    try:
        directory = RunDirectory.open(folder)
    except PermissionError as error:
        raise unreadable(folder / MANIFEST, error) from error
    check_files(directory)
    return Run(directory)
