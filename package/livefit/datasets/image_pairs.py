"""Pairing a folder of images with a folder of masks, by name. It needs no torch."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from livefit.arrays.images import ImageFiles, images_in, open_images
from livefit.arrays.masks import MaskFiles, open_masks
from livefit.errors import DataError, MissingFileError
from livefit.files import PathLike, absolute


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
            if (size := inputs.size_of(number)) != (theirs := targets.size_of(number)):
                raise DataError(f"{one} has {size} pixels, but {other} has {theirs}. Resize one.")
    return inputs, targets


def _listed(folder: PathLike) -> dict[str, Path]:
    if not isinstance(folder, str | os.PathLike):
        raise DataError("ImageDataset takes two folders. For arrays or Labels, use PairedDataset.")
    if not (path := absolute(folder)).is_dir():
        raise MissingFileError(f"There is no folder {path}. Name the one that holds the images.")
    if not (found := images_in(path)):
        raise DataError(f"{path} holds no PNG, JPEG or TIFF file. Name the folder that does.")
    return found


def _stem(name: str, images: Mapping[str, Path]) -> str:
    if (stem := name if name in images else Path(name).stem) not in images:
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
