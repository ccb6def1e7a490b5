"""The tags and notes by which a user finds a run again."""

from collections.abc import Iterable
from typing import Any

from livefit.errors import OptionError
from livefit.records import Record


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
