"""Patches cut from the same place in an input and a target array, or in images and masks."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import psutil
import torch
from torch import Tensor

from livefit.arrays.channels import open_input
from livefit.arrays.classes import UNLABELLED
from livefit.arrays.images.masks import describe_mapping
from livefit.arrays.lazy import Box
from livefit.arrays.numbers import plain
from livefit.arrays.opening import open_array
from livefit.arrays.placing import Placed
from livefit.datasets import pairing
from livefit.datasets.augmentation import (
    Orientation,
    Transform,
    draw_zoom,
    padded,
    transformed,
    zoomed,
)
from livefit.datasets.base import IndexedDataset, Subset
from livefit.datasets.held_out import held_out
from livefit.datasets.label_places import Places, assumed_mark, find_places
from livefit.datasets.masking import Masking
from livefit.datasets.on_device import DevicePairs
from livefit.datasets.patches import WHOLE, Region, checked_patch
from livefit.files import PathLike
from livefit.hooks import Axes, Cutting, Facts
from livefit.runs.upgrade import upgraded_pairs

Pair = tuple[Tensor, Tensor]
_SHARE_OF_FREE_MEMORY = 0.25


class PairedDataset(IndexedDataset[Pair]):
    """Patches of two arrays, as (input, target) float32 tensors of shape (C, *patch).

    Values keep their raw units. The patches lie on a grid that covers all the data. For training,
    the same number of patches is drawn at random positions.

    Args:
        inputs: An array or a path, of shape (H, W), (N, H, W) or (N, C, H, W). A list of paths
            or lazy arrays gives a channel for each, placed on the grid of the first.
        targets: An array or a path that differs from `inputs` at most in its channels. If both
            have line numbers and times, it is placed by those, and may cover only a part.
        patch: The patch size. One number takes single traces, two cut patches from sections, and
            three read a 3-D array as one volume. A size of None spans its axis. No patch at all
            takes whole sections, unless a `UNet` with classes plans one.
        augment: Whether to flip and swap the spatial axes at random. Time is never changed. It
            may also be a function like `transform`, for training alone.
        fill: The target where a trace is missing or a sample is not finite; the input is 0 there.
            `UNet` and `Supervised` keep NaN targets out of the loss, the metrics and the scaling.
        ignore: The target of samples that have no label, such as 255. It becomes `fill`, patches
            are drawn where the labels are, and `split` puts labels in both parts.
        rare: Whether to draw patches of rare classes more often. None leaves it to the plan.
        transform: A function from (input, target) to a new pair, for training and validation.
            Its random numbers from torch, NumPy and Python are seeded for each sample.
        time_axis: The axis of a sample that is time, counted from the end, or None if none is.
        pad: Whether to pad samples to `patch` where the data is smaller, so that surveys of any
            size can be joined. The padding has the input 0 and the target `fill`.

    Example:
        >>> data = lf.PairedDataset(original, lf.envelope(original), patch=(8, 16))
        >>> len(data), tuple(data[0][0].shape)
        (40, (1, 8, 16))
    """

    ignore: float | None = None
    transform: Transform | None = None
    rare: bool | None = None
    pad = _zooms = _repeats_edges = False
    _places: Places | None = None

    def __init__(
        self,
        inputs: Any,
        targets: Any,
        patch: Sequence[int | None] | None = None,
        *,
        augment: bool | Transform = False,
        fill: float = math.nan,
        ignore: float | None = None,
        rare: bool | None = None,
        transform: Transform | None = None,
        time_axis: int | str | None = "auto",
        pad: bool = False,
    ) -> None:
        self.inputs, self.targets = open_input(inputs), open_array(targets)
        self.patch, self.fill = checked_patch(patch), float(fill)
        self.augment = augment if callable(augment) else bool(augment)
        placed, self._is_aligned = pairing.aligned(self.inputs, self.targets), True
        ignore = self.targets.unlabelled if ignore is None else ignore
        if ignore is None and isinstance(placed, Placed) and placed.has_holes:
            ignore = math.nan
        self.ignore, self.rare, self.transform, self.pad = plain(ignore), rare, transform, pad
        self.random_positions = self._stays_on_grid = False
        sections, _ = pairing.paired_sections(self.inputs, placed, self.patch)
        self.region: Region = tuple((0, size) for size in (sections.count, *sections.space))
        self._derive()
        self._given_time_axis = pairing.check_options(self, plain(time_axis))
        self._find_places()
        self._masking.count()

    @property
    def patch_shape(self) -> tuple[int, ...]:
        """A sample's shape without its channels: `patch`, clipped to the data unless `pad`."""
        cut = self._grid.shape[self._takes_traces :]
        sizes = zip(self.patch if self.pad and self.patch else cut, cut, strict=True)
        return tuple(size if wanted == WHOLE else wanted for wanted, size in sizes)

    @property
    def time_axis(self) -> int:
        """The time axis of a sample, counted from the end.

        Unless it was given, it is the last axis, or the one that the targets are an envelope
        along, or the one that the inputs call "time", or the rows of images.
        """
        if isinstance(self._given_time_axis, int):
            return self._given_time_axis
        return pairing.time_axis_of(self.inputs, self.targets, len(self.patch_shape))

    def within(self, region: Region) -> Self:
        """Restrict the patches to a (start, stop) for the sections and each spatial axis."""
        return self._changed(region=plain(region))

    def positioned(self, *, random: bool) -> Self:
        """Return the same data with random positions, or else on the grid and not augmented."""
        is_random = random and not self._stays_on_grid
        return self._changed(random_positions=is_random, augment=random and self.augment)

    def get_subset(self, indices: Iterable[int] | slice) -> Subset[Pair]:
        """Select patches by indices, a slice or a mask. They stay on the grid in training."""
        return Subset(self._changed(random_positions=False, _stays_on_grid=True), indices)

    def __len__(self) -> int:
        return self._grid.count

    def __getitem__(self, index: int) -> Pair:
        return self._read(*self._grid.place(index, random=self.random_positions))

    def livefit_cutting(self, dims: int | None, indices: Sequence[int] | None) -> Cutting | None:
        if not self._is_ours:
            return None
        data = self._in_dimensions(dims)
        if dims not in (None, len(data.patch_shape)):
            return None
        return Cutting(
            space=tuple(stop - start for start, stop in data.region[-len(data.patch_shape) :]),
            shape=data.patch_shape,
            is_open=self.patch is None and not (callable(self.augment) or self.transform),
            time_axis=data.time_axis,
            rare=self.rare,
            augments=self.augment is True,
            recut=partial(self._recut, indices),
            held_out=partial(held_out, self, indices),
        )

    def livefit_axes(self) -> Axes:
        names = ["space"] * len(self.patch_shape)
        if self._given_time_axis is not None:
            names[self.time_axis] = "time"
        axes = Axes(names=["batch", "channel", *names], patch=self.patch_shape)
        if self._grid.shape[self.time_axis] != self._inputs.space[self.time_axis]:
            axes["whole_traces"] = False
        return axes

    def livefit_sample_name(self, index: int) -> str | None:
        if type(self).__len__ is not PairedDataset.__len__:  # a subclass numbers them otherwise
            return None
        return self._section_name(self._grid.place(index, random=False)[0])

    def livefit_times(self) -> tuple[float, float] | None:
        return self.inputs.time_base

    def livefit_facts(self) -> Facts:
        return Facts(unlabelled=self.ignore)

    def livefit_with_whole_traces(self) -> Self:
        if self.patch is None or self.patch[self.time_axis] >= self._inputs.space[self.time_axis]:
            return self
        patch = list(self.patch)
        patch[self.time_axis] = WHOLE
        return self._changed(patch=tuple(patch))

    def livefit_is_plain(self) -> bool:
        is_computed = self.inputs.is_computed or self.targets.is_computed
        has_users_code = is_computed or callable(self.augment) or self.transform is not None
        return self._is_ours and not has_users_code

    def livefit_batch_reader(self) -> Callable[[Iterable[int]], list[Tensor]] | None:
        is_as_cut = self.livefit_is_plain() and not (self.augment or self.pad)
        return self._read_batch if is_as_cut else None

    def livefit_on_device(self, device: str) -> DevicePairs | str:
        if not self._is_ours or callable(self.augment) or self.transform or self.pad:
            return "it takes a PairedDataset with no transform, pad or function for augment."
        channels = self._inputs.channels + self._targets.channels
        needed = 4 * channels * len(range(*self.region[0])) * math.prod(self._inputs.space)
        free = (
            torch.cuda.mem_get_info()[0] if device == "cuda" else psutil.virtual_memory().available
        )
        if needed > _SHARE_OF_FREE_MEMORY * free:
            return f"it needs {needed} bytes, too many of the {free} that are free."
        return DevicePairs(self, device)

    @property
    def _is_ours(self) -> bool:
        return type(self).__module__.startswith("livefit.")

    def _read(self, number: int, box: Box, gap: float = 0, core: Box | None = None) -> Pair:
        """Read a sample. Outside `core`, it has no targets."""
        inputs, targets = self._inputs.sample(number, box), self._targets.sample(number, box)
        self._masking.apply(inputs, targets, number, box, gap)
        if core is not None:
            scored, targets = targets, np.full_like(targets, self.fill)
            targets[:, *core] = scored[:, *core]
        if self._takes_traces:
            inputs, targets = inputs[:, 0], targets[:, 0]
        orientation, zoom = self._draw_changes()
        if orientation:
            inputs, targets = orientation.apply(inputs), orientation.apply(targets)
        if self.pad:
            inputs = padded(inputs, self.patch_shape, None if self._repeats_edges else 0)
            targets = padded(targets, self.patch_shape, self.fill)
        pair = torch.from_numpy(inputs), torch.from_numpy(targets)
        if zoom is not None:
            images, masks = zoomed(pair[0][None], pair[1][None], zoom[None])
            pair = images[0], masks[0]
        for change in filter(callable, (self.augment, self.transform)):
            pair = transformed(change, pair)
        return pair

    def _draw_changes(self) -> tuple[Orientation | None, Tensor | None]:
        if self.augment is not True or self._takes_traces:
            return None, None
        time = self.time_axis
        orientation = Orientation.draw(
            self._grid.shape, [time] * (self._given_time_axis is not None)
        )
        return orientation, draw_zoom(time) if self._zooms and len(self._grid.shape) == 2 else None

    def _read_batch(self, indices: Iterable[int]) -> list[Tensor]:
        """Read the batch that collating the samples would give, copying each patch only once."""
        places = [self._grid.place(index, random=self.random_positions) for index in indices]
        pair = [each.batch(places, self._grid.shape) for each in (self._inputs, self._targets)]
        self._masking.apply_to_batch(pair[0], pair[1], places)
        return [torch.from_numpy(each[:, :, 0] if self._takes_traces else each) for each in pair]

    def __repr__(self) -> str:
        positions = "at random positions" if self.random_positions else "on a grid"
        region = ", ".join(f"{start}:{stop}" for start, stop in self.region)
        kinds = "augmented " * bool(self.augment) + "labelled " * bool(self._places)
        patches = f"{len(self)} {kinds}patches"
        shape = " × ".join(map(str, self.patch_shape))
        return f"<{type(self).__name__}: {patches} of {shape} {positions}, in [{region}]>"

    def __getstate__(self) -> dict[str, object]:
        """Keep the arguments and the region. Runs store these attributes, so never rename one."""
        derived = ("_inputs", "_targets", "_takes_traces", "_grid", "_masking")
        state = {name: value for name, value in vars(self).items() if name not in derived}
        return {**state, "warned": self._masking.has_warned}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(upgraded_pairs(state))
        has_warned = vars(self).pop("warned")
        self._derive()
        self._masking.has_warned = has_warned

    def _section_name(self, number: int) -> str | None:
        if not self._inputs.leading or self._inputs.dims == 1:
            return None
        if self.inputs.of_images:
            return self.inputs.of_images[number]
        if (lines := self.inputs.numbers_along(0)) is not None:
            return f"{self.inputs.axes[0]} {lines[number]:.12g}"
        return f"{'volume' if self._inputs.dims == 3 else 'section'} {number}"

    def _find_places(self) -> None:
        mark = self.ignore if self.ignore is not None else assumed_mark(self._targets)
        if mark is not None or self.rare:
            self._places = find_places(self._targets, self.time_axis, mark, always=bool(self.rare))
            self._derive()

    def _recut(
        self, indices: Any, patch: Any = None, rare: bool = False, zoom: bool | None = None
    ) -> Any:
        sections = self._whole_sections(indices)
        data = self._changed(_zooms=self._zooms if zoom is None else zoom)
        if sections is None or (self._stays_on_grid and not patch):
            return data if indices is None else Subset(data, indices)
        if patch:
            data = data._in_dimensions(len(patch))
            pad = any(np.less([b - a for a, b in data.region[1:]], patch))
            data = data._changed(patch=patch, pad=pad, _repeats_edges=True, _stays_on_grid=False)
        if rare:
            data = data._changed(rare=True)
            data._find_places()
        data = data.positioned(random=True)
        return data if indices is None else data._only(sections)

    def _in_dimensions(self, dims: int | None) -> Self:
        """With no patch, a cube is a stack of sections, unless a 3-D model is to take it."""
        if dims != 3 or self.patch is not None or {self.inputs.ndim, self.targets.ndim} != {3}:
            return self
        volume = copy.copy(self)
        vars(volume).update(patch=(WHOLE,) * 3, region=((0, 1), *self.region), _places=None)
        volume._derive()
        volume._find_places()
        return volume

    def _whole_sections(self, indices: Sequence[int] | None) -> list[int] | None:
        """Return the sections that these patches make up, or None if they leave parts out."""
        numbers = self._grid.sections()
        chosen = numbers if indices is None else numbers[np.asarray(indices, np.intp)]
        sections = np.unique(chosen)
        return sections.tolist() if np.isin(numbers, sections).sum() == len(chosen) else None

    def _only(self, sections: Sequence[int]) -> IndexedDataset[Pair]:
        if self._places is None:
            return Subset(self, np.isin(self._grid.sections(), sections))
        # Patches are drawn around any label, whatever their index.
        anchors, classes = self._places["anchors"], self._places["classes"]
        kept = np.isin(anchors[:, 0], sections)
        return self._changed(
            _places=self._places | {"anchors": anchors[kept], "classes": classes[kept]}
        )

    def _derive(self) -> None:
        targets = pairing.aligned(self.inputs, self.targets) if self._is_aligned else self.targets
        self._inputs, self._targets = pairing.paired_sections(self.inputs, targets, self.patch)
        self._grid, self._takes_traces = pairing.grid_of(
            self.region, self.patch, self._places, bool(self.rare)
        )
        self._masking = Masking(self._inputs, self._targets, self.fill, self.ignore)

    def _changed(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        other._derive()
        other._masking = self._masking  # one warning serves all the parts
        return other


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
        inputs, targets = pairing.open_pairs(images, masks, names, mapping)
        self.names, self.mapping = inputs.names, targets.mapping
        if mapping is None:
            print(describe_mapping(self.mapping), "Pass mapping= to change that.")
        ignore = UNLABELLED if targets.sizes_differ or None in self.mapping.values() else None
        options: Any = {"augment": augment, "rare": rare, "transform": transform}
        super().__init__(inputs, targets, patch, ignore=ignore, time_axis=time_axis, **options)

    def livefit_facts(self) -> Facts:
        return Facts(list(self.mapping.items()), self.ignore)
