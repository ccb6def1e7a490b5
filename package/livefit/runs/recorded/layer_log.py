"""The norms of each layer at sampled steps: one JSON object a line, appended by rank 0."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

QUANTITIES = ("gradient_norm", "weight_norm", "update_ratio")
Norms = list[float | None]
"""One for each of `QUANTITIES`. A frozen layer has None for its gradient."""


class Sample(NamedTuple):
    step: int
    layers: dict[str, Norms]


def append_sample(path: Path, step: int, layers: dict[str, Norms]) -> None:
    """Each start of training appends one with no layers, which cancels those of later steps."""
    with suppress(OSError), path.open("a") as log:  # the next checkpoint reports a full disk
        log.write(f"\n{json.dumps({'step': step, 'layers': layers}, separators=(',', ':'))}\n")


class LayerLog:
    def __init__(self, path: Path) -> None:
        self._path, self.size = path, 0
        self.samples: list[Sample] = []

    def refresh(self) -> list[Sample]:
        with suppress(FileNotFoundError), self._path.open("rb") as log:
            log.seek(self.size)
            lines = log.read()
            self.size += (whole := lines.rfind(b"\n") + 1)
            for line in filter(None, lines[:whole].splitlines()):
                with suppress(ValueError, TypeError):  # torn by a kill
                    self._take(Sample(**json.loads(line)))
        return self.samples

    def _take(self, sample: Sample) -> None:
        while self.samples and self.samples[-1].step > sample.step:
            self.samples.pop()
        self.samples += [sample] if sample.layers else []
