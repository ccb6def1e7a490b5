"""What is noted of a run after its start: a rank's findings, and the user's tags and notes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field

from livefit.errors import OptionError
from livefit.records import Record, read_record

PRUNED = "pruned"
"""The topic of the remark that the last checkpoint is not where training ended."""


class RunFacts(Record):
    remarks: dict[str, str] = Field(default_factory=dict)
    """What livefit assumed or noticed, in sentences, by topic."""
    remark_steps: dict[str, int] = Field(default_factory=dict)
    """For a remark about one step, that step."""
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

    def remark(self, topic: str, text: str, step: int | None = None) -> None:
        """Replace what was said on `topic`. An empty `text` takes it back."""
        facts = self.read()
        remarks = {name: said for name, said in (facts.remarks | {topic: text}).items() if said}
        steps = (facts.remark_steps | {topic: step}).items()
        self.update(remarks=remarks, remark_steps={name: n for name, n in steps if n is not None})

    def forget_after(self, step: int) -> None:
        """Take back the remarks about steps that are no longer part of the run."""
        for topic, about in self.read().remark_steps.items():
            if about > step:
                self.remark(topic, "")


class Tags(Record):
    tags: tuple[str, ...] = ()
    notes: str = ""

    def match(self, wanted: "Tags") -> bool:
        """Whether these have every wanted tag, and the wanted text in their notes, in any case."""
        return {*wanted.tags} <= {*self.tags} and wanted.notes.casefold() in self.notes.casefold()


def checked_tags(tags: Any, notes: Any) -> Tags:
    """A single text is one tag, and not a tag for each letter."""
    words = [tags] if isinstance(tags, str) or not isinstance(tags, Iterable) else list(tags)
    if not all(isinstance(word, str) and word.strip() for word in words):
        raise OptionError(f'tags are texts, as in ["baseline", "f3"], but are {tags!r:.80}.')
    if not isinstance(notes, str):
        raise OptionError(f"notes is a text, but is {notes!r:.80}.")
    return Tags(tags=tuple(dict.fromkeys(word.strip() for word in words)), notes=notes)
