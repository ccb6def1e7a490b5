"""The monitored metric at each validation of a trial, which is all that its sweep has to read."""

import json
from contextlib import suppress
from pathlib import Path


def append_validation(file: Path, step: int, value: float | None) -> None:
    """None says that training starts from `step`, so that later scores no longer count."""
    with file.open("a", encoding="utf-8") as log:
        log.write(f"\n{json.dumps([step, value])}\n")  # a killed writer may have left half a line


class Validations:
    def __init__(self, file: Path) -> None:
        self._file, self._offset = file, 0
        self._values: dict[int, float] = {}

    def read(self) -> list[float]:
        with suppress(FileNotFoundError), self._file.open("rb") as log:
            log.seek(self._offset)
            content = log.read()
            self._offset += (end := content.rfind(b"\n") + 1)
            for line in filter(None, content[:end].splitlines()):
                with suppress(ValueError, TypeError):
                    self._take(*json.loads(line))
        return list(self._values.values())

    def _take(self, step: int, value: float | None) -> None:
        if value is None:
            self._values = {n: each for n, each in self._values.items() if n <= step}
        else:
            self._values[step] = value
