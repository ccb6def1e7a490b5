"""The folder of a label volume: a Zarr group, and the lock that its writers share."""

import json
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from livefit.arrays.classes import MOST_CLASSES, UNLABELLED
from livefit.arrays.journal import LOCK, finish_cut_write, locked
from livefit.arrays.lazy import CLASSES, MAIN, NO_LABEL
from livefit.errors import DiskFullError, FormatError, LivefitError
from livefit.files import read_json, sync_to_disk, write_json
from livefit.labels.chunks import Changes, Chunks
from livefit.records import Record, validated

FORMAT_VERSION = 1
LAYERS = PAINTED, ACCEPTED = "painted", "accepted"
METADATA = "zarr.json"
_OURS = "livefit_labels"
_MOST_IN_A_CHUNK, _MOST_TRACES = 2**24, 2**30
_Size = Annotated[int, Field(gt=0, lt=2**31)]


class Description(Record):
    format: int
    id: str
    shape: list[_Size] = Field(min_length=2, max_length=3)
    chunk: list[_Size]
    axes: list[str]
    classes: list[str] = Field(max_length=MOST_CLASSES)
    colours: list[Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]]
    first_classes: list[str]
    """Those that it was made with, so that the same call opens it after they were renamed."""
    held_out: list[tuple[int, int, int]] = Field(default_factory=list)
    """The axis, start and stop of each range that is scored and not trained on."""
    survey: int | None = None
    """A checksum of some samples of the survey that it was made for."""

    @model_validator(mode="after")
    def _check_that_it_fits(self) -> Self:
        ndim, is_small = len(self.shape), math.prod(self.shape[:-1]) <= _MOST_TRACES
        rules = {
            "chunk": len(self.chunk) == ndim and math.prod(self.chunk) <= _MOST_IN_A_CHUNK,
            "shape": is_small,
            "axes": len(self.axes) in (0, ndim),
            "colours": len(self.colours) == len(self.classes),
            "classes": len(set(self.classes)) == len(self.classes),
            "held_out": all(e[0] in (0, 1) and 0 <= e[1] < e[2] for e in self.held_out),
        }
        if wrong := [name for name, is_kept in rules.items() if not is_kept]:
            raise ValueError(f"{wrong[0]} does not fit the rest")
        return self


class LabelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settle()
        self.attributes, first = self._read()
        self.layers = {name: Chunks(path / name, first.shape, first.chunk) for name in LAYERS}
        self._is_swept = False

    @staticmethod
    def create(path: Path, description: Description, attributes: dict[str, object]) -> None:
        """Do nothing if another process is first."""
        draft = path.with_name(f".{secrets.token_hex(6)}.draft")
        try:
            with _explained(path):
                for name in LAYERS:
                    (draft / name).mkdir(parents=True)
                    metadata = Chunks(path, description.shape, description.chunk).metadata()
                    metadata |= {"dimension_names": description.axes} if description.axes else {}
                    write_json(draft / name / METADATA, metadata, sync=True)
                (draft / LOCK).write_text(secrets.token_hex(8))
                marks = {MAIN: PAINTED, NO_LABEL: UNLABELLED}
                (draft / METADATA).write_bytes(_metadata(description, attributes | marks))
                sync_to_disk(draft / METADATA)
                sync_to_disk(draft)
                with suppress(OSError):
                    draft.rename(path)
                sync_to_disk(path.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @property
    def description(self) -> Description:
        return self._read()[1]

    @property
    def revision(self) -> bytes:
        """It changes when anyone begins to write. `settled` then waits for the end of that."""
        with suppress(FileNotFoundError):
            return (self.path / LOCK).read_bytes()
        return b""

    def settle(self) -> None:
        """Complete a write that a kill has cut short."""
        with _explained(self.path):
            finish_cut_write(self.path)

    @contextmanager
    def settled(self) -> Iterator[None]:
        self.settle()
        with _explained(self.path), locked(self.path, writing=False):
            yield

    @contextmanager
    def changing(self) -> Iterator[Changes]:
        """If the block or the disk fails, or the process is killed, nothing or all is changed."""
        changes = Changes()
        with _explained(self.path), locked(self.path, writing=True) as lock:
            os.pwrite(lock, secrets.token_hex(8).encode(), 0)
            for left_by_a_kill in () if self._is_swept else self.path.rglob(".*.draft"):
                left_by_a_kill.unlink()
            self._is_swept = True
            try:
                yield changes
                changes.commit(self.path)
            finally:
                changes.discard()

    def describe(self, changes: Changes, **fields: Any) -> None:
        attributes, description = self._read()
        changes.write(self.path / METADATA, _metadata(description.changed(**fields), attributes))

    def _read(self) -> tuple[dict[str, object], Description]:
        content = read_json(self.path / METADATA) if self.path.is_dir() else None
        attributes = content.get("attributes") if isinstance(content, dict) else None
        if not isinstance(attributes, dict) or _OURS not in attributes:
            if (self.path / PAINTED).is_dir():
                raise FormatError(f"{self.path / METADATA} is damaged. Restore it from a copy.")
            raise FormatError(
                f"{self.path} holds no labels of livefit. Give Labels a new path, and to take "
                "labels from a file, call its import_array."
            )
        ours = attributes[_OURS]
        version = ours.get("format") if isinstance(ours, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise FormatError(
                f"{self.path} has label format {version}, and this livefit reads up to "
                f"{FORMAT_VERSION}. Upgrade livefit."
            )
        try:
            return attributes, validated(ours, Description)
        except ValidationError as error:
            fault = error.errors()[0]
            said = " ".join(map(str, [*fault["loc"][:1], fault["msg"].lower()]))
            raise FormatError(
                f"{self.path / METADATA} is damaged ({said}). Restore it from a copy."
            ) from None


def _metadata(description: Description, attributes: dict[str, object]) -> bytes:
    ours = {_OURS: description.as_json(), CLASSES: json.dumps(description.classes)}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes | ours}
    return f"{json.dumps(group, indent=1)}\n".encode()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except LivefitError:
        raise
    except OSError as error:
        raise DiskFullError(
            f"Cannot write to {path}: {error.strerror or error}. What was saved before is intact. "
            "Free some space, or check that the folder is there and that you may write to it."
        ) from error
