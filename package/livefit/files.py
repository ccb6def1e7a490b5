"""Files that appear whole or not at all, and folders that are measured and removed."""

import json
import os
import secrets
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """The path as other processes, with other working directories, must name it."""
    return Path(path).expanduser().resolve()


@contextmanager
def appearing_whole(path: Path, *, sync: bool = True, exclusive: bool = False) -> Iterator[Path]:
    """Yield a draft to write, which becomes `path` if the block succeeds.

    With `exclusive`, only the first of several writers succeeds; the rest get FileExistsError.
    """
    draft = path.with_name(f".{secrets.token_hex(6)}.draft")
    try:
        yield draft
        if sync:
            sync_to_disk(draft)
        if exclusive:
            _publish_once(draft, path)
        else:
            draft.replace(path)
        if sync:
            sync_to_disk(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def folder_appearing_whole(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which takes the place of `path` if the block succeeds."""
    name = secrets.token_hex(6)
    draft, old = (path.with_name(f".{name}.{kind}") for kind in ("draft", "old"))
    try:
        draft.mkdir()
        yield draft
        if path.exists():
            path.rename(old)
        draft.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)


def write_json(path: Path, content: Any, *, sync: bool = False, exclusive: bool = False) -> None:
    with appearing_whole(path, sync=sync, exclusive=exclusive) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    """The file's content, or None if it is missing or a power cut has left it unreadable."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def link_or_copy(source: Path, destination: Path) -> None:
    """For files that are only ever replaced, never changed, so that two runs can share them."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def _publish_once(draft: Path, path: Path) -> None:
    try:
        path.hardlink_to(draft)
    except FileExistsError:
        raise
    except OSError:  # a file system without hard links
        path.touch(exist_ok=False)
        draft.replace(path)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class DiskUse(NamedTuple):
    own: int
    """The bytes that deleting the folder would free."""
    shared: int
    """The bytes of files that other folders link to as well, as forks and trials do."""


def disk_use(folder: Path) -> DiskUse:
    files: Counter[tuple[int, int, int]] = Counter()
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a live run replaces its files
                stat = os.lstat(f"{parent}/{name}")
                files[stat.st_ino, stat.st_nlink, stat.st_size] += 1
    shared = sum(size for (_, links, size), here in files.items() if here < links)
    return DiskUse(sum(size for *_, size in files) - shared, shared)


def remove_folder(folder: Path) -> None:
    """Rename it first, so that no reader meets half a run."""
    shutil.rmtree(folder.rename(folder.with_name(f".{secrets.token_hex(6)}.deleted")))
