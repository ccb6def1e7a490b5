"""A file that another process appends to, and may write anew at any moment."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

_CHECKED_BYTES = 512


class RewrittenError(Exception):
    """What has been read no longer holds."""


class GrowingFile(ABC):
    def __init__(self, path: Path) -> None:
        self.path, self.offset, self._last = path, 0, b""
        self.settings: dict[str, object] = {}

    @abstractmethod
    def read(self) -> dict[str, Any]:
        """Return the next block's rows of step, value and perhaps time, for each metric."""

    def _unread(self, count: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset - len(self._last))
            data = file.read(len(self._last) + count)
        if not data.startswith(self._last):
            raise RewrittenError
        return data[len(self._last) :]

    def _advance(self, data: bytes) -> None:
        self.offset += len(data)
        self._last = data[-_CHECKED_BYTES:] or self._last
