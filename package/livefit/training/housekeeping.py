"""The part of `Run` that labels it, measures it and clears it away."""

import shutil
from collections.abc import Iterable

from livefit.errors import RunError
from livefit.runs.directory import MANIFEST, SWEEP_MANIFEST, RunDirectory
from livefit.runs.disk_use import disk_use, remove_folder
from livefit.runs.facts import PRUNED
from livefit.runs.status import read_status
from livefit.runs.tags import checked_tags
from livefit.training.choosing import Which, choose


class Housekeeping:
    _directory: RunDirectory

    @property
    def tags(self) -> tuple[str, ...]:
        """The words that `list_runs` finds this run by. Assign to it to change them."""
        return self._directory.tags.tags

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        self._directory.write_tags(checked_tags(tags, self.notes))

    @property
    def notes(self) -> str:
        """Your own text about this run. Assign to it to change it."""
        return self._directory.tags.notes

    @notes.setter
    def notes(self, notes: str) -> None:
        self._directory.write_tags(checked_tags(self.tags, notes))

    @property
    def size(self) -> int:
        """The bytes that `delete()` would free. Files shared with other runs do not count."""
        return disk_use(self._directory.path).own

    def prune(self, keep: Which | Iterable[Which] = "best") -> int:
        """Delete the checkpoints of an ended run, except for some. Its history stays whole.

        Those that you asked for with `checkpoint()` are always kept.

        Args:
            keep: "best", "last", a step or a name, or a list of them.

        Returns:
            The number of bytes that were freed.

        Example:
            >>> freed = run.prune(keep=["best", "last"])
        """
        directory, before = self._directory, self.size
        self._refuse_if_live("prune")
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
        return before - self.size

    def delete(self) -> None:
        """Delete the folder of an ended run, with all that is in it. Its forks stay whole.

        Example:
            >>> trainer.start(train, val).wait().delete()
        """
        path = self._directory.path
        self._refuse_if_live("delete")
        if inner := [*path.glob(f"*/**/{MANIFEST}"), *path.glob(f"*/**/{SWEEP_MANIFEST}")]:
            raise RunError(f"{path} holds {inner[0].parent}. Move or delete that first.")
        remove_folder(path)

    def _refuse_if_live(self, action: str) -> None:
        name = self._directory.manifest.name  # which raises if the folder is no run
        if not (state := read_status(self._directory).state).has_ended:
            raise RunError(f"Cannot {action} {name}: it is {state}. Stop it first.")
