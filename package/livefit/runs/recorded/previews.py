"""Pictures of what the model predicted for a few fixed samples, by step."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from livefit.files import appearing_whole
from livefit.runs.saved import StepFiles

LIMIT = 40

Preview = dict[str, NDArray[Any]]
"""`input`, `target` and `prediction`, each (sample, row, column) or (sample, position) as it is
to be drawn. Where the last two are class numbers, `classes` says how many there are, and there
may be their `names` and a `confusion` matrix. If whole samples are classified, `input` is
(sample, row, column, channel), and the others have one number for each sample."""


class Previews(StepFiles):
    def __init__(self, path: Path) -> None:
        super().__init__(path, ".npz")

    def write(self, step: int, preview: Preview) -> None:
        with appearing_whole(self.file(step), sync=False) as draft, draft.open("wb") as file:
            np.savez(file, **preview)  # type: ignore[arg-type]
        self.thin(LIMIT)

    def read(self, step: int) -> Preview | None:
        """Return None if the preview has been deleted meanwhile, or damaged by a power cut."""
        try:
            with self.file(step).open("rb") as file, np.load(file) as content:
                return dict(content)
        except (OSError, ValueError, EOFError, BadZipFile):
            return None
