"""Clearing away an ended run, or some of its checkpoints."""

import shutil
from collections.abc import Iterable

from livefit.errors import RunError
from livefit.files import remove_folder
from livefit.run.choosing import Which, choose
from livefit.runs.directory import MANIFEST, SWEEP_MANIFEST, RunDirectory
from livefit.runs.facts import PRUNED
from livefit.runs.status import read_status


def prune(directory: RunDirectory, keep: Which | Iterable[Which]) -> None:
    _refuse_if_live(directory, "prune")
    wishes = [keep] if isinstance(keep, str) or not isinstance(keep, Iterable) else list(keep)
    if not (kept := [choose(directory, which).saved for which in wishes]):
        raise RunError("prune() keeps at least one checkpoint. delete() removes the whole run.")
    checkpoints, last = directory.checkpoints, directory.checkpoints.last()
    checkpoints.remove_all_but(kept)
    with checkpoints.changing_scores():
        pass  # which drops the entries of the files that are gone
    shutil.rmtree(directory.path / "converted", ignore_errors=True)
    if (newest := checkpoints.last()) != last:
        directory.facts.remark(
            PRUNED,
            f"prune() deleted the checkpoint of step {last:,}, so the last one is that of "
            f"step {newest:,}. A resume trains the later steps again.",
        )


def delete(directory: RunDirectory) -> None:
    path = directory.path
    _refuse_if_live(directory, "delete")
    if inner := [*path.glob(f"*/**/{MANIFEST}"), *path.glob(f"*/**/{SWEEP_MANIFEST}")]:
        raise RunError(f"{path} holds {inner[0].parent}. Move or delete that first.")
    remove_folder(path)


def _refuse_if_live(directory: RunDirectory, action: str) -> None:
    name = directory.manifest.name  # which raises if the folder is no run
    if not (state := read_status(directory).state).has_ended:
        raise RunError(f"Cannot {action} {name}: it is {state}. Stop it first.")
