"""Writing and reading Lightning's checkpoint files."""

import pickle
from collections import OrderedDict
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, Any

import cloudpickle
import numpy as np
import torch

from livefit.loading.samples import parts_of
from livefit.pickling.compat import live_classes
from livefit.pickling.picklers import Definitions, Unpickler, dumps, loads
from livefit.rank.resume_state import Checkpoint
from livefit.rank.resuming.frozen_weights import put_back

_PLAIN = (type(None), bool, int, float, str, torch.Tensor, torch.nn.Parameter)
_MOST_PINNED = 2**31  # bytes; torch never gives pinned memory back


def write_checkpoint(checkpoint: Checkpoint, file: IO[bytes], *, weights_only: bool) -> None:
    """With `weights_only`, all but plain values are stored as bytes, so that torch can load the
    file without unpickling.
    """
    content = dict(checkpoint)
    if weights_only and (other := [key for key in content if not _is_plain(content[key])]):
        pickled = bytearray(dumps({key: content.pop(key) for key in other}))
        content["pickled"] = torch.frombuffer(pickled, dtype=torch.uint8)
    had_sums = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        try:
            torch.save(content, file)
        except (pickle.PicklingError, AttributeError):  # a lambda, or a class made in a function
            file.seek(0)
            file.truncate()
            torch.save(content, file, cloudpickle)
    except RuntimeError as error:  # torch's writer hides that a disk is full
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        raise
    finally:
        torch.serialization.set_crc32_options(had_sums)


def copy_from_gpu(checkpoint: Checkpoint, device: torch.device) -> Callable[[], Checkpoint] | None:
    """Begin a copy that later steps leave alone, and return what waits for it in any thread.

    Return None on a CPU, which has no time to spare, and for what is too odd or large to copy.
    """
    if device.type != "cuda" or not _is_plain(checkpoint):
        return None
    tensors = [each for each in parts_of(checkpoint) if isinstance(each, torch.Tensor)]
    is_sparse = any(each.layout != torch.strided for each in tensors)
    if is_sparse or sum(each.nbytes for each in tensors) > _MOST_PINNED:
        return None
    copies, by_memory = {}, {}
    for each in tensors:  # tied weights stay one
        key = each.data_ptr(), each.shape, each.stride(), each.dtype
        if key not in by_memory:
            by_memory[key] = each.detach().to("cpu", non_blocking=True, copy=True)
        copies[id(each)] = by_memory[key]
    copy, is_done = deepcopy(checkpoint, copies), torch.cuda.Event()
    is_done.record()

    def copied() -> Checkpoint:
        is_done.synchronize()
        return copy

    return copied


def read_plain_values(path: Path, *, mapped: bool = False) -> Checkpoint:
    """Read a checkpoint that was written with `weights_only`. Nothing is unpickled."""
    return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)


def read_checkpoint(
    path: Path, definitions: Callable[[], Definitions], *, mapped: bool = False, whole: bool = True
) -> Checkpoint:
    """`definitions` gives the job's classes from a notebook, which the file names in `__main__`.

    Unless it is to be `whole`, the frozen weights that it leaves out are not fetched.
    """
    reader = SimpleNamespace(Unpickler=Unpickler, __name__="pickle")
    options = {"fallback": cache(definitions), "live": live_classes()}
    content = torch.load(path, "cpu", reader, weights_only=False, mmap=mapped, **options)
    if "pickled" in content:
        content.update(loads(content.pop("pickled").numpy(), device="cpu"))
    return put_back(content, path) if whole else content


@cache
def allow_plain_data() -> None:
    """Let torch's default, which refuses unknown classes, load paths and NumPy's numbers."""
    numbers = [type(np.dtype(code)) for code in "?bBhHiIlLqQefdFDU"]
    builders: list[Any] = [each.__reduce__()[0] for each in (np.float32(), np.zeros(0))]
    torch.serialization.add_safe_globals(
        [type(Path()), PurePosixPath, np.dtype, np.ndarray, *numbers, *builders]
    )


def _is_plain(item: Any) -> bool:
    if type(item) in (dict, OrderedDict):
        return all(map(_is_plain, item.items()))
    if type(item) in (list, tuple):
        return all(map(_is_plain, item))
    return type(item) in _PLAIN
