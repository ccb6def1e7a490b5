"""Tiles of periodic fields, for learning one set of fields from another."""

import inspect
import math
import pkgutil
from collections import OrderedDict
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import product
from threading import Lock
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livefit import norms
from livefit.arrays.lazy import LazyArray
from livefit.arrays.opening import open_array
from livefit.datasets.augmentation import Orientation
from livefit.datasets.base import IndexedDataset
from livefit.datasets.periodic.options import Pattern, checked_fields, whole
from livefit.errors import DataError, OptionError
from livefit.files import PathLike

Norm = Callable[..., Any]
Norms = Sequence[Norm | str | None] | Norm | str | None

_KEPT_AS_GIVEN = (
    *("in_norms", "tgt_norms", "in_vectors", "tgt_vectors"),
    *("augment", "crop", "pad", "scale_factor", "rank", "world_size"),
)

_BUILT_IN = [f"livefit.norms.{name}" for name in norms.__all__]
# torch's functions have no `undo`, so these names stand for livefit's versions.
_TORCH = {f"torch.{name}": name for name in ("log", "log1p", "exp", "expm1", "asinh")}
_MAP2MAP = {"cosmology.dis": "displacement", "cosmology.vel": "velocity"}
Window = tuple[tuple[int, int], ...]
"""(start, stop) along each axis of space, which may reach beyond the field."""

_OPEN_FILES = 64  # each holds a descriptor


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
        if side not in ("in", "tgt"):
            raise OptionError(f"side must be 'in' or 'tgt', but is {side!r}.")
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
        crop = self._tiling(self._own[0][1])[0]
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
        tiles = [math.prod(self._tiling(size)[1]) for _, size in simulations]
        self._all, self._own = simulations, simulations[rank::ranks]
        self._ends = np.cumsum(tiles[rank::ranks])
        # A rank with fewer tiles starts over, so that all take the same number of steps.
        self._length = max(sum(tiles[each::ranks]) for each in range(ranks))

    def _tiling(self, size: tuple[int, ...]) -> tuple[tuple[int, ...], list[int]]:
        """Return the size of a tile, and the number of tiles along each axis."""
        crop = tuple(map(min, self.crop or size, size))
        return crop, [math.ceil(length / step) for length, step in zip(size, crop, strict=True)]

    def _locate(self, index: int) -> tuple[int, Window]:
        index %= int(self._ends[-1])
        number = int(np.searchsorted(self._ends, index, side="right"))
        size = self._own[number][1]
        crop, counts = self._tiling(size)
        cells = np.unravel_index(index - (self._ends[number - 1] if number else 0), counts)
        # The last tile is moved back to end with the field.
        stops = map(min, ((np.array(cells) + 1) * crop).tolist(), size)
        return number, tuple((stop - step, stop) for stop, step in zip(stops, crop, strict=True))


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


def find_norm(norm: Norm | str | None) -> Norm | None:
    found = _resolve_norm(norm) if isinstance(norm, str) else norm
    if found is not None and not callable(found):
        raise OptionError(f"A norm is a function, its dotted name or None, but got {norm!r:.60}.")
    return found


def apply_norm(norm: Norm | None, field: Tensor, *, undo: bool = False) -> Tensor:
    """Apply or undo a norm. The norm may change `field` in place."""
    if norm is None:
        return field
    name = getattr(norm, "__name__", norm)
    if undo and not _can_undo(norm):
        raise OptionError(
            f"The norm {name} cannot be undone. Give it an argument undo=False, or use one of "
            "livefit.norms."
        )
    result = norm(field, undo=True) if undo else norm(field)
    normed = field if result is None else torch.as_tensor(result, dtype=field.dtype)
    if normed.shape != field.shape:
        raise DataError(
            f"The norm {name} turned a field of shape {tuple(field.shape)} into "
            f"{tuple(normed.shape)}. Make it return the same shape, or work in place."
        )
    return normed


def _resolve_norm(name: str) -> Any:
    if name in _TORCH:
        return getattr(norms, _TORCH[name])
    if name in _MAP2MAP and getattr(find_spec("cosmology"), "origin", None) is None:
        return getattr(norms, _MAP2MAP[name])
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        close = get_close_matches(f"livefit.norms.{name.rpartition('.')[2]}", _BUILT_IN, 1, 0.9)
        advice = f"Did you mean {close[0]}?" if close else f"Built in are {', '.join(_BUILT_IN)}."
        raise OptionError(f"The norm {name!r} cannot be found ({error}). {advice}") from error


def _can_undo(norm: Norm) -> bool:
    try:
        return "undo" in inspect.signature(norm).parameters
    except ValueError:  # a function written in C has no signature
        return False


class WindowReader:
    """A reader that caches the most recent windows, up to `limit` bytes in each process."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held = limit, 0
        self._windows: OrderedDict[tuple[str, Window], NDArray[np.float32]] = OrderedDict()
        self._open = lru_cache(_OPEN_FILES)(open_array)
        self._lock = Lock()

    def read(self, file: str, window: Window, scale: int = 1) -> NDArray[np.float32]:
        """Read a window, upsampled `scale` times, as a new array of shape (C, *space)."""
        if scale == 1:
            return self._cached(file, window)
        # The outermost fine cells lie between the window's edge and the next coarse cell.
        coarse = self._cached(file, tuple((start - 1, stop + 1) for start, stop in window))
        mode = ("linear", "bilinear", "trilinear")[len(window) - 1]
        fine = torch.nn.functional.interpolate(torch.from_numpy(coarse)[None], None, scale, mode)
        inside: Any = (0, slice(None), *[slice(scale, -scale)] * len(window))
        return fine.numpy()[inside].copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowReader, (self.limit,)

    def _cached(self, file: str, window: Window) -> NDArray[np.float32]:
        key = file, window
        with self._lock:
            if key in self._windows:
                self._windows.move_to_end(key)
                return self._windows[key].copy()
        values = _read_periodic(self._open(file), window)
        with self._lock:
            if values.nbytes <= self.limit and key not in self._windows:
                self._windows[key] = values.copy()
                self.held += values.nbytes
                while self.held > self.limit:
                    self.held -= self._windows.popitem(last=False)[1].nbytes
        return values


def _read_periodic(array: LazyArray, window: Window) -> NDArray[np.float32]:
    values = np.empty((array.shape[0], *(stop - start for start, stop in window)), np.float32)
    axes = [_pieces(*side, size) for side, size in zip(window, array.shape[1:], strict=True)]
    for pieces in product(*axes):
        source, place = zip(*pieces, strict=True)
        values[:, *place] = array.read((slice(0, len(values)), *source))
    return values


def _pieces(start: int, stop: int, size: int) -> list[tuple[slice, slice]]:
    """Cut a range where it wraps around. Return each piece's slice of the field and the window."""
    pieces = []
    for origin in range(start - start % size, stop, size):
        first, last = max(start, origin), min(stop, origin + size)
        pieces.append((slice(first - origin, last - origin), slice(first - start, last - start)))
    return pieces
