"""The numbers in the `metrics.csv` of Lightning's `CSVLogger`."""

from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from livefit.errors import FormatError
from livefit.runs.foreign.growing import GrowingFile, RewrittenError

_BLOCK_BYTES = 2**22


class CsvFile(GrowingFile):
    _header = b""

    def read(self) -> dict[str, Any]:
        lines = self._unread(_BLOCK_BYTES)
        with self.path.open("rb") as file:
            if file.read(len(self._header)) != self._header:  # as for each new column
                raise RewrittenError
        if not (lines := lines[: lines.rfind(b"\n") + 1]):
            return {}
        try:
            columns = _columns(self._header + lines)
        except ValueError as error:
            raise FormatError(
                f"{self.path} is not as CSVLogger writes it: {str(error).strip()}. It needs UTF-8, "
                "commas between the fields, a first line of names, and plain numbers."
            ) from error
        self._header = self._header or lines[: lines.index(b"\n") + 1]
        self._advance(lines)
        return columns


def _columns(content: bytes) -> dict[str, Any]:
    # An empty field was not logged, but "nan" was.
    options = {"header": None, "dtype": object, "na_filter": False, "skipinitialspace": True}
    table = pd.read_csv(BytesIO(content), **options).to_numpy()
    columns = dict(zip(map(str.strip, table[0]), table[1:].T, strict=True))
    if "step" not in columns:
        raise ValueError("it has no column called step")
    steps, found = columns.pop("step"), {}
    for name, texts in columns.items():
        is_logged = texts != ""
        try:
            values = texts[is_logged].astype(float)
        except ValueError as error:
            if pd.isna(pd.to_numeric(texts, errors="coerce")).all():
                continue  # a column of words, which no chart can show
            raise ValueError(f"in the column {name}, {error}") from None
        found[name] = np.column_stack([steps[is_logged].astype(float), values])
    return {name: rows for name, rows in found.items() if name and len(rows)}
