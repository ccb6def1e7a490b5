"""A stretch of the event log, as columns."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import Field

from livefit.records import Record
from livefit.runs.recorded.series import Series

TIME = " time"
"""The name of the series that holds when each step was logged."""


class ControlEvent(Record):
    """A start of training, or a command that was obeyed."""

    kind: Literal["started", "command"]
    step: int
    time: float
    name: str | None = None
    value: int | float | str | None = None
    rate: float | None = None
    """The learning rate that was held at a start."""
    held: dict[str, Any] = Field(default_factory=dict)
    """The other values that were held then, by their paths."""
    code: int = 0
    """How many versions of its code the job had then."""
    rewound: bool = False


@dataclass
class Digest:
    series: defaultdict[str, Series] = field(default_factory=lambda: defaultdict(Series))
    control_events: list[ControlEvent] = field(default_factory=list)
    rewound_to: int | None = None
    """If training restarted in this stretch, earlier events count only up to this step."""

    @classmethod
    def parse(cls, lines: bytes) -> Self:
        digest = cls()
        for line in lines.splitlines():
            try:
                digest._take(json.loads(line))
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
                continue  # torn by a kill or a full disk
        return digest

    def extend(self, later: "Digest") -> None:
        if later.rewound_to is not None:
            self._rewind(later.rewound_to)
        for name, series in later.series.items():
            self.series[name].extend(series)
        self.control_events += later.control_events

    def _take(self, event: Any) -> None:
        kind, step = event["kind"], event["step"]
        if kind == "metrics":
            for name, value in event["values"].items():
                self.series[name].set(step, value)
            if "time" in event:  # another process than rank 0 has its own pace
                self.series[TIME].set(step, event["time"])
        elif kind in ("started", "command"):
            control = ControlEvent(**event)
            if kind == "started":  # steps after the checkpoint are trained again
                self._rewind(step)
            self.control_events.append(control)

    def _rewind(self, step: int) -> None:
        self.rewound_to = step if self.rewound_to is None else min(step, self.rewound_to)
        self.control_events = [event for event in self.control_events if event.step <= step]
        for series in self.series.values():
            series.forget_after(step)
