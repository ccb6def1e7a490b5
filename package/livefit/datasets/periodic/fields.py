"""Tiles of periodic fields, for learning one set of fields from another."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livefit.arrays.numbers import check_choice, whole
from livefit.datasets.augmentation import Orientation
from livefit.datasets.base import IndexedDataset
from livefit.datasets.patches import PatchGrid
from livefit.datasets.periodic.norming import Norm, apply_norm, find_norm
from livefit.datasets.periodic.options import Pattern, checked_fields
from livefit.datasets.periodic.windows import Window, WindowReader
from livefit.errors import DataError, OptionError
from livefit.files import PathLike

Norms = Sequence[Norm | str | None] | Norm | str | None

_KEPT_AS_GIVEN = (
    *("in_norms", "tgt_norms", "in_vectors", "tgt_vectors"),
    *("augment", "crop", "pad", "scale_factor", "rank", "world_size"),
)


class FieldDataset(IndexedDataset[tuple[Tensor, Tensor]]):
    """Tiles of periodic fields, as (inputs, targets) pairs of float32 tensors.

    The fields of each side are concatenated as channels.

    Args:
        in_patterns: One glob or list of files for each input field. Files have shape (C, *space),
            and a glob's files are paired by sorted name.
        tgt_patterns: The same for each target field.
        in_norms: One norm for each input field, or one for all. A norm is a function such as those
            in `livefit.norms`, its dotted name, or None.
        tgt_norms: The same for the target fields.
        augment: Whether to flip and swap axes at random, turning vector fields with them.
        crop: The tile size in input cells, as one number or one per axis. None takes whole fields.
        pad: The input cells to add at both ends of each axis, wrapping around. Targets get none.
        scale_factor: How many times finer the targets are. The input is upsampled to match.
        cache: How many bytes of recently read tiles each process keeps. True means 1 GiB.
        div_data: Whether to give each rank its own files.
        rank: This process's rank, for `div_data`. Leave it out in a run, which fills it in.
        world_size: The number of ranks, given together with `rank`.
        in_vectors: Whether each input field is a vector. With `augment`, it must be said of a field
            that has one channel for each dimension.
        tgt_vectors: The same for the target fields.

    Example:
        >>> np.save("density-0.npy", np.ones((1, 16, 16)))
        >>> np.save("velocity-0.npy", np.ones((2, 16, 16)))
        >>> data = lf.FieldDataset(["density-*.npy"], ["velocity-*.npy"], crop=8, pad=2)
        >>> [tuple(side.shape) for side in data[0]]
        [(1, 12, 12), (2, 8, 8)]
    """

    def __init__(
        self,
        in_patterns: Sequence[Pattern] | PathLike,
        tgt_patterns: Sequence[Pattern] | PathLike,
        in_norms: Norms = None,
        tgt_norms: Norms = None,
        augment: bool = False,
        crop: int | Sequence[int] | None = None,
        pad: int | Sequence[int] = 0,
        scale_factor: int = 1,
        cache: bool | int = False,
        div_data: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        in_vectors: Sequence[bool | None] | bool | None = None,
        tgt_vectors: Sequence[bool | None] | bool | None = None,
    ) -> None:
        found = checked_fields(locals())
        inputs, functions = found.inputs, list(map(find_norm, found.norms))
        self.in_norms, self.tgt_norms = functions[:inputs], functions[inputs:]
        self.in_chan, self.tgt_chan = found.channels[:inputs], found.channels[inputs:]
        self.in_vectors, self.tgt_vectors = found.vectors[:inputs], found.vectors[inputs:]
        self.crop, self.pad, self.ndim = found.crop, found.pad, len(found.pad)
        self.scale_factor, self._reader = int(scale_factor), WindowReader(found.cache_bytes)
        self.augment, self.div_data, self._is_training = bool(augment), bool(div_data), True
        self.rank, self.world_size = _rank_and_size(rank, world_size) if div_data else (None, None)
        self._assign_files(list(zip(zip(*found.files, strict=True), found.sizes, strict=True)))

    @property
    def in_files(self) -> list[tuple[str, ...]]:
        """For each simulation in this dataset, the file of each input field."""
        return [files[: len(self.in_chan)] for files, _ in self._own]

    @property
    def tgt_files(self) -> list[tuple[str, ...]]:
        """For each simulation in this dataset, the file of each target field."""
        return [files[len(self.in_chan) :] for files, _ in self._own]

    def undo_norms(self, fields: Tensor, side: str = "tgt") -> Tensor:
        """Convert normalised fields back to the units of the files.

        Args:
            fields: One sample or a batch. It is not modified.
            side: "tgt" for a target or a prediction, or "in" for an input.

        Returns:
            A new tensor of the same shape.
        """
        check_choice("side", side, "in", "tgt")
        channels, norms = getattr(self, f"{side}_chan"), getattr(self, f"{side}_norms")
        fields = torch.as_tensor(fields)
        if fields.ndim == self.ndim + 2:
            return torch.stack([self.undo_norms(sample, side) for sample in fields])
        if fields.ndim != self.ndim + 1 or len(fields) != sum(channels):
            raise DataError(
                f"Expected {sum(channels)} channels of {self.ndim}-D fields, but got shape "
                f"{tuple(fields.shape)}. Check that side={side!r} is the right one."
            )
        parts = fields.clone().split(channels)
        return torch.cat(list(map(partial(apply_norm, undo=True), norms, parts)))

    def positioned(self, *, random: bool) -> Self:
        other = object.__new__(type(self))  # `copy.copy` would open every file again
        vars(other).update(vars(self))
        other._is_training = random
        return other

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        number, tile = self._locate(range(len(self))[index])
        files, inputs, scale = self._own[number][0], len(self.in_chan), self.scale_factor
        padded = tuple((a - pad, b + pad) for (a, b), pad in zip(tile, self.pad, strict=True))
        fine = tuple((start * scale, stop * scale) for start, stop in tile)
        fields = [self._reader.read(file, padded, scale) for file in files[:inputs]]
        fields += [self._reader.read(file, fine) for file in files[inputs:]]
        if self.augment and self._is_training:
            lengths = list(zip(fields[0].shape[1:], fields[-1].shape[1:], strict=True))
            turn = Orientation.draw([lengths.index(each) for each in lengths])
            vectors = self.in_vectors + self.tgt_vectors
            fields = [turn.apply(f, vector=v) for f, v in zip(fields, vectors, strict=True)]
        norms = self.in_norms + self.tgt_norms
        normed = list(map(apply_norm, norms, map(torch.from_numpy, fields)))
        return torch.cat(normed[:inputs]), torch.cat(normed[inputs:])

    def __repr__(self) -> str:
        crop = _grid(self._own[0][1], self.crop).shape
        inputs = [(size + 2 * pad) for size, pad in zip(crop, self.pad, strict=True)]
        first, second = (
            " × ".join(map(str, [sum(channels), *(size * self.scale_factor for size in space)]))
            for channels, space in ((self.in_chan, inputs), (self.tgt_chan, crop))
        )
        return f"<FieldDataset: {len(self)} tiles of {len(self._own)} boxes, {first} → {second}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle the files and not the globs, so that a resumed run finds the same data."""
        if type(self) is not FieldDataset:
            return super().__reduce_ex__(protocol)
        fields = list(zip(*(files for files, _ in self._all), strict=True))
        arguments = {name: getattr(self, name) for name in _KEPT_AS_GIVEN}
        # Undivided data must stay undivided, even when it is unpickled in a process group.
        arguments.update(cache=self._reader.limit, div_data=self.rank is not None)
        sides = fields[: len(self.in_chan)], fields[len(self.in_chan) :]
        state = {"div_data": self.div_data, "_is_training": self._is_training}
        return partial(FieldDataset, **arguments), sides, state

    def _split(self, cut: Callable[[int, str], Sequence[Sequence[int]]]) -> tuple[Self, Self]:
        """Hold out whole files, since padded tiles overlap their neighbours."""
        training, validation = self.positioned(random=True), self.positioned(random=False)
        blocks = cut(len(self._all), "sets of files")
        for part, block in zip((training, validation), blocks, strict=True):
            part._assign_files([self._all[number] for number in block])
        return training, validation

    def livefit_is_share(self) -> bool:
        return (self.world_size or 1) > 1

    def livefit_file_numbers(self) -> NDArray[np.intp] | None:
        """With `div_data`, return the number of the set of files that each sample is cut from."""
        if self.livefit_is_share():
            raise OptionError(
                f"This FieldDataset holds only the files of rank {self.rank} of {self.world_size}, "
                "and every rank would get it. Leave rank and world_size out: the run fills them in."
            )
        if not self.div_data:
            return None
        return np.searchsorted(self._ends, np.arange(len(self)) % self._ends[-1], side="right")

    def _assign_files(self, simulations: list[tuple[tuple[str, ...], tuple[int, ...]]]) -> None:
        rank, ranks = self.rank or 0, self.world_size or 1
        if len(simulations) < ranks:
            raise DataError(
                f"div_data cannot give each of {ranks} ranks its own files: there are only "
                f"{', '.join(files[0] for files, _ in simulations)}. Leave div_data out."
            )
        tiles = [_grid(size, self.crop).count for _, size in simulations]
        self._all, self._own = simulations, simulations[rank::ranks]
        self._ends = np.cumsum(tiles[rank::ranks])
        # A rank with fewer tiles starts over, so that all take the same number of steps.
        self._length = max(sum(tiles[each::ranks]) for each in range(ranks))

    def _locate(self, index: int) -> tuple[int, Window]:
        index %= int(self._ends[-1])
        number = int(np.searchsorted(self._ends, index, side="right"))
        grid = _grid(self._own[number][1], self.crop)
        _, box = grid.place(index - int(self._ends[number]), random=False)  # counted from its end
        return number, tuple((side.start, side.stop) for side in box)


@lru_cache
def _grid(size: tuple[int, ...], crop: tuple[int, ...] | None) -> PatchGrid:
    return PatchGrid(tuple((0, length) for length in (1, *size)), crop)


def _rank_and_size(rank: Any, world_size: Any) -> tuple[int | None, int | None]:
    """Return the rank and world size as given, or else from this process's group.

    Both are None if they are left to the run.
    """
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = torch.distributed.get_rank() if rank is None else rank
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
    if rank is None and world_size is None:
        return None, None
    if None in (rank, world_size) or whole("rank", rank, 0) >= whole("world_size", world_size, 1):
        raise OptionError(
            f"rank must be below world_size, but they are {rank} and {world_size}. Give both, or "
            "leave both to the run."
        )
    return int(rank), int(world_size)
