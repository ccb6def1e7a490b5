"""What was chosen for a run from its data and its budget."""

from typing import Literal, NamedTuple, Self

from pydantic import Field

from livefit.records import Record


class Budget(NamedTuple):
    """What the trainer allows a run."""

    batch_size: int | None
    """None if the user has left it open."""
    seconds: float | None
    epochs: int | None
    steps: int | None
    gpu: bool
    threads: int
    memory: int
    """Bytes for one rank."""
    bfloat16: bool = False
    """Whether the precision is left open, on a CPU that computes in bfloat16 itself."""


class Plan(Record):
    """A field is None if the user chose it, or if it does not apply."""

    patch: tuple[int, ...] | None = None
    batch_size: int | None = None
    scaling: Literal["sample", "standard"] | None = None
    depth: int | None = None
    width: int | None = None
    rare: bool | None = None
    zoom: bool | None = None
    lovasz: float | None = None
    weight_decay: float | None = None
    precision: Literal["bf16-mixed"] | None = None
    reasons: dict[str, str] = Field(default_factory=dict)
    """Why each field has its value."""

    def without(self, name: str) -> Self:
        reasons = {other: why for other, why in self.reasons.items() if other != name}
        return self.changed(**{name: None}, reasons=reasons)

    def summary(self) -> str:
        return ", ".join(map(self._assignment, self.reasons))

    def __repr__(self) -> str:
        return "\n".join(f"{self._assignment(name)}: {why}" for name, why in self.reasons.items())

    __str__ = __repr__

    def _assignment(self, name: str) -> str:
        return f"{name}={getattr(self, name)!r}"
