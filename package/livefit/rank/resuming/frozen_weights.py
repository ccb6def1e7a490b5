"""Leaving out of a checkpoint the frozen weights that are still as the job's files have them."""

import zipfile
import zlib
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
import torch

from livefit.errors import FormatError
from livefit.files import read_json, sync_to_disk, write_json
from livefit.rank.resume_state import Checkpoint

KEY: Final = "livefit_frozen"
_INDEX = "frozen.json"
_WORTH_BYTES = 2**20
_IN_ITS_PLACE = "This weight is stored with the run's job. Use run.checkpoint_path()."


class Stored(NamedTuple):
    """Where a job's files hold a weight."""

    file: str
    offset: int
    dtype: str
    shape: list[int]
    checksum: int

    @classmethod
    def of(cls, weight: torch.Tensor, file: str, offset: int) -> "Stored":
        return cls(file, offset, str(weight.dtype), list(weight.shape), checksum(weight))

    def read(self, job: Path) -> torch.Tensor:
        weight = torch.empty(self.shape, dtype=getattr(torch, self.dtype.removeprefix("torch.")))
        try:
            content = np.load(job / self.file, mmap_mode="r")
            _bytes_of(weight)[:] = content[self.offset : self.offset + weight.nbytes]
            is_whole = checksum(weight) == self.checksum
        except (FileNotFoundError, ValueError, EOFError):
            is_whole = False
        if not is_whole:
            raise FormatError(
                f"{job / self.file} holds frozen weights of this checkpoint, and is missing or "
                "damaged. Restore it from a copy. To move one checkpoint, copy the file that "
                "run.checkpoint_path() gives."
            )
        return weight


def note_frozen(weights: dict[str, Stored], job: Path) -> None:
    if weights:
        write_json(job / _INDEX, weights)


class FrozenWeights:
    def __init__(self, job: Path) -> None:
        self._job = job
        self._stored = {name: Stored(*e) for name, e in (read_json(job / _INDEX) or {}).items()}
        self._unsynced = {each.file for each in self._stored.values()}

    def leave_out(self, content: Checkpoint) -> Checkpoint:
        weights = copy(content["state_dict"])
        same = {
            name: stored
            for name, stored in self._stored.items()
            if is_dense(weight := weights.get(name)) and Stored.of(weight, *stored[:2]) == stored
        }
        if sum(weights[name].nbytes for name in same) < _WORTH_BYTES:
            return content
        weights.update(dict.fromkeys(same, _IN_ITS_PLACE))
        places = {name: list(stored) for name, stored in same.items()}
        return content | {"state_dict": weights, KEY: places}

    def sync(self) -> None:
        """A checkpoint survives a power cut only if these files do."""
        while self._unsynced:
            sync_to_disk(self._job / self._unsynced.pop())


def are_left_out(checkpoint: Path) -> bool:
    """Tell without unpickling it."""
    with zipfile.ZipFile(checkpoint) as archive:
        pickles = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        return KEY.encode() in archive.read(next(pickles))


def put_back(content: Checkpoint, checkpoint: Path) -> Checkpoint:
    for name, stored in content.pop(KEY, {}).items():
        content["state_dict"][name] = Stored(*stored).read(checkpoint.parents[1] / "job")
    return content


def is_dense(weight: Any) -> bool:
    """Whether its bytes, its shape and its dtype are all that there is to it."""
    if type(weight) not in (torch.Tensor, torch.nn.Parameter) or weight.layout != torch.strided:
        return False
    return weight.is_contiguous() and not (weight.is_quantized or weight.is_meta)


def checksums(weights: Mapping[str, object]) -> dict[str, int]:
    tensors = {name: each for name, each in weights.items() if type(each) is torch.Tensor}
    strided = {n: e.contiguous() for n, e in tensors.items() if e.layout == torch.strided}
    return {name: checksum(each) for name, each in strided.items() if is_dense(each)}


def checksums_in(content: Checkpoint) -> dict[str, int]:
    """Return those of a checkpoint's weights, without reading the ones that it leaves out."""
    frozen = {name: Stored(*each).checksum for name, each in content.get(KEY, {}).items()}
    return checksums(content["state_dict"]) | frozen


def checksum(weight: torch.Tensor) -> int:
    return zlib.crc32(_bytes_of(weight.detach().cpu()))


def _bytes_of(weight: torch.Tensor) -> Any:
    return weight.reshape(-1).view(torch.uint8).numpy()
