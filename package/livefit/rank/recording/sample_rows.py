"""Gathering what is logged and predicted for single samples into a table, and a few previews."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from livefit.runs.recorded import metric_names
from livefit.runs.recorded.previews import Preview
from livefit.runs.sample_scores import Arrays, Scoring

_PREVIEWS, _PREVIEW_BYTES = 2000, 2**25
_FACTS = ("sample", "name", "loader", "label", "predicted", "miou")


@dataclass
class Row:
    """One sample, or all the windows of an image or a line that is segmented."""

    facts: dict[str, Any]
    scores: dict[str, float] = field(default_factory=dict)
    pixels: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How many there are of each true and predicted class."""
    preview: Preview = field(default_factory=dict)

    def add_score(self, name: str, value: float) -> None:
        self.scores[f"{name} (logged)" if name in _FACTS else name] = value


def thin_previews(rows: list[Row], slack: int = 1) -> None:
    """Keep the worst by each score, in each cell of a confusion matrix, within the limits."""
    rows = [each for each in rows if each.preview]
    sizes = np.array([sum(part.nbytes for part in each.preview.values()) for each in rows])
    if len(rows) <= slack * _PREVIEWS and sizes.sum() <= slack * _PREVIEW_BYTES:
        return
    table, places = _table(rows), []
    cells = [table[name] for name in ("label", "predicted") if name in table]
    for name, mode in _modes(table).items():
        groups = table[name].groupby([table[name].isna(), *cells], dropna=False)
        ways = [mode == "max"] if mode else [False, True]
        places += [groups.rank("first", each, na_option="top") for each in ways]
    order = np.argsort(np.min(places or [table.index], 0), kind="stable")
    for place in order[min(_PREVIEWS, (sizes[order].cumsum() <= _PREVIEW_BYTES).sum()) :]:
        rows[place].preview = {}


def summarise(rows: list[Row], digest: str, names: list[str] | None) -> tuple[Scoring, Arrays]:
    thin_previews(rows)
    table = _table(rows).sort_values("sample")
    if any(each.pixels for each in rows) and "name" in table:  # models may cut other windows
        labels = [(each.facts, sorted(_labelled(each).items())) for each in rows]
        digest = hashlib.blake2s(repr(labels).encode(), digest_size=6).hexdigest()
    seen = [number for each in rows for pair in each.pixels for number in pair]
    seen += table.filter(["label", "predicted"]).max().tolist()
    classes = names or [str(number) for number in range(int(np.nanmax([-1, *seen])) + 1)]
    arrays = {f"table/{n}": table[n].to_numpy(str if n == "name" else None) for n in table}
    arrays |= {f"{e.facts['sample']}/{n}": part for e in rows for n, part in e.preview.items()}
    return Scoring(data=digest, count=len(rows), modes=_modes(table), classes=classes), arrays


def _table(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame([each.facts | each.scores for each in rows])
    if classes := {number for each in rows for number in _labelled(each)}:
        table["miou"] = [_mean_iou(each.pixels, classes) for each in rows]
    return table.fillna({"name": ""})


def _modes(table: pd.DataFrame) -> dict[str, Any]:
    names = [name for name in table if name not in _FACTS[:-1]]
    ordered = [*metric_names.scores(names), *metric_names.losses(names), *names]
    return {name: metric_names.plain_mode(name) for name in ordered}


def _labelled(row: Row) -> Counter[int]:
    return sum((Counter({true: count}) for (true, _), count in row.pixels.items()), Counter())


def _mean_iou(pixels: Counter[tuple[int, int]], classes: set[int]) -> float:
    unions = {c: sum(count for pair, count in pixels.items() if c in pair) for c in classes}
    ious = [pixels[number, number] / union for number, union in unions.items() if union]
    return sum(ious) / len(ious) if ious else math.nan
