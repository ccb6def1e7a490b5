"""Folders of images with their masks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.images.masks import describe_mapping
from livefit.datasets.augmentation import Transform
from livefit.datasets.paired import PairedDataset
from livefit.datasets.pairing import open_pairs
from livefit.files import PathLike


class ImageDataset(PairedDataset):
    """A `PairedDataset` of the PNG, JPEG or TIFF images in two folders, paired by name.

    A sample is (channel, row, column), and its target holds class numbers. Images of different
    sizes are padded to the largest, with no labels in the padding.

    Args:
        images: The folder of the inputs.
        masks: The folder of the masks: 0 and 255, class numbers, a palette, or colours.
        patch: The size of a patch in rows and columns, as in `PairedDataset`.
        mapping: The class of each value or colour, or None for unlabelled, as in
            `{0: 0, "#ff0000": 1, 255: None}`. By default it is found, and printed.
        names: The images to take, by name. By default it is all of them.
        augment: Whether to flip, enlarge and tilt the images at random. A 3-D patch is only flipped
            and swapped. It may also be a function like `transform`, for training alone.
        rare: As in `PairedDataset`.
        transform: As in `PairedDataset`.
        time_axis: The axis that `augment` never flips: -2 for the rows, as in a seismic section
            or a photograph, -1 for the columns, or None.

    Attributes:
        names: The name of each image, in order.
        mapping: The mapping that is used.

    Example:
        >>> data = lf.ImageDataset("images", "masks", augment=True)  # doctest: +SKIP
        In the masks, 0 is class 0, 255 is class 1. Pass mapping= to change that.
    """

    # A whole image has no random position, so with flips alone a network learns it by heart.
    _zooms = True

    def __init__(
        self,
        images: PathLike,
        masks: PathLike,
        patch: Sequence[int | None] | None = None,
        *,
        mapping: Mapping[Any, int | None] | None = None,
        names: Iterable[str] | None = None,
        augment: bool | Transform = False,
        rare: bool | None = None,
        transform: Transform | None = None,
        time_axis: int | None = -2,
    ) -> None:
        inputs, targets = open_pairs(images, masks, names, mapping)
        self.names, self.mapping = inputs.names, targets.mapping
        if mapping is None:
            print(describe_mapping(self.mapping), "Pass mapping= to change that.")
        is_partial = targets.sizes_differ or None in self.mapping.values()
        super().__init__(
            inputs,
            targets,
            patch,
            augment=augment,
            ignore=UNLABELLED if is_partial else None,
            rare=rare,
            transform=transform,
            time_axis=time_axis,
        )

    def livefit_mapping(self) -> list[Any]:
        return list(self.mapping.items())
