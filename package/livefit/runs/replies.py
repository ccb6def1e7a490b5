"""What rank 0 answers to commands that can be refused or have a result, by their numbers."""

from pathlib import Path
from typing import Any

from pydantic import Field

from livefit.records import Record, read_record


class Reply(Record):
    step: int
    refusal: str = ""
    note: str = ""
    rows: list[dict[str, Any]] = Field(default_factory=list)
    """A profile's table."""


class Replies:
    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, number: int, suffix: str) -> Path:
        return self.path / f"{number:06d}{suffix}"

    def trace(self, number: int, rank: int = 0) -> Path:
        return self.file(number, f".rank-{rank}.trace.json")

    def write(self, number: int, reply: Reply) -> None:
        reply.write(self.file(number, ".json"))

    def read(self, number: int) -> Reply | None:
        return read_record(self.file(number, ".json"), Reply)
