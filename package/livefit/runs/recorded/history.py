"""Metrics by step, as the events tell them."""

import math
import time
from pathlib import Path
from typing import Any, Self

import numpy as np

from livefit.runs.recorded.digest import TIME, ControlEvent, Digest
from livefit.runs.recorded.events import EventReader
from livefit.runs.recorded.series import Series


class History:
    def __init__(self, events: Path) -> None:
        self._reader, self._digest = EventReader(events), Digest()
        self.is_behind = False
        """Whether the last refresh ran out of time."""

    @property
    def series(self) -> dict[str, Series]:
        return {name: each for name, each in self._digest.series.items() if each and name != TIME}

    @property
    def times(self) -> Series:
        """When each step was logged, in seconds since 1970."""
        return self._digest.series[TIME]

    @property
    def control_events(self) -> list[ControlEvent]:
        """The starts and the commands."""
        return self._digest.control_events

    @classmethod
    def read(cls, events: Path) -> Self:
        history = cls(events)
        history.refresh()
        return history

    def refresh(self, seconds: float = math.inf) -> bool:
        """Read new events for about `seconds` at most, and return whether there were any."""
        deadline, has_news, self.is_behind = time.monotonic() + seconds, False, False
        while not self.is_behind and (digest := self._read_next()):
            self._digest.extend(digest)
            has_news, self.is_behind = True, time.monotonic() > deadline
        return has_news

    def _read_next(self) -> Digest | None:
        return self._reader.read_next()

    def frame(self) -> Any:
        import pandas as pd

        columns = {
            name: pd.Series(np.array(series.values), index=np.array(series.steps))
            for name, series in self.series.items()
            if name != "step"
        }
        frame = pd.DataFrame(columns).sort_index().rename_axis("step").reset_index()
        return frame.astype({"step": int})
