"""What only a rank can find out about a run, stored so that anyone can read it."""

from pathlib import Path
from typing import Any

from pydantic import Field

from livefit.records import Record, read_record

PRUNED = "pruned"
"""The topic of the remark that the last checkpoint is not where training ended."""


class RunFacts(Record):
    remarks: dict[str, str] = Field(default_factory=dict)
    """What livefit assumed or noticed, in sentences, by topic."""
    precision: str | None = None
    layers: str | None = None
    """The number of weights, and a digest of the layers' kinds and shapes."""
    batch_size: int | None = None
    """The batch size of the user's own loader."""
    found_batch_size: int | None = None
    """What Lightning's `BatchSizeFinder` chose."""
    loggers: list[str | int | None] = Field(default_factory=list)
    """The version or run id under which each of the user's loggers records this run."""


class FactsFile:
    """Rank 0 is the only writer."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> RunFacts:
        return read_record(self.path, RunFacts) or RunFacts()

    def update(self, **changes: Any) -> None:
        if (stored := self.read().as_json()) | changes != stored:
            RunFacts(**stored | changes).write(self.path)

    def remark(self, topic: str, text: str) -> None:
        """Replace what was said on `topic`. An empty `text` takes it back."""
        remarks = self.read().remarks | {topic: text}
        self.update(remarks={name: said for name, said in remarks.items() if said})
