"""Images whose values or colours stand for classes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import MOST_CLASSES, UNLABELLED
from livefit.arrays.images.decoding import PREDICTED, SAVED, Tiff, is_tiff, read_image, software_of
from livefit.arrays.images.files import ImageFiles, images_in
from livefit.arrays.numbers import is_whole
from livefit.errors import DataError, OptionError

Key = int | tuple[int, int, int]
_MOST_IN_A_MASK, _MOST_GREY_STEPS = 64, 8
_WHITES = (255, 65535)
TRANSPARENT = -1
_BLANKS = {UNLABELLED, TRANSPARENT}
_JPEG = (".jpg", ".jpeg")


class MaskFiles(ImageFiles):
    """Masks as class numbers. `mapping` takes each value or colour to its class, or to None."""

    background = UNLABELLED

    def __init__(
        self, path: Path, names: list[str], mapping: Any, by_index: bool, layout: Any = None
    ) -> None:
        """These are the options that `open_masks` finds, and that a stored job holds."""
        self.mapping: dict[Key, int | None] = dict(mapping)
        self._by_index = by_index
        super().__init__(path, names, layout, mapping=mapping, by_index=by_index)

    def decode(self, number: int) -> NDArray[Any]:
        file = self.files[number]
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


def open_masks(
    path: Path, names: Sequence[str], mapping: Mapping[Any, Any] | None, ignore: Any = None
) -> MaskFiles:
    found = images_in(path)
    files = [found[name] for name in names]
    given = None if mapping is None else _checked(mapping)
    has_colours = given is not None and any(isinstance(key, tuple) for key in given)
    by_index = not has_colours and _share_a_palette(files)
    chosen = _find_mapping(files, by_index, ignore) if given is None else given
    return MaskFiles(path, list(names), list(chosen.items()), by_index)


def key_name(key: Key) -> str:
    return "transparent" if key == TRANSPARENT else str(key)


def _keys_of(file: Path, by_index: bool) -> tuple[list[Key], NDArray[np.intp]]:
    """What is more than half transparent is a value of its own, whatever colour it hides."""
    from PIL import Image, ImageOps

    values = read_image(file, indices=by_index)
    if is_tiff(file):
        has_alpha = len(values) in (2, 4)
        is_clear = values[-1] < 128 if has_alpha else None
        values = values[:-1] if has_alpha else values
    else:
        with Image.open(file) as image:
            has_alpha = "A" in image.getbands()
            alpha = ImageOps.exif_transpose(image).getchannel("A") if has_alpha else None
        is_clear = np.asarray(alpha) < 128 if has_alpha else None
    if len(values) > 3:
        raise DataError(f"{file} has {len(values)} bands. A mask is grey or in colour.")
    keys, places = _keys_in(values >> 8 if len(values) > 1 and values.itemsize == 2 else values)
    if is_clear is None:
        return keys, places
    used, places = np.unique(np.where(is_clear, len(keys), places), return_inverse=True)
    return [[*keys, TRANSPARENT][n] for n in used], places.reshape(is_clear.shape)


def _keys_in(image: NDArray[Any]) -> tuple[list[Key], NDArray[np.intp]]:
    """A grey colour is one number, however it is stored."""
    packed = image[0] if len(image) == 1 else np.tensordot([65536, 256, 1], image, 1)
    values, places = np.unique(packed, return_inverse=True)
    keys = values.tolist()
    if len(image) > 1:
        keys = [_key((n >> 16, n >> 8 & 255, n & 255)) for n in keys]
    return keys, places.reshape(packed.shape)


def _key(colour: tuple[int, int, int]) -> Key:
    return colour[0] if len(set(colour)) == 1 else colour


def _share_a_palette(files: Sequence[Path]) -> bool:
    """Only then does an index mean the same in every file. Many programs sort each palette anew."""
    palettes = set()
    for file in files:
        if (palette := _palette_of(file)) is None:
            return False
        palettes.add(palette)
    longest = max(palettes, key=len)
    return all(map(longest.startswith, palettes))


def _palette_of(file: Path) -> bytes | None:
    from PIL import Image

    with suppress(OSError, Image.DecompressionBombError):  # reading it says why
        if is_tiff(file):
            return Tiff(file).palette
        with Image.open(file) as image:
            return bytes(image.getpalette() or ()) if image.mode == "P" else None
    return None


def _find_mapping(files: Sequence[Path], by_index: bool, ignore: Any) -> dict[Key, int | None]:
    found: set[Key] = set()
    has_both = False
    for file in files:
        keys = _keys_of(file, by_index)[0]
        found.update(keys)
        has_both |= {1, UNLABELLED} <= set(keys)
        is_jpeg = file.suffix.lower() in _JPEG
        if len(keys) > _MOST_IN_A_MASK or len(found) > (2 if is_jpeg else MOST_CLASSES):
            raise DataError(
                f"{file} brings the masks to {len(found)} different values, as JPEG or smoothing "
                "would. Save them as PNG with one value for each class, or give a mapping such as "
                "{0: 0, 255: 1}. In a JPEG, each value then goes to the nearest one there."
            )
    if all(software_of(file) in (PREDICTED, SAVED) for file in files):
        ignore = UNLABELLED
    unlabelled: dict[Key, int | None] = dict.fromkeys(found & {ignore})
    found -= {ignore} & {*_WHITES}  # white is otherwise taken for a class, beside black
    if found == {0, 1, UNLABELLED} and not has_both:
        raise DataError(
            "Some masks hold 0 and 1, and others 0 and 255. Say what 255 means, with "
            "mapping={0: 0, 1: 1, 255: 1}, or with 255: None if it is unlabelled."
        )
    return _classes_of(found, by_index) | unlabelled


def _classes_of(found: set[Key], by_index: bool) -> dict[Key, int | None]:
    """Where it can, it gives a value the same class whichever other values the masks hold."""
    numbers = sorted(key for key in found if isinstance(key, int))
    greys = [each for each in numbers if each != TRANSPARENT]
    if len(numbers) == len(found) and greys and set(greys) - {0, *_WHITES}:
        if not by_index and TRANSPARENT not in found and (levels := _as_even_greys(greys)):
            return levels
        if greys[-1] <= UNLABELLED:
            return {number: None if number in _BLANKS else number for number in numbers}
    ordered = sorted(
        found | ({0} if found <= set(_WHITES) else set()),
        key=lambda k: k if isinstance(k, tuple) else (k,) * 3,
    )
    return {key: number for number, key in enumerate(ordered)}


def _as_even_greys(greys: list[int]) -> dict[Key, int | None]:
    """Return the classes of greys that are spread from black to white, as 0, 127 and 255 are."""
    for steps in range(2, _MOST_GREY_STEPS + 1):
        levels: dict[Key, int | None] = {each: round(each * steps / 255) for each in greys}
        is_even = all(abs(round(e * steps / 255) * 255 / steps - e) <= 1.5 for e in greys)
        is_distinct = len({*levels.values()}) == len(greys)
        if is_even and is_distinct and 1 not in greys and greys[-1] <= 255:
            return levels
    return {}


def mapping_from(pairs: Iterable[Any]) -> dict[Any, int | None]:
    """JSON has no tuples, in which a mapping holds its colours."""
    return {tuple(key) if isinstance(key, list) else key: number for key, number in pairs}


def check_one_mapping(mappings: Iterable[Any]) -> None:
    """Each is a list of pairs. Colours are numbered in order, so a missing one shifts them."""
    known: dict[Any, int | None] = {}
    for pairs in map(mapping_from, mappings):
        for key in (key for key, number in pairs.items() if known.get(key, number) != number):
            raise DataError(
                f"In one folder of masks, {key_name(key)} is class {known[key]}, and in another it "
                f"is {pairs[key]}. Give both the mapping that has all values, as in "
                "ImageDataset(..., mapping=train.mapping)."
            )
        known |= pairs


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


def describe_mapping(mapping: Mapping[Any, int | None]) -> str:
    is_plain = all(key == n or (key, n) == (UNLABELLED, None) for key, n in mapping.items())
    if is_plain and len(mapping) > _MOST_GREY_STEPS:
        return "In the masks, each value is its class, and 255 is unlabelled."
    pairs = (
        f"{key_name(key)} is {'unlabelled' if n is None else f'class {n}'}"
        for key, n in mapping.items()
    )
    return f"In the masks, {', '.join(pairs)}."
