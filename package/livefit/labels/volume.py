"""`Labels`: a sparse label volume on disk."""

import os
import re
import secrets
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import MOST_CLASSES, UNLABELLED, class_names
from livefit.arrays.images.files import ImageFiles, images_in, in_order_of
from livefit.arrays.images.masks import describe_mapping, open_masks
from livefit.arrays.indexing import out_of
from livefit.arrays.lazy import IMAGES, Box, LazyArray
from livefit.arrays.opening import open_array
from livefit.arrays.placing import Placed
from livefit.arrays.summary import checksum_of
from livefit.arrays.writing.result import Result
from livefit.colours import class_colours
from livefit.errors import DataError, MissingFileError, OptionError, warn
from livefit.files import PathLike, absolute
from livefit.labels.folder import ACCEPTED, FORMAT_VERSION, PAINTED, Description, LabelFolder
from livefit.labels.horizon_files import read_horizons
from livefit.labels.horizons import Layering
from livefit.labels.layers import (
    LabelArray,
    Layer,
    as_labels,
    check_same_grid,
    label_axes,
    placed_in_labels,
)

_CUBE_CHUNK, _FLAT_CHUNK = 64, 256


class Labels(Layer):
    """A stored label volume, which takes space only where there are labels.

    It reads as an array of class numbers in which 255 is unlabelled, and `labels[index] = values`
    writes to it. A write is on disk when it returns, and leaves other writers' samples alone.

    Args:
        path: A folder, such as "facies.zarr". It is opened if it exists, and made otherwise.
        like: The survey or the images to label, as an array or a path. New labels need it, and
            existing ones refuse another than they were made for.
        classes: A count or names. Existing labels keep the names that they have been given since.

    Attributes:
        accepted: Predictions that were accepted as labels. They are no part of this array.
        merged: The painted labels, with the accepted ones where there are none.

    Example:
        >>> labels = lf.Labels("facies.zarr", like=original, classes=["sand", "shale"])
        >>> labels[3, :, :10] = 1
        >>> int(labels[3, 0, 0]), int(labels[4, 0, 0])
        (1, 255)
    """

    def __init__(self, path: PathLike, like: Any = None, classes: Any = None) -> None:
        folder, survey = absolute(path), None if like is None else open_array(like)
        names = [] if classes is None else _checked(class_names(classes))
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            if survey is None:
                raise MissingFileError(f"There are no labels at {folder}. Pass like= to make them.")
            LabelFolder.create(folder, *_described(survey, names))
        super().__init__(LabelFolder(folder), PAINTED)
        self.accepted = Layer(self._folder, ACCEPTED, self)
        self.merged = LabelArray(self._folder, "merged", self)
        if survey is not None:
            check_same_grid(self, survey)
            self._check_same_survey(in_order_of(self, survey))
            self.map_plane = survey.map_plane if self.map_plane is None else self.map_plane
        self._take_classes(names)

    @property
    def colours(self) -> list[str]:
        """Each class's colour, as in "#2f7fe0"."""
        return self._folder.description.colours

    def add_class(self, name: str, colour: str | None = None) -> int:
        """Add a class after the others, with a colour such as "#2f7fe0", and return its number."""
        with self._folder.changing() as changes:
            names = _checked([*self.classes, name])
            chosen = _checked_colour(colour or class_colours(len(names))[-1])
            self._folder.describe(changes, classes=names, colours=[*self.colours, chosen])
        return len(names) - 1

    def change_class(
        self, which: int | str, name: str | None = None, colour: str | None = None
    ) -> None:
        """Give a class, by its number or its name, another name or colour. Its labels stay."""
        with self._folder.changing() as changes:
            names, colours = self.classes, self.colours
            if which not in (*names, *range(len(names))):
                raise OptionError(f"There is no class {which!r}. The classes are {names}.")
            number = names.index(which) if isinstance(which, str) else which
            names[number] = names[number] if name is None else name
            colours[number] = _checked_colour(colour or colours[number])
            self._folder.describe(changes, classes=_checked(names), colours=colours)

    def import_array(
        self, source: Any, ignore: float | None = None, *, overwrite: bool = False
    ) -> None:
        """Take labels from an array or a file of any size, such as SEG-Y. It is all or nothing.

        Args:
            source: Class numbers. 255, NaN and missing traces are unlabelled. If it has line
                numbers and times, it may be a part of the survey. Masks in a folder, and the
                labels of other images, are placed by name. Classes that have names are matched by
                those. Other `Labels` bring their colours and their accepted labels.
            ignore: Another value that means unlabelled, such as -1 or 0.
            overwrite: Whether to replace labels that are already there.

        Example:
            >>> lf.Labels("signs.zarr", like=original).import_array(original > 0)
        """
        array = _opened(source, ignore)
        layers = {PAINTED: array}
        if isinstance(array, Labels):
            layers[ACCEPTED] = array.accepted
        placed = {name: placed_in_labels(each, self) for name, each in layers.items()}
        if left_out := placed[PAINTED].left_out:
            warn(f"{left_out:.1%} of the source lies off these labels' grid, and is left out.", 2)

        def read(layer: Placed, box: Box) -> NDArray[Any]:
            values = layer.read(box)
            return np.where(values == ignore, np.nan, values)

        parts = {name: (each.covered, partial(read, each)) for name, each in placed.items()}
        colours = array.colours if isinstance(array, Labels) else []
        self._import(parts, array.classes or [], colours, overwrite)

    def import_horizons(
        self,
        files: PathLike | Sequence[PathLike],
        *,
        columns: Sequence[int] | None = None,
        unit: str = "ms",
        overwrite: bool = False,
    ) -> None:
        """Label the layers between horizons, as classes 0, 1, 2 and so on from the top.

        Args:
            files: Text files of inline and crossline, or x and y, and time, as OpendTect, Petrel
                and OpenWorks export them.
            columns: Where those three stand in a line, counted from 0, if that is not clear.
            unit: "ms" or "s".
            overwrite: Whether to replace labels that are already there.

        Example:
            >>> np.savetxt("top.txt", [(0, 0, 12), (0, 1, 13)])
            >>> lf.Labels("layers.zarr", like=original).import_horizons("top.txt")
        """
        layering = Layering(read_horizons(files, columns), self, unit)
        whole = tuple(slice(0, size) for size in self.shape)
        if 0 < len(self.classes) < len(layering.names):
            raise OptionError(
                f"These horizons part {len(layering.names)} layers, but there are only "
                f"{len(self.classes)} classes. Add classes, or make Labels without any."
            )
        names = [] if self.classes else layering.names
        self._import({PAINTED: (whole, layering.read)}, names, [], overwrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (str(self.path),)

    def _import(
        self,
        parts: Mapping[str, tuple[Box, Callable[[Box], NDArray[Any]]]],
        names: list[str],
        colours: list[str],
        overwrite: bool,
    ) -> None:
        """For some layers, `parts` has a box and a function that reads the source inside it."""
        kept, highest = 0, -1
        with self._folder.changing() as changes:
            classes, numbers = _matched(self.classes, names)
            count = len(names) if numbers else len(classes) or MOST_CLASSES
            renumbered = np.array([*numbers, *range(len(numbers), 256)], np.uint8)
            for layer, (box, read) in parts.items():
                chunks = self._folder.layers[layer]
                for key, in_chunk, in_box in chunks.parts(box):
                    new = renumbered[as_labels(read(out_of(in_box, box)), count)]
                    is_new = new != UNLABELLED
                    if is_new.any():
                        old = changes.chunk(chunks, key)[in_chunk]
                        is_kept = (old != UNLABELLED) & (not overwrite)
                        kept += int(np.count_nonzero(is_kept & is_new & (old != new)))
                        np.copyto(old, new, where=is_new & ~is_kept)
                        highest = max(highest, int(new[is_new].max()))
            if highest < 0:
                raise DataError("There is no label to import. Check the source, and ignore.")
            classes = classes or class_names(highest + 1)
            if classes != self.classes:
                theirs = dict(zip(names, colours, strict=False))
                added = list(zip(classes, class_colours(len(classes)), strict=True))
                del added[: len(self.classes)]
                colours = [*self.colours, *(theirs.get(name, usual) for name, usual in added)]
                self._folder.describe(changes, classes=classes, colours=colours)
        if kept:
            warnings.warn(
                f"{kept:,} samples had another label already, and keep it. overwrite=True "
                "replaces those.",
                stacklevel=3,
            )

    def _check_same_survey(self, survey: LazyArray) -> None:
        own = self.survey_checksum
        if own is not None and checksum_of(survey) not in (own, None):
            raise DataError(
                f"The {self.describe()} were made for other data on the same grid. Choose another "
                f"path for the labels of this survey. To use them all the same, as on an attribute "
                "of theirs, open them without like=."
            )

    def _take_classes(self, names: list[str]) -> None:
        """Classes may be added to a call, but never silently given other numbers."""
        described = self._folder.description
        first, now = described.first_classes, described.classes
        for number, name in enumerate(names):
            if number >= len(now):
                self.add_class(name)
            elif name not in (now[number], *first[number : number + 1], str(number)):
                raise OptionError(
                    f"{self.path.name} has the classes {now}, where number {number} is not "
                    f"{name!r}. Leave classes out, and use change_class to rename one."
                )


def _described(survey: LazyArray, names: list[str]) -> tuple[Description, dict[str, object]]:
    kept = label_axes(survey)
    shape, axes = [survey.shape[n] for n in kept], [survey.axes[n] for n in kept if survey.axes]
    is_cube = len(shape) == 3 and "row" not in axes
    chunk = [_CUBE_CHUNK] * 3 if is_cube else [1, _FLAT_CHUNK, _FLAT_CHUNK][-len(shape) :]
    description = Description(
        format=FORMAT_VERSION,
        id=secrets.token_hex(8),
        shape=shape,
        chunk=list(map(min, chunk, shape)),
        axes=axes,
        classes=names,
        colours=class_colours(len(names)),
        first_classes=names,
        survey=checksum_of(survey),
    )
    images = {IMAGES: survey.names} if isinstance(survey, ImageFiles) else {}
    return description, {**Result(survey.shape, (), (), survey).attributes, **images}


def _matched(ours: list[str], theirs: list[str]) -> tuple[list[str], list[int]]:
    """Return all classes, and the number of each of theirs. Bare numbers go by their position."""
    if ours and any(each == class_names(len(each)) for each in (ours, theirs or ["0"])):
        return ours, []
    classes = _checked([*ours, *(name for name in theirs if name not in ours)])
    return classes, list(map(classes.index, theirs))


def _opened(source: Any, ignore: float | None) -> LazyArray:
    """A folder of images is read as masks, as in an `ImageDataset`."""
    path = absolute(source) if isinstance(source, str | os.PathLike) else None
    if path and (path / PAINTED).is_dir():
        return Labels(path)
    if path and path.is_dir() and (names := list(images_in(path))):
        masks = open_masks(path, names, None, ignore)
        print(describe_mapping(masks.mapping))
        return masks
    return open_array(source)


def _checked(names: list[str]) -> list[str]:
    if len(names) > MOST_CLASSES:
        raise OptionError(f"Labels hold {MOST_CLASSES} classes at most, and not {len(names)}.")
    names = [str(name).strip() for name in names]
    if not all(names) or len(set(names)) < len(names):
        raise OptionError("Each class needs a name, and one that no other class has.")
    return names


def _checked_colour(colour: str) -> str:
    if not re.fullmatch("#[0-9a-f]{6}", str(colour).lower()):
        raise OptionError(f'A colour is written like "#2f7fe0", and not like {colour!r}.')
    return colour.lower()
