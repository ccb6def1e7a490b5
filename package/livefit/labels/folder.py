"""The folder of a label volume: a Zarr group, and the lock that its writers share."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.lazy import CLASSES, MAIN, NO_LABEL
from livefit.errors import DiskFullError, FormatError, LivefitError
from livefit.files import read_json, sync_to_disk, write_json
from livefit.labels.chunks import Changes, Chunks
from livefit.records import Record, validated

FORMAT_VERSION = 1
LAYERS = PAINTED, ACCEPTED = "painted", "accepted"
METADATA = "zarr.json"
_OURS, _LOCK = "livefit_labels", ".lock"


class Description(Record):
    format: int
    id: str
    shape: list[int]
    chunk: list[int]
    axes: list[str]
    classes: list[str]
    colours: list[str]
    first_classes: list[str]
    """Those that it was made with, so that the same call opens it after they were renamed."""
    held_out: list[tuple[int, int, int]] = Field(default_factory=list)
    """The axis, start and stop of each range that is scored and not trained on."""


class LabelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.attributes, first = self._read()
        self.layers = {name: Chunks(path / name, first.shape, first.chunk) for name in LAYERS}
        self._is_swept = False

    @staticmethod
    def create(path: Path, description: Description, attributes: dict[str, Any]) -> None:
        """Do nothing if another process is first."""
        draft = path.with_name(f".{secrets.token_hex(6)}.draft")
        try:
            with _explained(path):
                for name in LAYERS:
                    (draft / name).mkdir(parents=True)
                    metadata = Chunks(path, description.shape, description.chunk).metadata()
                    metadata |= {"dimension_names": description.axes} if description.axes else {}
                    write_json(draft / name / METADATA, metadata, sync=True)
                (draft / _LOCK).write_text(secrets.token_hex(8))
                _write(draft, description, attributes | {MAIN: PAINTED, NO_LABEL: UNLABELLED})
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
            return (self.path / _LOCK).read_bytes()
        return b""

    @contextmanager
    def settled(self) -> Iterator[None]:
        with _explained(self.path), self._locked(fcntl.LOCK_SH):
            yield

    @contextmanager
    def changing(self) -> Iterator[Changes]:
        """If the block or the disk fails, nothing is changed."""
        changes = Changes()
        with _explained(self.path), self._locked(fcntl.LOCK_EX) as lock:
            os.pwrite(lock, secrets.token_hex(8).encode(), 0)
            for left_by_a_kill in () if self._is_swept else self.path.rglob(".*.draft"):
                left_by_a_kill.unlink()
            self._is_swept = True
            try:
                yield changes
                changes.commit()
            finally:
                changes.discard()

    def describe(self, **changes: Any) -> None:
        """Call this within `changing`."""
        attributes, description = self._read()
        _write(self.path, description.changed(**changes), attributes)

    @contextmanager
    def _locked(self, kind: int) -> Iterator[int]:
        access = os.O_RDWR if kind == fcntl.LOCK_EX else os.O_RDONLY
        lock = os.open(self.path / _LOCK, access | os.O_CREAT, 0o666)
        try:
            fcntl.flock(lock, kind)
            yield lock
        finally:
            os.close(lock)

    def _read(self) -> tuple[dict[str, Any], Description]:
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
        with suppress(ValueError):
            return attributes, validated(ours, Description)
        raise FormatError(f"{self.path / METADATA} is damaged. Restore it from a copy.")


def _write(path: Path, description: Description, attributes: dict[str, Any]) -> None:
    ours = {_OURS: description.as_json(), CLASSES: json.dumps(description.classes)}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes | ours}
    write_json(path / METADATA, group, sync=True)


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
