"""Finding runs again, from any process, as a list that displays as a table."""

import time
import warnings
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from livefit.errors import FormatError, LivefitError, MissingFileError
from livefit.files import PathLike, absolute, disk_use
from livefit.plots.numbers import score
from livefit.run.foreign import ForeignRun
from livefit.run.run import Run
from livefit.runs.best import Best
from livefit.runs.directory import MANIFEST, SWEEP_MANIFEST, RunDirectory
from livefit.runs.facts import Tags, checked_tags
from livefit.runs.foreign.directory import ForeignDirectory, foreign_folders
from livefit.runs.state import State
from livefit.runs.status import check_files, unreadable
from livefit.runs.sweep_directory import SweepDirectory
from livefit.watching.scoreboard import distinct_labels
from livefit.watching.wording import disk_text, duration, one_line, test_facts
from livefit.widgets import tables

HEADINGS = (
    *("run", "state", "epoch", "step", "best", "test", "trained for", "started"),
    *("size", "tags", "remark"),
)
_MOST_SHOWN = 200


def open_run(path: PathLike) -> Run:
    """Open a run, live or ended, by its folder or its name in runs/. Nothing is unpickled.

    A folder that `CSVLogger` or TensorBoard wrote opens as a read-only run.

    Example:
        >>> lf.open_run(run.path).state
        'finished'
    """
    folder, named = absolute(path), absolute("runs") / path
    return _open(named if named.exists() and not folder.exists() else folder)


def list_runs(root: PathLike = "runs", *, tags: Iterable[str] = (), notes: str = "") -> "RunList":
    """List the runs in a folder, oldest first, with other tools' logs in it or below it.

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


def find_runs(root: PathLike, known: Mapping[Path, Run] = {}) -> "RunList":
    """`list_runs` without the warnings. Runs that are `known` are not checked for damage again."""
    created, reasons = {}, {}
    own = sorted(file.parent for file in absolute(root).glob(f"[!.]*/{MANIFEST}"))
    for folder in (*own, *foreign_folders(absolute(root))):
        try:
            run = known.get(folder) or _open(folder)
            created[run] = run._directory.manifest.created
        except FormatError as error:
            reasons[folder] = str(error)
        except FileNotFoundError:  # deleted meanwhile
            continue
    sweeps = sorted(file.parent for file in absolute(root).glob(f"[!.]*/{SWEEP_MANIFEST}"))
    return RunList(sorted(created, key=created.__getitem__), reasons, sweeps)


def _open(folder: Path) -> Run:
    if folder.is_file():
        raise MissingFileError(f"{folder} is a file. Name the run's folder, {folder.parent}.")
    logs = list(islice(foreign_folders(folder), 2))
    if folder in logs or (len(logs) == 1 and not any(folder.glob(f"*/{MANIFEST}"))):
        return ForeignRun(ForeignDirectory(logs[0]))
    if logs:
        raise MissingFileError(
            f"{folder} holds several runs, such as {logs[0].relative_to(folder)}. Open one of "
            "them, or all with list_runs() or compare()."
        )
    try:
        directory = RunDirectory.open(folder)
    except PermissionError as error:
        raise unreadable(folder / MANIFEST, error) from error
    check_files(directory)
    return Run(directory)


class RunList(list[Run]):
    def __init__(
        self,
        runs: Iterable[Run] = (),
        unreadable: Mapping[Path, str] = {},
        sweeps: Iterable[Path] = (),
    ) -> None:
        super().__init__(runs)
        self.unreadable = dict(unreadable)
        """The folders that could not be opened, each with the reason."""
        self.sweeps = list(sweeps)
        """The folders of the sweeps that lie among the runs."""

    def tagged(self, wanted: Tags) -> "RunList":
        if not (wanted.tags or wanted.notes):
            return self
        return RunList((run for run in self if run._directory.tags.match(wanted)), self.unreadable)

    def __getitem__(self, index: Any) -> Any:
        picked = super().__getitem__(index)
        return RunList(picked) if isinstance(index, slice) else picked

    def _repr_html_(self) -> str | None:
        first = max(0, len(self) - _MOST_SHOWN)
        shown = RunList(self[first:], self.unreadable, self.sweeps).rows()
        rows = [
            [str(number) if number < len(self) else "", name, tables.state_cell(state), *rest]
            for number, (name, state, *rest) in enumerate(shown, first)
        ]
        earlier = f"<p>{first:,} earlier runs are not shown. Slice the list to see them.</p>"
        return earlier * bool(first) + tables.table(["", *HEADINGS], rows) if rows else None

    def rows(self) -> list[list[str]]:
        rows, labels = [], distinct_labels([run.path for run in self])
        for run in self:
            try:
                rows.append([labels[run.path], *describe(run)[1:]])
            except (LivefitError, OSError) as error:  # damaged or deleted since it was listed
                rows.append(_unreadable(run.path, str(error)))
        rows += [_unreadable(*each) for each in self.unreadable.items()]
        return rows + list(map(_sweep, self.sweeps))


def _sweep(folder: Path) -> list[str]:
    blank, size = [""] * (len(HEADINGS) - 5), disk_text(disk_use(folder))
    try:
        state = str(SweepDirectory(folder).status().state)
    except LivefitError as error:
        return _unreadable(folder, str(error))
    return [folder.name, state, *blank, size, "", "a sweep, whose folder holds its trials"]


def _unreadable(folder: Path, reason: str) -> list[str]:
    return [folder.name, "unreadable", *[""] * (len(HEADINGS) - 3), reason]


def describe(run: Run) -> list[str]:
    """One text for each of `HEADINGS`."""
    status, manifest = run.status, run._directory.manifest
    parent, is_known = manifest.parent, status.state != State.READ_ONLY
    origin = f"forked from {Path(parent.path).name} at {parent.step:,}" if parent else ""
    origin = origin if is_known else f"written by {manifest.front}"
    return [
        run.path.name,
        status.state,
        f"{status.epoch + 1}" * (is_known or status.epoch > 0)
        + (f" of {status.epochs}" if status.epochs else ""),
        f"{status.step:,}",
        _best(run._directory.checkpoints.best()),
        ", ".join(
            f"{each.label} {each.value}" for each in test_facts(run._directory.tests.current())
        ),
        duration(status.seconds) * is_known,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(manifest.created)),
        disk_text(disk_use(run.path)),
        ", ".join(run.tags),
        " · ".join(filter(None, [one_line(status.cause) or origin, one_line(run.notes)])),
    ]


def _best(best: Best | None) -> str:
    if best is None:
        return ""
    return f"{best.name} {score(best.value)}" + " (assumed)" * best.assumed
