"""How two arrays, or two folders of images, pair up as samples. It needs no torch."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from livefit.arrays.channels import sections_of
from livefit.arrays.images.files import ImageFiles, images_in, in_order_of, open_images
from livefit.arrays.images.masks import MaskFiles, open_masks
from livefit.arrays.lazy import LazyArray
from livefit.arrays.numbers import require
from livefit.arrays.placing import placed_on
from livefit.arrays.sections import Sections
from livefit.datasets.label_places import LabelledGrid, Places
from livefit.datasets.patches import PatchGrid, Region
from livefit.errors import DataError, MissingFileError, OptionError
from livefit.files import PathLike, absolute
from livefit.seismic.envelopes import Attribute


def aligned(inputs: LazyArray, targets: LazyArray) -> LazyArray:
    """Return the targets on the grid of the inputs."""
    in_order_of(targets, inputs)  # which refuses labels of other images
    are_folders = isinstance(inputs, ImageFiles) and isinstance(targets, ImageFiles)
    return targets if are_folders else placed_on(targets, inputs)


def paired_sections(
    inputs: LazyArray, targets: LazyArray, patch: tuple[int, ...] | None
) -> tuple[Sections, Sections]:
    dims = len(patch) if patch else min(2, inputs.ndim)
    if dims == 1 and min(inputs.ndim, targets.ndim) >= 3:
        has_channels = inputs.ndim == targets.ndim == 3 and inputs.shape[1] != targets.shape[1]
        dims = 1 if has_channels else 2  # a cube's crosslines are not channels
    first = sections_of(inputs, dims)
    second = Sections(targets, dims) if targets.ndim >= dims else None
    if second is None or (second.count, second.space) != (first.count, first.space):
        is_flat = targets.ndim == 1
        raise DataError(
            f"The inputs have shape {inputs.shape}, but the targets have shape "
            f"{targets.shape}. They may differ only in their number of channels: "
            "check that the two belong together, and crop or transpose one of them."
            + (" For one class for each sample, use torch's TensorDataset." if is_flat else "")
        )
    if inputs.size == 0 or targets.size == 0:
        raise DataError(
            f"The dataset is empty: its arrays have shape {inputs.shape}. "
            "Check the file, or the slice that was taken from it."
        )
    return first, second


def grid_of(
    region: Region, patch: tuple[int, ...] | None, places: Places | None = None, rare: bool = False
) -> tuple[PatchGrid, bool]:
    """Return the grid of patches, and whether they are single traces out of sections."""
    takes_traces = bool(patch and len(patch) < len(region) - 1)
    sizes = (1, *patch) if patch and takes_traces else patch
    grid = LabelledGrid(region, sizes, places, rare) if places else PatchGrid(region, sizes)
    return grid, takes_traces


def time_axis_of(inputs: LazyArray, targets: LazyArray, dims: int) -> int:
    """Return the time axis of a sample that has `dims` axes of space, counted from the end."""
    axis = -1
    if isinstance(targets, Attribute):
        axis = targets.axis - targets.ndim
    elif "time" in inputs.axes:
        axis = inputs.axes.index("time") - inputs.ndim
    elif "row" in inputs.axes:  # an image
        axis = -2
    return axis if axis >= -dims else -1


def check_augment(augment: object, dims: int) -> None:
    if augment is True and dims == 1:
        raise OptionError(
            "augment mirrors and swaps the axes of space, and a 1-D patch has only time. "
            "Leave augment out, or cut patches of several traces."
        )


def check_options(data: Any, time_axis: Any) -> int | str | None:
    """Check a `PairedDataset`'s options, and return its `time_axis`, counted from the end."""
    dims = len(data.patch_shape)
    check_augment(data.augment, dims)
    if not (data.transform is None or callable(data.transform)):
        raise OptionError("transform is a function from (input, target) to a new pair, or None.")
    is_number = isinstance(data.ignore, int | float | None)
    require(is_number, "ignore", data.ignore, "the target of unlabelled samples, such as 255")
    if data.pad and data.patch is None:
        raise OptionError("pad=True pads samples to the size of the patch. Give it a patch.")
    if time_axis not in ("auto", None, *range(-dims, 0)):
        raise OptionError(
            f"time_axis counts from the end of a sample: -1 is its last axis, and -{dims} its "
            f"first. None says that there is no time. But it is {time_axis!r}."
        )
    return time_axis


def open_pairs(
    images: PathLike,
    masks: PathLike,
    names: Iterable[str] | None,
    mapping: Mapping[Any, Any] | None,
) -> tuple[ImageFiles, MaskFiles]:
    first, second = _listed(images), _listed(masks)
    partners = _partners(first, second)
    chosen = list(first) if names is None else [_stem(str(name), first) for name in names]
    alone = [first[name] for name in chosen if name not in partners]
    if names is None:
        alone += [second[name] for name in sorted(second.keys() - {*partners.values()})]
    if alone:
        more = f", nor have {len(alone) - 1:,} other files" * (len(alone) > 1)
        raise DataError(
            f"{alone[0]} has no partner of its name in the other folder{more}. Add it, or choose "
            "the images with names=."
        )
    inputs = open_images(absolute(images), chosen)
    targets = open_masks(absolute(masks), [partners[name] for name in chosen], mapping)
    if inputs.sizes_differ or targets.sizes_differ or inputs.shape[-2:] != targets.shape[-2:]:
        for number, (one, other) in enumerate(zip(inputs.files, targets.files, strict=True)):
            size, theirs = inputs.size_of(number), targets.size_of(number)
            if size != theirs:
                raise DataError(f"{one} has {size} pixels, but {other} has {theirs}. Resize one.")
    return inputs, targets


def _listed(folder: PathLike) -> dict[str, Path]:
    if not isinstance(folder, str | os.PathLike):
        raise DataError("ImageDataset takes two folders. For arrays or Labels, use PairedDataset.")
    path = absolute(folder)
    if not path.is_dir():
        raise MissingFileError(f"There is no folder {path}. Name the one that holds the images.")
    found = images_in(path)
    if not found:
        raise DataError(
            f"{path} holds no PNG, JPEG or TIFF file. Name the folder that does, or convert other "
            "images, such as GIF, to PNG."
        )
    return found


def _stem(name: str, images: Mapping[str, Path]) -> str:
    stem = name if name in images else Path(name).stem
    if stem not in images:
        raise DataError(f"names has {name!r}, but there is no such image. Check the list.")
    return stem


def _partners(images: Mapping[str, Path], masks: Mapping[str, Path]) -> dict[str, str]:
    """If no two names are equal, what all of a folder's names begin or end with is left out."""
    if same := images.keys() & masks.keys():
        return {name: name for name in same}
    cores = {core: name for name, core in _cores(masks).items()}
    return {name: cores[core] for name, core in _cores(images).items() if core in cores}


def _cores(names: Iterable[str]) -> dict[str, str]:
    listed, digits = list(names), "0123456789"
    start = os.path.commonprefix(listed).rstrip(digits)  # noqa: RUF071
    backwards = [name[len(start) :][::-1] for name in listed]
    end = os.path.commonprefix(backwards).rstrip(digits)[::-1]  # noqa: RUF071
    return {name: name.removeprefix(start).removesuffix(end) for name in listed}
