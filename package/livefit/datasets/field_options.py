"""Checking the options of a `FieldDataset`."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from livefit.arrays.numbers import is_whole
from livefit.errors import OptionError

_CACHE_BYTES = 2**30


def whole(name: str, value: Any, least: int) -> int:
    if not is_whole(value, least):
        raise OptionError(f"{name} must be a whole number, {least} or more, but is {value!r}.")
    return int(value)


def patterns(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | os.PathLike):
        return [value]
    if not isinstance(value, Sequence) or not value:
        raise OptionError(f"{name} must list one glob for each field, but is {value!r:.60}.")
    return list(value)


def one_each(name: str, value: Any, count: int, of: str) -> list[Any]:
    """Return a list of `count` items, repeating `value` if it is a single one."""
    if isinstance(value, str) or not isinstance(value, Sequence | np.ndarray):
        return [value] * count
    if len(value) != count:
        raise OptionError(
            f"{name} has {len(value)} entries, but the number of {of} is {count}. Give one for "
            "each, or one value for all."
        )
    return list(value)


def per_axis(name: str, value: Any, dims: int, least: int) -> tuple[int, ...]:
    return tuple(whole(name, each, least) for each in one_each(name, value, dims, "dimensions"))


def vectors(name: str, value: Any, channels: list[int], dims: int, augment: bool) -> list[bool]:
    given = one_each(name, value, len(channels), "fields")
    flags = []
    for number, (flag, count) in enumerate(zip(given, channels, strict=True)):
        if flag not in (None, True, False) or (flag and count != dims):
            raise OptionError(
                f"{name} is {flag!r} for field {number}, which has {count} channels. Pass False, "
                f"or True for a field with one channel for each of the {dims} dimensions."
            )
        if augment and flag is None and count == dims:
            raise OptionError(
                f"Field {number} of {name} has {count} channels in {dims} dimensions. If they are "
                f"the components of a vector, which augment must turn, pass {name}=True for it. "
                "If they are scalars, such as Vp, Vs and density, pass False."
            )
        flags.append(count == dims if flag is None else bool(flag))
    return flags


def cache_bytes(cache: Any) -> int:
    if isinstance(cache, bool):
        return _CACHE_BYTES * cache
    is_round = isinstance(cache, float) and cache.is_integer()
    return whole("cache, if not True or False,", int(cache) if is_round else cache, 0)


def rank_and_size(rank: Any, world_size: Any) -> tuple[int | None, int | None]:
    """Return the rank and world size as given, or else from this process's group.

    Both are None if they are left to the run.
    """
    import torch  # only here, since `livefit train --check` checks the other options without it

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


def check_augment(augment: bool, dims: int, file: str) -> None:
    if augment and dims == 1:
        raise OptionError(
            f"augment needs 2-D or 3-D fields, but {file} is 1-D, where a scalar "
            "cannot be told from a vector. Leave augment out."
        )
