"""The kernel's side of logged media. A page asks for some tiles, and for a place on its slider."""

import json
import math
import time
from base64 import b64encode
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from operator import attrgetter
from pathlib import Path
from typing import TypedDict

import numpy as np
from PIL import Image

from livefit.runs.recorded.media import Item
from livefit.watching.watched_run import WatchedRun
from livefit.widgets.card import Part

_BYTES_PER_SECOND = 200_000
_IN_A_TILE, _CHARACTERS, _ROWS, _COLUMNS, _CELL = 16, 20_000, 100, 30, 500
_EARLIER = {"histogram": 15, "text": 5}
_PIXELS, _LOSSLESS_BYTES = 1024, 60_000
_step = attrgetter("step")


class _Tile(TypedDict):
    run: str
    name: str
    step: int | None
    items: list[dict[str, object]]
    earlier: list[dict[str, object]]
    """Some of earlier steps, to show beside a single histogram or text."""
    count: int


class Gallery:
    def __init__(self, part: Part) -> None:
        self._part = part
        self._shelves: dict[str, dict[str, list[Item]]] = {}
        self._wanted: list[tuple[str, str]] = []
        self._steps: list[int] = []
        self._chosen: int | None = None
        self._sent: dict[tuple[str, str], list[Item]] = {}
        self._slider: object = None
        self._due = 0.0
        part.handlers["media"] = self._choose

    def _choose(self, tiles: list[list[str]], place: int | None) -> None:
        """Without a `place`, it follows the latest step."""
        if (wanted := [(run, name) for run, name in tiles]) != self._wanted:
            self._wanted, self._sent = wanted, {}
        elif self._steps:
            self._chosen = None if place is None else self._steps[min(place, len(self._steps) - 1)]
        self._slider, self._due = None, 0

    def describe(self, runs: Mapping[str, WatchedRun]) -> dict[str, object]:
        """Take the runs by their keys, and return the gallery's share of the state."""
        self._shelves = {key: run.media for key, run in runs.items()}
        kinds = {key: {n: e[-1].kind for n, e in own.items()} for key, own in self._shelves.items()}
        return {"media": {key: names for key, names in kinds.items() if names}}

    def send(self, *, has_ended: bool) -> None:
        if self._part.room:
            self._send_all(self._part.room // 2)
        elif self._wanted and (has_ended or time.monotonic() >= self._due):
            self._send_wanted()

    def _send_wanted(self) -> None:
        shelves = {key: self._shelves.get(key[0], {}).get(key[1], []) for key in self._wanted}
        self._steps = steps = sorted({each.step for items in shelves.values() for each in items})
        step = max(steps, default=0) if self._chosen is None else self._chosen
        shown = {key: _latest(items, step) for key, items in shelves.items()}
        slider = {"step": step, "place": bisect_right(steps, step) - 1, "places": len(steps)}
        changed = (key for key in shown if shown[key] != self._sent.get(key))
        tiles = [_tile(*key, shelves[key], step) for key in changed]
        if tiles or slider != self._slider:
            self._part.send("media", slider | {"tiles": tiles})
            self._sent, self._slider = shown, slider
            self._due = time.monotonic() + len(str(tiles)) / _BYTES_PER_SECOND

    def _send_all(self, room: int) -> None:
        """For a report: each tile's last step, and as many others, evenly spread, as fit."""
        shelves = [(run, *each) for run, names in self._shelves.items() for each in names.items()]
        tiles: list[_Tile] = []
        for left, (run, name, items) in zip(range(len(shelves), 0, -1), shelves, strict=True):
            steps = sorted({each.step for each in items})
            size = len(str(_tile(run, name, items, steps[-1])))
            count = min(len(steps), max(room // left // size, size <= room))
            for place in np.linspace(len(steps) - 1, 0, max(0, count)).round().astype(int)[::-1]:
                tiles.append(_tile(run, name, items, steps[place]))
                room -= len(str(tiles[-1]))
        self._part.send("allMedia", {"tiles": tiles})


def _latest(items: Sequence[Item], step: int) -> list[Item]:
    """Return those of the last step that is no later than `step`."""
    end = bisect_right(items, step, key=_step)
    return list(items[bisect_left(items, items[end - 1].step, key=_step) : end]) if end else []


def _tile(run: str, name: str, shelf: list[Item], until: int) -> _Tile:
    items, earlier = _latest(shelf, until), []
    if len(items) == 1 and (most := _EARLIER.get(kind := items[0].kind)):
        end = bisect_left(shelf, items[0].step, key=_step)
        places = np.linspace(0, end, min(end, most), endpoint=False, dtype=int)
        earlier = [shelf[place] for place in places if shelf[place].kind == kind]
    step, shown = items[0].step if items else None, _contents(items[:_IN_A_TILE])
    return _Tile(
        run=run, name=name, step=step, items=shown, earlier=_contents(earlier), count=len(items)
    )


def _contents(items: list[Item]) -> list[dict[str, object]]:
    shown, has_ranks = [], any(each.rank for each in items)
    pixels = _PIXELS // math.ceil(math.sqrt(len(items) or 1))
    for each in items:
        with suppress(OSError, ValueError, KeyError):  # thinned out, or damaged by a power cut
            place = {"step": each.step, "rank": each.rank if has_ranks else None}
            shown.append(_content(each, pixels) | place)
    return shown


@lru_cache(256)
def _content(item: Item, pixels: int) -> dict[str, object]:
    stored = Path(item.path).read_bytes()
    if item.kind == "text":
        return {"kind": "text", "text": _cut(stored.decode(errors="replace"), _CHARACTERS)}
    if item.kind == "histogram":
        bars = json.loads(stored, parse_constant=str)
        return {"kind": "histogram", **bars, "counts": [round(e, 2) for e in bars["counts"]]}
    if item.kind == "table":
        table = json.loads(stored)
        rows = [table["columns"], *table["data"][:_ROWS]]
        texts = [[_cell(each) for each in row[:_COLUMNS]] for row in rows]
        return {"kind": "table", "rows": texts, "shape": (len(table["data"]), len(rows[0]))}
    with Image.open(BytesIO(stored)) as image:
        kind, caption = "png", image.info.get("Comment", "")
        if len(stored) > _LOSSLESS_BYTES * (pixels / _PIXELS) ** 2:
            image.thumbnail((pixels, pixels))
            image.save(smaller := BytesIO(), "webp", quality=85, method=1)
            kind, stored = min(
                (kind, stored), ("webp", smaller.getvalue()), key=lambda e: len(e[1])
            )
    source = f"data:image/{kind};base64,{b64encode(stored).decode()}"
    return {"kind": item.kind, "source": source, "caption": caption}


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else _cut(str(value), _CELL)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… ({len(text) - length:,} more)"
