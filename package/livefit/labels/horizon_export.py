"""`save_horizons`: from a cube of layers back to the surfaces between them."""

import re
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import MOST_CLASSES, UNLABELLED
from livefit.arrays.lazy import LazyArray
from livefit.arrays.opening import open_array
from livefit.arrays.source import points_of
from livefit.arrays.writing.destination import (
    check_overwrite,
    check_replaceable,
    explaining_failures,
)
from livefit.errors import DataError
from livefit.files import PathLike, absolute, appearing_whole
from livefit.labels.horizons import grid_numbers
from livefit.labels.layers import as_labels

_NO_PICK = -1
_LEAST_PROBABILITY = 1e-12


def save_horizons(
    classes: Any, path: PathLike, like: Any = None, *, overwrite: bool = False
) -> Path:
    """Write the boundaries between layers as a horizon file, in OpendTect's layout.

    At each trace, they are the most likely boundaries that keep the layers in their order.

    Args:
        classes: A cube of class numbers that rise with depth, or its probabilities from `predict`.
        path: The text file to write.
        like: The survey, for its line numbers, times and x and y, if `classes` lacks those.
        overwrite: Whether to replace an existing file.

    Returns:
        The file's path.

    Example:
        >>> facies = lf.synthetic_labelled_survey((4, 8, 32), layers=3).facies
        >>> lf.save_horizons(facies, "horizons.dat").name
        'horizons.dat'
    """
    cube, file = open_array(classes), absolute(path)
    survey = cube if like is None else open_array(like)
    space = (cube.shape[0], *cube.shape[-2:])
    if cube.ndim not in (3, 4) or (like is not None and survey.shape != space):
        raise DataError(
            "Horizons need a cube of classes or probabilities, and like= a survey of its size, "
            f"but these have the shapes {cube.shape} and {survey.shape}."
        )
    check_replaceable(file, filter(None, (cube.path, survey.path)))
    check_overwrite(file, overwrite)
    tops = _tops_in(cube)
    whole = appearing_whole(file, exclusive=not overwrite)
    with explaining_failures(file), whole as draft, draft.open("w", encoding="utf-8") as text:
        _write(text, tops, cube.classes or [], survey)
    return file


def best_tops(scores: NDArray[Any]) -> NDArray[np.intp]:
    """From (layer, trace, time), find the first sample of each layer but the top one.

    The layers follow each other in order, may be empty, and have the highest sum of scores.
    """
    sums = np.pad(scores, [(0, 0), (0, 0), (1, 0)]).cumsum(-1, dtype=np.float64)
    best, gains = sums[0], []
    for layer in sums[1:]:
        gains.append(best - layer)
        best = layer + np.maximum.accumulate(gains[-1], -1)
    places, tops = np.arange(sums.shape[-1]), [np.full(scores.shape[1], scores.shape[2])]
    for gain in reversed(gains):
        tops.append(np.where(places <= tops[-1][:, None], gain, -np.inf).argmax(-1))
    return np.array(tops[:0:-1])


def _tops_in(cube: LazyArray) -> NDArray[np.intp]:
    """Return them as (horizon, inline, crossline). Beside an unlabelled sample there is no pick."""
    count = cube.shape[1] if cube.ndim == 4 else 1 + _highest_class(cube)
    if count < 2:
        raise DataError("There is no boundary to write, since the cube has one layer or none.")
    tops = np.empty((count - 1, cube.shape[0], cube.shape[-2]), np.intp)
    for number in range(len(cube)):
        if cube.ndim == 4:
            section = cube[number]
            is_known = section.sum(0) > 0
            scores = np.log(np.fmax(section, _LEAST_PROBABILITY))
        else:
            scores = as_labels(cube[number], count) == np.arange(count)[:, None, None]
            is_known = scores.any(0)
        found, traces = best_tops(scores), np.arange(len(is_known))
        around = np.pad(is_known, [(0, 0), (1, 1)], constant_values=True)
        is_picked = around[traces, found] & around[traces, found + 1]
        tops[:, number] = np.where(is_picked, found, _NO_PICK)
    return tops


def _highest_class(cube: LazyArray) -> int:
    sections = (as_labels(cube[number], MOST_CLASSES) for number in range(len(cube)))
    return max(int(each[each != UNLABELLED].max(initial=0)) for each in sections)


def _write(text: IO[str], tops: NDArray[np.intp], names: list[str], survey: LazyArray) -> None:
    inlines, crosslines, times = grid_numbers(survey)
    half_step = np.diff(times)[-1:].sum() / 2
    boundaries = np.r_[times[0], times + half_step]
    titles = ["X", "Y"] * (survey.map_plane is not None) + ["Inline", "Crossline", "Z"]
    text.write("# " + "\t".join(f'"{each}"' for each in titles) + "\n")
    for layer, surface in enumerate(tops, 1):
        if np.isin(surface, (_NO_PICK, len(times))).all():
            continue  # the layer occurs nowhere
        name = re.sub(r'["\s]+', " ", names[layer]) if layer < len(names) else f"layer {layer}"
        for inline, row in zip(inlines, surface, strict=True):
            picked = row != _NO_PICK
            lines = np.column_stack([np.full(picked.sum(), inline), crosslines[picked]])
            points = [] if survey.map_plane is None else [points_of(survey.map_plane, lines)]
            for pick in np.column_stack([*points, lines, boundaries[row[picked]]]).tolist():
                text.write(f'"top of {name}"\t' + "\t".join(f"{each:.10g}" for each in pick) + "\n")
