"""The `data` and `split` sections, checked against the files without torch."""

import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

import livefit as lf
from livefit.arrays.images.files import images_in
from livefit.arrays.images.masks import describe_mapping
from livefit.cli.config.checking import Checker, FilePath, Schema, Values, arguments_of, schema_of
from livefit.datasets import cuts, pairing
from livefit.datasets.masking import Masking
from livefit.datasets.pairing import open_pairs
from livefit.datasets.patches import checked_patch
from livefit.datasets.periodic.options import checked_fields
from livefit.datasets.tokens import sequence_file

ENVELOPE = "envelope"
_TORCH_NORMS = ("asinh", "exp", "expm1", "log", "log1p")
_BUILT_IN_NORMS = {
    *(f"torch.{name}" for name in _TORCH_NORMS),
    *(f"livefit.norms.{name}" for name in (*_TORCH_NORMS, "displacement", "identity", "velocity")),
}
_LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


@dataclass(frozen=True)
class Data:
    """What the files tell of a dataset, and how to build it."""

    build: Callable[[], Any]
    sizes: dict[str, int]
    """The model's arguments that follow from the data."""
    items: Callable[[bool], tuple[int, str]]
    """Given `shuffle`, the number and the name of the items that a split divides."""
    has_users_code: bool = False


class _File(Schema):
    path: FilePath
    key: str | None = None


def _needed(kind: Any, remedy: str) -> tuple[Any, Any]:
    return kind, Field(description=remedy)


def _patch(least: int, most: int) -> Any:
    return Annotated[list[PositiveInt | None], Field(min_length=least, max_length=most)] | None


class _Split(Schema):
    val: float = Field(0.1, ge=0, lt=1)
    gap: NonNegativeInt | None = None
    shuffle: bool = False
    folds: Annotated[int, Field(ge=2)] | None = None
    fold: NonNegativeInt | None = None


def _paired(checker: Checker, given: Values) -> tuple[Values, Data | None]:
    types = {"patch": _patch(1, 3), "augment": bool, "ignore": int | None}
    schema = schema_of(
        input=_needed(Any, "Name the file there, or with --input."),
        target=_needed(Any, f'Name the file there or with --target, or say "{ENVELOPE}".'),
        time_axis=(int, -1),  # of the envelope
        **arguments_of(
            "datasets/paired.py", "PairedDataset", "fill transform time_axis pad", **types
        ),
    )
    values = checker.section("data", schema, given)
    arrays = {}
    is_envelope = values.get("target") == ENVELOPE and not Path(checker.folder, ENVELOPE).is_file()
    for name in ["input"] if is_envelope else ["input", "target"]:
        if name in values:
            values[name], arrays[name] = _opened(checker, f"data.{name}", values[name])
    with checker.trying("data"):
        if arrays.get("input") is not None and is_envelope:
            arrays["target"] = lf.envelope(arrays["input"], values["time_axis"])
        elif values["time_axis"] != -1 and "target" in arrays:
            checker.add("data.time_axis", f'is only for target = "{ENVELOPE}". Leave it out.')
        if len(arrays) == 2 and all(array is not None for array in arrays.values()):
            return values, _pair(arrays["input"], arrays["target"], values)
    return values, None


def _pair(inputs: Any, targets: Any, values: Values) -> Data:
    patch = checked_patch(values["patch"])
    placed = pairing.aligned(inputs, targets)
    first, second = pairing.paired_sections(inputs, placed, patch)
    region = tuple((0, size) for size in (first.count, *first.space))
    grid, takes_traces = pairing.grid_of(region, patch)
    dims = len(grid.shape) - takes_traces
    pairing.check_augment(values["augment"], dims)
    Masking(first, second, math.nan, values["ignore"] if placed is targets else math.nan).count()
    options = {name: values[name] for name in ("augment", "ignore", "rare")}

    def build() -> Any:
        with warnings.catch_warnings(action="ignore"):  # the lines above have given them
            return lf.PairedDataset(inputs, targets, patch, **options)

    def items(shuffle: bool) -> tuple[int, str]:
        if shuffle:
            return int(grid.independent_groups().max()) + 1, "independent samples"
        axis, unit = cuts.axis_to_cut(region, pairing.time_axis_of(inputs, targets, dims))
        return region[axis][1], unit

    sizes = {"n_channels": first.channels, "out_channels": second.channels, "dims": dims}
    return Data(build, sizes, items)


def names_images(checker: Checker, target: Any) -> bool:
    folder = Path(checker.folder, target) if isinstance(target, str) else None
    with checker.trying("data.target"):
        return bool(folder and folder.is_dir() and images_in(folder))
    return False


