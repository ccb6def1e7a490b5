"""Logged images, figures, texts, histograms and tables: a folder for each name, a file for each."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, cast

from livefit.files import appearing_whole, link_or_copy

LIMIT_BYTES = 2**28
_BLOCK = 4096  # what the smallest file takes on a disk
_NAME = "name.txt"
_FILE = re.compile(r"(\d+)-(\d+)-(\d+)\.(image|figure|text|histogram|table)\.\w+")
_SETTLED_NS = 2 * 10**9  # some file systems round times

Kind = Literal["image", "figure", "text", "histogram", "table"]
_SUFFIXES = {"image": "png", "figure": "png", "text": "txt", "histogram": "json", "table": "json"}


class Item(NamedTuple):
    step: int
    time: int
    """When it was logged, in nanoseconds."""
    rank: int
    kind: Kind
    path: str


class Shelf(NamedTuple):
    name: str
    items: list[Item]
    """In the order of their steps, and then as they were logged."""


class Media:
    """Any number of processes may write, since no file is shared."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read: dict[str, tuple[int | None, Shelf]] = {}
        self._unweighed = LIMIT_BYTES

    def write(self, name: str, step: int, rank: int, kind: Kind, content: bytes) -> None:
        folder = self._folder(name)
        if not (folder / _NAME).exists():
            self.path.mkdir(exist_ok=True)
            folder.mkdir(exist_ok=True)
            _put(folder / _NAME, name.encode())
        _put(folder / f"{step:09d}-{time.time_ns()}-{rank}.{kind}.{_SUFFIXES[kind]}", content)
        self._unweighed += max(len(content), _BLOCK)
        if self._unweighed > LIMIT_BYTES // 16:
            self._unweighed = 0
            self._thin()

    def by_name(self) -> dict[str, list[Item]]:
        """A name's list is the same object for as long as its folder does not change."""
        known, read = self._read, {}
        with suppress(FileNotFoundError), os.scandir(self.path) as folders:
            for folder in folders:
                with suppress(FileNotFoundError, NotADirectoryError):  # it has no name yet
                    changed = folder.stat().st_mtime_ns
                    read_at, shelf = known.get(folder.name, (None, None))
                    if not shelf or read_at != changed:
                        shelf = _read_shelf(folder.path, shelf)
                    is_settled = time.time_ns() > changed + _SETTLED_NS
                    read[folder.name] = changed if is_settled else None, shelf
        self._read = read  # at once, since a view's thread reads too
        return dict(sorted(shelf for _, shelf in read.values() if shelf.items))

    def items(self) -> list[tuple[str, int, Kind, Path]]:
        shelves = self.by_name().items()
        return [(name, e.step, e.kind, Path(e.path)) for name, items in shelves for e in items]

    def forget_after(self, step: int) -> None:
        for name in self.by_name():
            self.forget(name, lambda item: item.step > step)

    def forget(self, name: str, is_meant: Callable[[Item], bool]) -> None:
        with suppress(FileNotFoundError):
            _delete(list(filter(is_meant, _read_shelf(str(self._folder(name))).items)))

    def share_with(self, other: "Media", last_step: int) -> None:
        for name, items in self.by_name().items():
            (folder := other._folder(name)).mkdir(parents=True, exist_ok=True)
            _put(folder / _NAME, name.encode())
            for file in (Path(each.path) for each in items if each.step <= last_step):
                with suppress(FileNotFoundError):  # thinned out meanwhile
                    link_or_copy(file, folder / file.name)

    def take_from(self, other: "Media", step: int, suffix: str) -> None:
        """Copy all of its items to one step, in place of what those names have there."""
        for name, items in other.by_name().items():
            self.forget(name + suffix, lambda item: item.step == step)
            for each in items:
                self.write(name + suffix, step, each.rank, each.kind, Path(each.path).read_bytes())

    def _folder(self, name: str) -> Path:
        readable = re.sub(r"\W+", "-", name, flags=re.ASCII).strip("-")[:40]
        return self.path / f"{readable}_{hashlib.sha256(name.encode()).hexdigest()[:12]}"

    def _thin(self) -> None:
        """While there is too much, the name that takes the most gives up every other step."""
        shelves = self.by_name()
        sizes = {item: _size(item) for items in shelves.values() for item in items}
        weights = {name: sum(map(sizes.__getitem__, items)) for name, items in shelves.items()}
        while sum(weights.values()) > LIMIT_BYTES:
            name = max(weights, key=weights.__getitem__)
            items = shelves[name]
            steps = sorted({each.step for each in items})
            lost = set(steps[-2::-2])
            kept = (
                [e for e in items if e.step not in lost] if lost else items[1 + len(items) // 2 :]
            )
            _delete(list({*items} - {*kept}))
            shelves[name], weights[name] = kept, sum(map(sizes.__getitem__, kept))


def _read_shelf(folder: str, known: Shelf | None = None) -> Shelf:
    name = Path(folder, _NAME).read_bytes().decode()
    earlier = {each.path: each for each in known.items} if known else {}
    paths = (f"{folder}/{file}" for file in os.listdir(folder))  # noqa: PTH208  Paths cost more
    items = sorted(filter(None, (earlier.get(path) or _item(path) for path in paths)))
    return known if known and known.items == items else Shelf(name, items)


def _item(path: str) -> Item | None:
    if not (found := _FILE.fullmatch(path.rpartition("/")[2])):
        return None
    return Item(int(found[1]), int(found[2]), int(found[3]), cast(Kind, found[4]), path)


def _size(item: Item) -> int:
    with suppress(FileNotFoundError):
        return max(Path(item.path).stat().st_size, _BLOCK)
    return 0


def _put(path: Path, content: bytes) -> None:
    with appearing_whole(path, sync=False) as draft:
        draft.write_bytes(content)


def _delete(items: list[Item]) -> None:
    for item in items:
        Path(item.path).unlink(missing_ok=True)
