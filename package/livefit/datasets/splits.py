"""Holding data out for validation."""

import warnings
from collections.abc import Sequence, Sized
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset

from livefit.arrays.lazy import LazyArray
from livefit.arrays.numbers import is_whole, plain, require, whole
from livefit.datasets.base import IndexedDataset, Subset
from livefit.datasets.cuts import Parts, TooFew, axis_to_cut, check_gap, cut_fold, cut_items
from livefit.datasets.label_places import anchors_in
from livefit.datasets.paired import PairedDataset
from livefit.errors import DataError, OptionError
from livefit.tasks.surveys import survey_numbers

Cut = partial[Parts]
"""A function of an item count and the items' name, giving training and validation indices."""
_VAL = 0.1
_NEARLY_EQUAL = 0.2  # the squared difference as a share of the variance: a correlation of 0.9
_WIDEST_GAP, _COMPARED = 64, 256  # lines, and samples to each side of a line's middle


def split(
    dataset: Any,
    val: float = _VAL,
    gap: int | None = None,
    *,
    shuffle: bool = False,
    seed: int = 0,
    folds: int | None = None,
    fold: int | None = None,
) -> tuple[Any, Any]:
    """Split a dataset into a training block and a validation block that follows it.

    Neighbouring traces are nearly equal, so a random split would validate on training data. A
    `PairedDataset` is cut between sections, or between traces if it has only one section. Datasets
    that were joined, as in `a + b`, are each split separately.

    Args:
        dataset: Any dataset with a length and indexing.
        val: The fraction to hold out for validation.
        gap: The number of items (sections, traces or samples) left unused between the blocks. By
            default, a `PairedDataset` leaves out the lines that nearly equal the first held-out
            one, up to a tenth of all.
        shuffle: Whether to hold out a random choice instead, which suits independent samples.
        seed: The seed of that random choice.
        folds: For cross-validation, the number of equal blocks to cut, in place of `val`.
        fold: The block to validate on, counted from 0. Training has those on both sides of it.

    Returns:
        The training dataset and the validation dataset.

    Example:
        >>> train, val = lf.split(lf.PairedDataset(original, lf.envelope(original)), val=0.2)
        >>> len(train), len(val)
        (8, 2)
    """
    _check(dataset, val, 0 if gap is None else gap, shuffle, seed)
    options = {"gap": plain(gap), "seed": int(seed) if shuffle else None}
    if folds is not None or fold is not None:
        count, chosen = plain(folds), plain(fold)
        if not is_whole(count, 2):
            raise OptionError(f"folds is the number of blocks, 2 or more, but is {folds!r}.")
        if not (is_whole(chosen, 0) and chosen < count):
            raise OptionError(
                f"fold says which block to validate on, from 0 to {count - 1}, but is {fold!r}."
            )
        if val != _VAL:
            raise OptionError("folds decides how much is held out. Leave val out.")
        cuts: list[Cut] = [partial(cut_fold, folds=count, fold=n, **options) for n in range(count)]
        return _split_fold(dataset, cuts, chosen, shuffle)
    cut = partial(cut_items, val=val, **options)
    surveys = _surveys_in(dataset)
    if len(surveys) == 1:
        return _split_one(surveys[0], cut, shuffle)
    halves = [_try_split(each, cut, shuffle) for each in surveys]
    is_uneven = any(len(_shapes(side)) > 1 for side in zip(*halves, strict=True))
    if len(_shapes(surveys)) == 1 and is_uneven:
        # Patches clipped to a narrow block would not batch, so hold out whole patches there.
        halves = [
            pair if len(_shapes([each, *pair])) <= 1 else _try_split(each, cut, on_grid=True)
            for each, pair in zip(surveys, halves, strict=True)
        ]
    uncut = [n + 1 for n, pair in enumerate(halves) if pair[1] is None]
    if len(uncut) == len(surveys):
        return _split_one(dataset, cut, shuffle)  # single samples were joined
    if uncut:
        warnings.warn(
            f"Too small to split, and only trained on: {len(uncut)} of the {len(surveys)} joined "
            f"datasets, first number {uncut[0]}. Use a smaller patch, val or gap.",
            stacklevel=2,
        )
    return _join([each for each, _ in halves]), _join([each for _, each in halves if each])