def _images(checker: Checker, given: Values) -> tuple[Values, Data | None]:
    types = {"patch": _patch(2, 2), "augment": bool, "time_axis": Literal[-1, -2] | None}
    types["mapping"] = dict[int | str, NonNegativeInt | None] | None
    schema = schema_of(
        input=_needed(FilePath, "Name the folder of images there, or with --input."),
        target=_needed(FilePath, "Name the folder of masks there, or with --target."),
        **arguments_of("datasets/paired.py", "ImageDataset", "names transform", **types),
    )
    values = checker.section("data", schema, given)
    with checker.trying("data"):
        if {"input", "target"} <= values.keys():
            options = dict(values)
            folders = options.pop("input"), options.pop("target")
            inputs, masks = open_pairs(*folders, None, values["mapping"])
            if values["mapping"] is None:
                said = describe_mapping(masks.mapping)
                print(said, "Set data.mapping to change that.", file=sys.stderr)
            sizes = {"n_channels": inputs.shape[1] if inputs.ndim == 4 else 1, "dims": 2}
            options["mapping"], items = masks.mapping, (len(inputs), "images")
            return values, Data(
                lambda: lf.ImageDataset(*folders, **options), sizes, lambda _: items
            )
    return values, None


def _opened(checker: Checker, place: str, given: Any) -> tuple[Any, Any]:
    """Open an array given as a path, or as a table of `path` and options for `open_array`."""
    table = given if isinstance(given, dict) else {"path": given}
    file = checker.section(place, _File, {k: v for k, v in table.items() if k in ("path", "key")})
    if "path" not in file:
        return given, None
    options = {name: value for name, value in (table | file).items() if value is not None}
    resolved = dict(options) if len(options) > 1 else file["path"]
    with checker.trying(place):
        return resolved, lf.open_array(options.pop("path"), **options)
    return resolved, None


def _sequences(checker: Checker, given: Values) -> tuple[Values, Data | None]:
    schema = schema_of(
        input=_needed(FilePath, "Name the file that `livefit export` wrote."),
        **arguments_of("datasets/tokens/sequences.py", "SequenceDataset", side=PositiveInt | None),
    )
    values = checker.section("data", schema, given)
    with checker.trying("data.input"):
        if "input" in values:
            path = Path(values["input"])
            header = sequence_file.read_header(path)
            side = values["side"] or header.side
            sequence_file.check_side(side)
            items = len(sequence_file.read_offsets(path, side)) - 1, "samples"
            sizes = {"n_channels": len(header.vocabulary), "side": side}
            return values, Data(lambda: lf.SequenceDataset(path, side), sizes, lambda _: items)
    return values, None


def _fields(checker: Checker, given: Values) -> tuple[Values, Data | None]:
    globs = _needed(Annotated[list[str], _LISTED], "Give a glob for each field.")
    norms = dict.fromkeys(("in_norms", "tgt_norms"), Annotated[list[str | None], _LISTED] | None)
    options = arguments_of(
        "datasets/periodic/fields.py", "FieldDataset", "rank world_size", **norms
    )
    values = checker.section(
        "data", schema_of(in_patterns=globs, tgt_patterns=globs, **options), given
    )
    if not {"in_patterns", "tgt_patterns"} <= values.keys():
        return values, None
    for name in ("in_patterns", "tgt_patterns"):
        values[name] = [checker.pattern(pattern) for pattern in values[name]]
    with checker.trying("data"):
        found = checked_fields(values)
        users_norms = {*found.norms} - {None, *_BUILT_IN_NORMS}
        for norm in users_norms:
            from livefit.datasets.periodic.norming import find_norm  # slow: it imports torch

            find_norm(norm)
        channels = sum(found.channels[: found.inputs]), sum(found.channels[found.inputs :])
        sizes = {"n_channels": channels[0], "out_channels": channels[1], "dims": len(found.pad)}
        items = len(found.sizes), "sets of files"
        data = Data(lambda: lf.FieldDataset(**values), sizes, lambda _: items, bool(users_norms))
        return values, data
    return values, None


KINDS = {"paired": _paired, "images": _images, "sequences": _sequences, "fields": _fields}


def check_split(checker: Checker, given: Values, kind: str | None, data: Data | None) -> Values:
    independent = {"shuffle": True} if kind == "sequences" and not given.get("gap") else {}
    values = checker.section("split", _Split, independent | given)
    folds, fold = values["folds"], values["fold"]
    if folds is None and fold is None:
        del values["folds"], values["fold"]
    elif folds is None or fold is None or fold >= folds or "val" in given:
        checker.add("split", "folds needs a fold below it, counted from 0, and takes val's place.")
        return values
    else:
        del values["val"]
    with checker.trying("split"):
        if data is not None and (folds or values["val"]):
            cuts.check_gap(values["gap"], values["shuffle"])
            items, gap = data.items(values["shuffle"]), values["gap"]
            if folds:
                cuts.cut_fold(*items, folds=folds, fold=fold, gap=gap, seed=None)
            else:
                cuts.cut_items(*items, val=values["val"], gap=gap, seed=None)
    return values
