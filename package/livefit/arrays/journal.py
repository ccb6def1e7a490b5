"""Replacing several files of a folder of labels as one change, even through a kill."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from livefit.files import read_json, sync_to_disk, write_json

LOCK, _JOURNAL = ".lock", ".journal.json"

Drafts = dict[Path, Path | None]
"""By the file that each is to replace. None deletes that file."""


@contextmanager
def locked(folder: Path, *, writing: bool) -> Iterator[int]:
    lock = os.open(folder / LOCK, (os.O_RDWR if writing else os.O_RDONLY) | os.O_CREAT, 0o666)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX if writing else fcntl.LOCK_SH)
        if writing:
            _finish(folder)
        yield lock
    finally:
        os.close(lock)


def commit(folder: Path, drafts: Drafts) -> None:
    """Once the journal is on the disk, the change counts, and whoever comes next completes it."""
    for draft in filter(None, drafts.values()):
        sync_to_disk(draft)
    if len(drafts) > 1:
        names = {str(file.relative_to(folder)): each and each.name for file, each in drafts.items()}
        write_json(folder / _JOURNAL, names, sync=True)
        drafts.clear()  # they are no longer the writer's to discard
        _finish(folder)
    else:
        _replace(drafts)


def finish_cut_write(folder: Path) -> None:
    if (folder / _JOURNAL).exists():
        with locked(folder, writing=True):
            pass


def _finish(folder: Path) -> None:
    names = read_json(folder / _JOURNAL)
    if isinstance(names, dict):
        files = {folder / name: draft for name, draft in names.items() if ".." not in name}
        own = {file: draft for file, draft in files.items() if file.is_relative_to(folder)}
        _replace({file: draft and file.with_name(draft) for file, draft in own.items()})
        (folder / _JOURNAL).unlink()
        sync_to_disk(folder)


def _replace(drafts: Drafts) -> None:
    for file, draft in drafts.items():
        with suppress(FileNotFoundError):  # that was done before a kill
            draft.replace(file) if draft else file.unlink()
    for folder in {file.parent for file in drafts}:
        sync_to_disk(folder)
