"""Writing an output file atomically, without replacing anything unless asked to."""

import errno
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.lazy import LazyArray
from livefit.arrays.opening import open_array
from livefit.arrays.result import Result
from livefit.arrays.segy_writing import segy_behind, write_segy
from livefit.arrays.summary import size_text
from livefit.arrays.writers import WRITERS, write_zarr
from livefit.arrays.zarr_store import is_one_array
from livefit.errors import DataError, ExistingFileError, OptionError
from livefit.files import PathLike, absolute, appearing_whole, folder_appearing_whole


class Destination:
    """A checked output path. The constructor raises any problem before work is spent."""

    def __init__(
        self, out: PathLike, source: LazyArray, overwrite: bool, inputs: Iterable[Path] = ()
    ) -> None:
        self.path, self._overwrite = absolute(out), overwrite
        check_replaceable(self.path, filter(None, (source.path, *inputs)))
        if (suffix := Path(out).suffix.lower()) not in WRITERS:
            raise OptionError(
                f"Cannot tell a format from {Path(out).name!r}. End it in .npy, .zarr, .h5 or .sgy."
            )
        self._writer = WRITERS[suffix]
        self.is_segy = self._writer is write_segy
        self._segy = segy_behind(source) if self.is_segy else None
        self._check_path_is_free()

    def write(self, result: Result) -> LazyArray:
        is_folder = self._writer is write_zarr
        with explaining_failures(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not is_folder:  # Zarr compresses, so its size is unknown
                self._check_disk_space(result)
            whole = appearing_whole(self.path, exclusive=not self._overwrite)
            try:
                with folder_appearing_whole(self.path) if is_folder else whole as draft:
                    self._writer(result, draft)
                    self._check_path_is_free()
            except FileExistsError:
                self._check_path_is_free()
                raise
        options = self._segy[0].options if self._segy else {}
        written = open_array(
            self.path, **{k: v for k, v in options.items() if k != "sample_format"}
        )
        written.classes = result.classes
        if result.has_class_numbers:
            written.unlabelled = UNLABELLED
        return written

    def _check_path_is_free(self) -> None:
        if self.path.is_dir() and any(self.path.iterdir()) and not is_one_array(self.path):
            raise ExistingFileError(
                f"{self.path} is a folder of other files, such as labels or several arrays, and is "
                "never replaced. Choose another name."
            )
        if self.path.exists() and self.path.is_dir() != (self._writer is write_zarr):
            raise ExistingFileError(
                f"{self.path} is in the way. Remove it, or choose another name."
            )
        if self.path.exists() and not self._overwrite:
            raise ExistingFileError(
                f"{self.path} exists. Choose another name, or pass overwrite=True (--overwrite)."
            )

    def _check_disk_space(self, result: Result) -> None:
        gaps = result.source.gaps if self._segy and not result.fills_gaps else None
        share = 1 if gaps is None else 1 - gaps.mean()
        needed = (4 if self.is_segy else result.dtype.itemsize) * share * math.prod(result.shape)
        usage = shutil.disk_usage(self.path.parent)
        if usage.total and needed > usage.free:
            raise DataError(
                f"{self.path} would take {size_text(needed)}, but its disk has "
                f"{size_text(usage.free)} free. Free some space, or choose another place."
            )


def check_replaceable(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that would replace one of its inputs, or a part of a run or of labels."""
    for given in inputs:
        if _overlap(path, given):
            relation = "is" if path == given or path.is_file() else "overlaps"
            raise ExistingFileError(
                f"{path} {relation} the input {given.name}, which is never replaced. "
                "Choose another name for the output."
            )
    for part in (path, *path.parents):
        is_runs = part.name in _OF_A_RUN and (part.parent / "run.json").is_file()
        if is_runs or (part / "painted" / "zarr.json").is_file():
            what = "a run" if is_runs else "labels"
            raise ExistingFileError(
                f"{part} holds {what}, so nothing is written there. Choose another name."
            )


@contextmanager
def explaining_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise
        raise DataError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Choose another place."
        ) from error


_OF_A_RUN = ("job", "checkpoints", "inbox", "rewinds", "previews", "attempts")
_CANNOT_WRITE = {
    errno.EACCES,
    errno.EDQUOT,
    errno.EEXIST,
    errno.EFBIG,
    errno.ENOSPC,
    errno.ENOTDIR,
    errno.EROFS,
}


def _overlap(output: Path, given: Path) -> bool:
    if output.is_relative_to(given) or given.is_relative_to(output):
        return True
    return output.exists() and given.exists() and output.samefile(given)
