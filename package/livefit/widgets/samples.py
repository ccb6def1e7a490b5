"""The worst samples: the kernel's side of their pane, and their display as plain HTML."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from livefit.plots.classes import legend
from livefit.plots.numbers import short
from livefit.runs.sample_scores import FOLDER, Scored, scorings
from livefit.watching.watched_run import WatchedRun
from livefit.widgets import kernel
from livefit.widgets.card import Part
from livefit.widgets.pictures import as_images

_SHOWN, _BINS = 12, 40
_notes: dict[Path, str | None] = {}
"""By run, None while a click's scoring is under way, and then its error. It outlasts a reload."""


class SamplesPane:
    """The browser gets whole tables, and asks for the pictures of the samples that it shows."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._known: dict[str, Scored] = {}
        part.handlers |= {"tables": self._send_tables, "tiles": self._send_tiles}

    def describe(self, run: WatchedRun) -> dict[str, object]:
        path, root = run.run.path, run.directory.root
        self._part.handlers["score"] = lambda which: _start(run.run, which)
        note, own = _notes.get(path, ""), scorings(path)  # in this order, so that none is missed
        folders = {each.parent for up in {root, path.parent} for each in up.glob(f"*/{FOLDER}")}
        others = [each for folder in sorted(folders - {path}) for each in scorings(folder)]
        digests = {each.about.data for each in own}
        alike = [each for each in own + others if each.about.data in digests]
        self._known = {f"{each.file} {each.about.time}": each for each in alike}
        listed = [
            {"id": key, "run": "" if each in own else each.file.parents[1].name}
            | each.about.model_dump(exclude={"classes"})
            for key, each in self._known.items()
        ]
        return {"scorings": listed, "isScoring": note is None, "error": note}

    def _send_tables(self, ids: list[str]) -> None:
        if all(each in self._known for each in ids):
            tables = [dict(self._known[each].table()) for each in ids]
            names = tables[0].get("name", np.array([])).tolist()
            columns = [[name for name in each if name != "name"] for each in tables]
            classes = legend(self._known[ids[0]].about.classes)
            content = {"ids": ids, "columns": columns, "names": names, "classes": classes}
            values = [
                each[n].astype("<f8").tobytes() for each in tables for n in each if n != "name"
            ]
            self._part.send("tables", content, values)

    def _send_tiles(self, ids: list[str], samples: list[int]) -> None:
        if all(each in self._known for each in ids):
            images = _images([self._known[each] for each in ids], samples)
            self._part.send("tiles", {"ids": ids, "samples": samples, "images": images})


def _start(run: Any, which: str | int) -> None:
    """It has a thread of its own, or a click on Pause would wait for it."""

    def score() -> str:
        run.score_samples(which=which)
        return ""

    def work() -> None:
        _notes[run.path] = str(kernel.attempt(score).error or "").partition("\n")[0]

    if _notes.get(run.path, "") is not None:
        _notes[run.path] = None
        kernel.in_background("livefit-score", work)


def _images(both: Sequence[Scored], samples: list[int]) -> list[list[list[str]]]:
    """Return each sample's titles and pictures. A second scoring adds its prediction."""
    now, *before = (each.previews(samples) for each in both)
    tiles = []
    for number in samples:
        images = as_images(now[number]) if number in now else {}
        if before and number in before[0]:
            old = as_images(before[0][number])
            kept = {"before": old.pop("prediction")} if "prediction" in old else {}
            images = (images or {n: e for n, e in old.items() if n != "error"}) | kept
        tiles.append([[title, source] for title, source in images.items()])
    return tiles


def as_html(table: Any, scored: Scored, *before: Scored) -> str:
    """It needs no kernel, so a saved notebook keeps it."""
    about = scored.about
    if not (metric := next((name for name in about.modes if name in table), None)):
        return table.to_html(max_rows=_SHOWN)
    mode, values = about.modes[metric], table[metric].dropna()
    ordered = values.sort_values(ascending=mode == "max", kind="stable")
    groups = {"The worst" if mode else "The highest": ordered}
    heading = f"{metric} of {len(table):,} samples at {about.weights}"
    if before:
        heading += f", less that of {before[0].file.parents[1].name} at {before[0].about.weights}"
        signs = ordered * (-1 if mode == "max" else 1)
        worse, better = ("got worse", "got better") if mode else ("rose", "fell")
        groups = {worse: ordered[signs > 0], better: ordered[signs < 0][::-1]}
        groups = {f"{len(each):,} {name}": each for name, each in groups.items()}
    missing = f". {len(table) - len(values):,} have no value." * (len(values) < len(table))
    parts = [f"<b>{escape(heading + missing)}</b>", _histogram(values[np.isfinite(values)])]
    for title, group in groups.items():
        samples, tiles = group.index[:_SHOWN].tolist(), []
        for number, images in zip(samples, _images((scored, *before), samples), strict=True):
            row = table.loc[number]
            lines = [f"{row.get('name') or f'#{number}'}: {short(row[metric], 3)}"]
            for part in row.filter(["label", "predicted"]).dropna().index:
                lines.append(f"{part} {about.classes[int(row[part])]}")
            lines += [", ".join(title for title, _ in images)] * (len(images) > 1)
            style = "width:96px;height:96px;margin:0 2px 0 0;image-rendering:pixelated"
            drawn = "".join(f'<img src="{e}" alt="{n}" style="{style}">' for n, e in images)
            tiles.append(f"<div><div>{drawn}</div>{'<br>'.join(map(escape, lines))}</div>")
        layout = "display:flex;flex-wrap:wrap;gap:10px;font-size:12px;margin-bottom:8px"
        parts.append(f"<b>{title}</b><div style='{layout}'>{''.join(tiles)}</div>")
    return (
        f"<div class='tex2jax_ignore mathjax_ignore' style='text-align:left'>{''.join(parts)}</div>"
    )


def _histogram(values: Any) -> str:
    """Its heights are logarithms, since the few samples in the tail are those that matter."""
    counts, edges = np.histogram(values, _BINS)
    heights = 48 * np.log1p(counts) / np.log1p(counts.max() or 1)
    bars = "".join(
        f"<div title='{count:,} from {short(edge, 3)}' "
        f"style='width:8px;height:{height:.0f}px;background:#3b82f6'></div>"
        for count, edge, height in zip(counts, edges, heights, strict=False)
    )
    low, high = short(edges[0], 3), short(edges[-1], 3)
    layout = "display:flex;align-items:end;gap:1px;margin:6px 0;font-size:12px"
    return f"<div style='{layout}'>{low}&nbsp;{bars}&nbsp;{high}</div>"