def _split_fold(dataset: Any, cuts: list[Cut], fold: int, shuffle: bool) -> tuple[Any, Any]:
    surveys = _surveys_in(dataset)
    if len(surveys) > 1 and all(len(each) == 1 for each in surveys):  # single samples were joined
        return _split_one(dataset, cuts[fold], shuffle)
    halves = [_split_one(e, cuts[fold], shuffle or _would_clip(e, cuts)) for e in surveys]
    if len(halves) == 1:
        return halves[0]
    return _join([each for each, _ in halves]), _join([each for _, each in halves])


def _would_clip(survey: Any, cuts: list[Cut]) -> bool:
    """Whether any fold has a block narrower than a patch. All folds then hold out whole patches."""
    if not isinstance(survey, PairedDataset):
        return False
    blocks = (block for cut in cuts for side in _blocks(survey, cut) for block in side)
    return any(block.patch_shape != survey.patch_shape for block in blocks)


def _try_split(survey: Any, cut: Cut, on_grid: bool) -> tuple[Any, Any]:
    try:
        return _split_one(survey, cut, on_grid)
    except TooFew:
        is_ours = isinstance(survey, IndexedDataset)
        return survey.positioned(random=True) if is_ours else survey, None


def _shapes(datasets: Sequence[Any]) -> set[tuple[int, ...]]:
    return {each.patch_shape for each in datasets if isinstance(each, PairedDataset)}


def _split_one(dataset: Any, cut: Cut, on_grid: bool) -> tuple[Any, Any]:
    is_ours = isinstance(dataset, IndexedDataset)
    if is_ours and hasattr(type(dataset), "_split"):  # it knows where its samples overlap
        training, validation = dataset._split(cut)
    elif isinstance(dataset, PairedDataset) and on_grid:
        training, validation = _on_grid(dataset, cut)
    elif isinstance(dataset, PairedDataset):
        blocks, (validation,) = _blocks(dataset, cut)
        parts = [block.positioned(random=True) for block in blocks]
        training = parts[0] if len(parts) == 1 else _join(parts)
    else:
        part = dataset.get_subset if is_ours else partial(Subset, dataset)
        training, validation = map(part, cut(len(dataset), "samples"))
    return training.positioned(random=True), validation.positioned(random=False)


def _check(dataset: Any, val: Any, gap: Any, shuffle: bool, seed: Any) -> None:
    is_indexed = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    if not is_indexed or isinstance(dataset, str | LazyArray):
        raise DataError(
            f"split needs a dataset with a length and indexing, but got a {type(dataset).__name__}."
            " For arrays and files, pass PairedDataset(inputs, targets)."
        )
    is_fraction = isinstance(val, Real) and 0 < float(val) < 1
    require(is_fraction, "val", val, "the fraction to hold out, such as 0.1")
    check_gap(whole("gap", gap, 0), shuffle)
    if whole("seed", seed, 0) and not shuffle:
        raise OptionError("seed decides a random split. Add shuffle=True, or leave seed out.")


