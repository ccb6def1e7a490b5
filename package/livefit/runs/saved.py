"""What identifies one of a run's checkpoints."""

from typing import NamedTuple, Self


class Saved(NamedTuple):
    """The model in a checkpoint never changes. Another one at the same step is a new version."""

    step: int
    version: int = 0

    def __str__(self) -> str:
        return f"{self.step}{self.mark}"

    @property
    def mark(self) -> str:
        return f"_v{self.version}" if self.version else ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raise a ValueError if `text` is not what `str` gives."""
        step, _, version = text.partition("_v")
        return cls(int(step), int(version or 0))
