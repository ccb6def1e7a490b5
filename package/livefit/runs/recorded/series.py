"""One metric's values, by step."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable


class Series:
    def __init__(self, steps: Iterable[int] = (), values: Iterable[float] = ()) -> None:
        self.steps, self.values = array("q", steps), array("d", values)
        self.revision = 0
        """This counts the times that a value other than the last was removed."""

    def __len__(self) -> int:
        return len(self.steps)

    def forget_after(self, step: int) -> None:
        kept = bisect_right(self.steps, step)
        self.revision += kept < len(self) - 1
        del self.steps[kept:], self.values[kept:]

    def set(self, step: int, value: float) -> None:
        if self.steps and self.steps[-1] >= step:
            self.forget_after(step - 1)
        self.values.append(value)
        self.steps.append(step)

    def extend(self, later: "Series") -> None:
        if later:
            self.forget_after(later.steps[0] - 1)
            self.steps += later.steps
            self.values += later.values

    def at(self, step: int) -> float | None:
        """The latest value at or before `step`."""
        count = bisect_right(self.steps, step)
        return self.values[count - 1] if count else None
