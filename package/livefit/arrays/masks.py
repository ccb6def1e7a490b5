"""Images whose values or colours stand for classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import MOST_CLASSES, UNLABELLED
from livefit.arrays.images import ImageFiles, images_in, read_image
from livefit.arrays.numbers import is_whole
from livefit.errors import DataError, OptionError

Key = int | tuple[int, int, int]
_MOST_NUMBERED = 64
_WHITES = (255, 65535)
TRANSPARENT = -1
_BLANKS = {UNLABELLED, TRANSPARENT}
_JPEG = (".jpg", ".jpeg")


class MaskFiles(ImageFiles):
    """Masks as class numbers. `mapping` takes each value or colour to its class, or to None."""

    background = UNLABELLED

    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        self.mapping: dict[Key, int | None] = dict(options["mapping"])
        self._by_index = options["by_index"]
        super().__init__(path, options)

    def decode(self, file: Path) -> NDArray[Any]:
        keys, places = _keys_of(file, self._by_index)
        classes = [self._class_of(key, file) for key in keys]
        return np.array([UNLABELLED if e is None else e for e in classes], np.uint8)[places][None]

    def _class_of(self, key: Key, file: Path) -> int | None:
        if file.suffix.lower() in _JPEG:  # it has blurred the edges
            colour = np.broadcast_to(key, 3)
            key = min(self.mapping, key=lambda known: np.abs(colour - known).sum())
        if key not in self.mapping:
            raise DataError(
                f"{file} holds {key_name(key)}, which the mapping lacks. Add it, perhaps as None."
            )
        return self.mapping[key]


def open_masks(path: Path, names: Sequence[str], mapping: Mapping[Any, Any] | None) -> MaskFiles:
    found = images_in(path)
    files = [found[name] for name in names]
    given = None if mapping is None else _checked(mapping)
    has_colours = given is not None and any(isinstance(key, tuple) for key in given)
    by_index = not has_colours and _share_a_palette(files)
    chosen = _find_mapping(files, by_index) if given is None else given
    return MaskFiles(
        path, {"names": list(names), "mapping": list(chosen.items()), "by_index": by_index}
    )


def reopen_masks(path: Path, names: Any, mapping: Any, by_index: bool, layout: Any) -> MaskFiles:
    """Open masks from the options that `open_masks` found, as a stored job does."""
    return MaskFiles(
        path, {"names": names, "mapping": mapping, "by_index": by_index, "layout": layout}
    )


def key_name(key: Key) -> str:
    return "transparent" if key == TRANSPARENT else str(key)


def _keys_of(file: Path, by_index: bool) -> tuple[list[Key], NDArray[np.intp]]:
    """What is more than half transparent is a value of its own, whatever colour it hides."""
    from PIL import Image, ImageOps

    keys, places = _keys_in(read_image(file, indices=by_index))
    with Image.open(file) as image:
        if "A" not in image.getbands():
            return keys, places
        is_clear = np.asarray(ImageOps.exif_transpose(image).getchannel("A")) < 128
    used, places = np.unique(np.where(is_clear, len(keys), places), return_inverse=True)
    return [[*keys, TRANSPARENT][n] for n in used], places.reshape(is_clear.shape)


def _keys_in(image: NDArray[Any]) -> tuple[list[Key], NDArray[np.intp]]:
    """A grey colour is one number, however it is stored."""
    packed = image[0] if len(image) == 1 else np.tensordot([65536, 256, 1], image, 1)
    values, places = np.unique(packed, return_inverse=True)
    keys = (
        values.tolist()
        if len(image) == 1
        else [_key((n >> 16, n >> 8 & 255, n & 255)) for n in values.tolist()]
    )
    return keys, places.reshape(packed.shape)


def _key(colour: tuple[int, int, int]) -> Key:
    return colour[0] if len(set(colour)) == 1 else colour


def _share_a_palette(files: Sequence[Path]) -> bool:
    """Only then does an index mean the same in every file. Many programs sort each palette anew."""
    from PIL import Image

    palettes = set()
    for file in files:
        try:
            with Image.open(file) as image:
                if image.mode != "P":
                    return False
                palettes.add(bytes(image.getpalette() or ()))
        except OSError:  # reading it says why
            return False
    longest = max(palettes, key=len)
    return all(map(longest.startswith, palettes))


def _find_mapping(files: Sequence[Path], by_index: bool) -> dict[Key, int | None]:
    found: set[Key] = set()
    has_both = False
    for file in files:
        found.update(keys := _keys_of(file, by_index)[0])
        has_both |= {1, UNLABELLED} <= set(keys)
        if len(found) > (2 if file.suffix.lower() in _JPEG else _MOST_NUMBERED):
            raise DataError(
                f"{file} brings the masks to {len(found)} different values, as JPEG or smoothing "
                "would. Save them as PNG with one value for each class, or give a mapping such as "
                "{0: 0, 255: 1}. In a JPEG, each value then goes to the nearest one there."
            )
    if found == {0, 1, UNLABELLED} and not has_both:
        raise DataError(
            "Some masks hold 0 and 1, and others 0 and 255. Say what 255 means, with "
            "mapping={0: 0, 1: 1, 255: 1}, or with 255: None if it is unlabelled."
        )
    numbers = sorted(key for key in found if not isinstance(key, tuple))
    small = [number for number in numbers if number in range(_MOST_NUMBERED)]
    are_classes = len(small) > 1 or (by_index and any(small))
    if len(numbers) == len(found) and are_classes and set(numbers) - set(small) <= _BLANKS:
        return {number: None if number in _BLANKS else int(number) for number in numbers}
    ordered = sorted(
        found | ({0} if found <= set(_WHITES) else set()),
        key=lambda k: k if isinstance(k, tuple) else (k,) * 3,
    )
    return {key: number for number, key in enumerate(ordered)}


def _checked(mapping: Mapping[Any, Any]) -> dict[Key, int | None]:
    from PIL import ImageColor

    checked: dict[Key, int | None] = {}
    try:
        for key, number in mapping.items():
            if key == "transparent":
                key = (TRANSPARENT,) * 3
            elif isinstance(key, str):
                key = int(key) if key.isdecimal() else ImageColor.getrgb(key)[:3]
            if not (number is None or (is_whole(number, 0) and number < MOST_CLASSES)):
                raise ValueError(f"{number!r} is no class number")
            red, green, blue = [key] * 3 if is_whole(key, 0) else key
            checked[_key((int(red), int(green), int(blue)))] = number and int(number)
    except (AttributeError, TypeError, ValueError) as error:
        raise OptionError(
            "mapping takes each value or colour of the masks to a class number or None, as in "
            f'{{0: 0, "#ff0000": 1, 255: None}}, but cannot be read: {error}.'
        ) from error
    return checked


def describe_mapping(masks: MaskFiles) -> str:
    pairs = (
        f"{key_name(key)} is {'unlabelled' if n is None else f'class {n}'}"
        for key, n in masks.mapping.items()
    )
    return f"In the masks, {', '.join(pairs)}."
