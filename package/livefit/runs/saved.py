"""What identifies a checkpoint, and folders of files that are named by step."""

from collections.abc import Collection, Sequence
from pathlib import Path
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


class StepFiles:
    def __init__(self, path: Path, suffix: str) -> None:
        self.path, self._suffix = path, suffix

    def file(self, step: int) -> Path:
        return self.path / f"step-{step:09d}{self._suffix}"

    def steps(self) -> list[int]:
        numbers = (file.stem[5:] for file in self.path.glob(f"step-*{self._suffix}"))
        return sorted(int(number) for number in numbers if number.isdecimal() and len(number) >= 9)

    def forget_after(self, step: int) -> None:
        """Remove later steps, and the drafts that a killed writer left."""
        for file in [
            *self.path.glob(".*.draft"),
            *(self.file(n) for n in self.steps() if n > step),
        ]:
            file.unlink(missing_ok=True)

    def thin(self, limit: int) -> None:
        steps = self.steps()
        for step in set(steps) - set(thinned(steps, limit)):
            self.file(step).unlink(missing_ok=True)


def thinned(steps: Sequence[int], limit: int, keep: Collection[int] = ()) -> list[int]:
    """Leave out those whose loss leaves the smallest gap, but never the newest or one in `keep`.

    The first and the second newest go only if no other can.
    """
    steps = list(steps)
    while len(steps) > limit:
        spare = [n for n in range(len(steps) - 1) if steps[n] not in keep]
        inner = [n for n in spare if 0 < n < len(steps) - 2]
        del steps[min(inner, key=lambda n: steps[n + 1] - steps[n - 1], default=spare[0])]
    return steps
