"""How much of the disk a folder takes, and giving it back."""

import os
import secrets
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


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