def _blocks(dataset: PairedDataset, cut: Cut) -> list[list[PairedDataset]]:
    region = dataset.region
    if dataset._places:
        axis, unit, lines = _labelled_lines(dataset)
    else:
        axis, unit = axis_to_cut(region, dataset.time_axis)
        lines = np.arange(*region[axis])
    parts = cut(len(lines), unit)
    if cut.keywords["gap"] is None and axis != dataset.time_axis % len(region):
        parts = cut(len(lines), unit, gap=_lines_alike(dataset, axis, lines, parts[1]))
    # A block reaches half-way to the next labelled line, for the patches around its own.
    edges = [region[axis][0], *((lines[:-1] + lines[1:] + 1) // 2).tolist(), region[axis][1]]
    return [
        [
            dataset.within((*region[:axis], (edges[low], edges[high]), *region[axis + 1 :]))
            for low, high in _stretches(part)
        ]
        for part in parts
    ]


def _stretches(indices: Sequence[int]) -> list[tuple[int, int]]:
    """Return the start and the stop of each unbroken stretch of sorted indices."""
    pieces = np.split(np.asarray(indices), np.flatnonzero(np.diff(indices) > 1) + 1)
    return [(int(piece[0]), int(piece[-1]) + 1) for piece in pieces]


def _lines_alike(dataset: PairedDataset, axis: int, lines: Any, held_out: Sequence[int]) -> int:
    """Count the training lines beside the held-out block whose inputs nearly equal its edge."""
    edge, step = (held_out[0], -1) if held_out[0] else (held_out[-1], 1)

    def line(number: int) -> NDArray[np.float64]:
        middles = [((start + stop) // 2, start, stop) for start, stop in dataset.region]
        box = [slice(max(a, at - _COMPARED), min(b, at + _COMPARED)) for at, a, b in middles]
        box[axis] = slice(int(lines[number]), int(lines[number]) + 1)
        values = dataset._inputs.read_once(box[0], tuple(box[1:]))[:, 0]
        return np.nan_to_num(values, posinf=0, neginf=0).astype(np.float64)

    most = min(len(lines) // 10, _WIDEST_GAP, (len(lines) - len(held_out)) // 4)
    first = line(edge) if most else np.zeros(0)
    for count in range(most):
        if not 0 <= edge + step * (count + 1) < len(lines):
            return count
        if np.square(line(edge + step * (count + 1)) - first).mean() >= _NEARLY_EQUAL * first.var():
            return count
    return most


def _labelled_lines(dataset: Any) -> tuple[int, str, NDArray[Any]]:
    """Choose the axis along which labelled lines are furthest apart, and return their places."""
    region, places = dataset.region, dataset._places
    anchors = places["anchors"][anchors_in(places, region)]
    time = dataset.time_axis % len(region)
    lines = {n: np.unique(anchors[:, n]) for n in range(len(region)) if n != time}
    axes = [axis for axis, each in lines.items() if len(each) > 1]
    if not axes:
        raise TooFew("Only one trace has labels, which leaves none to validate on. Label another.")
    is_cube = region[0][1] - region[0][0] > 1
    shares = {axis: len(lines[axis]) / (region[axis][1] - region[axis][0]) for axis in axes}
    axis = axes[0] if is_cube else min(axes, key=shares.__getitem__)
    return axis, f"labelled {'traces' if axis else 'sections'}", lines[axis]


def _on_grid(dataset: PairedDataset, cut: Cut) -> list[Any]:
    if dataset._places:
        anchors = dataset._places["anchors"][anchors_in(dataset._places, dataset.region)]
        sections = np.unique(anchors[:, 0]).tolist()
        if len(sections) > 1:
            parts = cut(len(sections), "labelled sections")
            return [dataset._only([sections[number] for number in part]) for part in parts]
        dataset = dataset.within(((sections[0], sections[0] + 1), *dataset.region[1:]))
    groups = dataset._grid.independent_groups()
    masks = [np.isin(groups, part) for part in cut(int(groups.max()) + 1, "independent samples")]
    if dataset.region[0][1] - dataset.region[0][0] > 1:  # whole sections allow random positions
        return [Subset(dataset, mask) for mask in masks]
    return [dataset.get_subset(mask) for mask in masks]


def _surveys_in(dataset: Any) -> list[Any]:
    """Return one dataset for each that was joined. Together they hold all the samples."""
    if type(dataset) is ConcatDataset:
        return [each for part in dataset.datasets for each in _surveys_in(part) if len(each)]
    if (numbers := survey_numbers(dataset)) is None:
        return [dataset]
    if isinstance(dataset, Subset) and dataset.indices == range(len(dataset.dataset)):
        return _surveys_in(dataset.dataset)
    return [Subset(dataset, numbers == number) for number in np.unique(numbers)]


def _join(parts: Sequence[Any]) -> Subset[Any]:
    """Concatenate datasets into a `Subset`, which unlike a `ConcatDataset` has `get_subset`."""
    return Subset(ConcatDataset(parts), slice(None))
