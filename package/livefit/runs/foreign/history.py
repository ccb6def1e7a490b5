"""The history in another tool's files, which may grow or be written anew."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from livefit.runs.foreign.growing import GrowingFile, RewrittenError
from livefit.runs.recorded.digest import TIME, Digest
from livefit.runs.recorded.history import History
from livefit.runs.recorded.series import Series
from livefit.runs.settable import RATE_NAMES
from livefit.runs.state import State, Status

_DRAWN_STEPS = 2**32
_PLACES = ("output_dir", "logging_dir", "run_name")  # Hugging Face's, which differ for any two runs


class ForeignHistory(History):
    """`find` lists the files in their order, and `kind` is the class that reads one of them."""

    def __init__(self, folder: Path, find: Callable[[], list[Path]], kind: Any) -> None:
        super().__init__(folder)
        self._folder, self._find, self._kind = folder, find, kind
        self._files: list[GrowingFile] = []
        self._went_back: set[str] = set()
        self._hparams: tuple[bytes, dict[str, object]] = b"", {}
        self.written = 0.0
        """When a file was last changed."""

    @property
    def series(self) -> dict[str, Series]:
        return {name: each for name, each in super().series.items() if not name.startswith(TIME)}

    @property
    def times(self) -> Series:
        """Those of the longest metric, since metrics may count their steps differently."""
        times = (each for name, each in self._digest.series.items() if name.startswith(TIME))
        return max(times, key=len, default=Series())

    @property
    def status(self) -> Status:
        series = self.series
        # Lightning counts the batches of validation apart from the steps.
        own = (each for name, each in series.items() if not name.endswith("_step"))
        step = max((each.steps[-1] for each in list(own) or series.values()), default=0)
        epoch = np.nan_to_num(series["epoch"].values[-1]) if "epoch" in series else 0
        return Status(State.READ_ONLY, step, int(epoch))

    @property
    def settings(self) -> dict[str, object]:
        with suppress(OSError, YAMLError, ValueError, TypeError):  # the curves need none
            if (content := (self._folder / "hparams.yaml").read_bytes()) != self._hparams[0]:
                (yaml := YAML(typ="safe", pure=True)).Constructor = _PlainValues
                self._hparams = content, dict(yaml.load(content) or {})
        found = {name: e for file in self._files for name, e in file.settings.items()}
        named = ((str(name), e) for name, e in (found | self._hparams[1]).items())
        return {"learning_rate" if n in RATE_NAMES else n: e for n, e in named if n not in _PLACES}

    @property
    def remarks(self) -> list[str]:
        said = []
        if names := ", ".join(sorted(self._went_back - {"epoch"})[:5]):
            said.append(f"The steps of {names} go back. Later values replace the earlier ones.")
        if any(e.steps[0] < 0 or e.steps[-1] >= _DRAWN_STEPS for e in self.series.values()):
            said.append(f"Only history() is right for steps below 0 or from {_DRAWN_STEPS:,} on.")
        for file in () if self.is_behind else self._files:
            with suppress(FileNotFoundError):
                if file.offset < file.path.stat().st_size:
                    said.append(f"The end of {file.path.name} is incomplete, and is left out.")
        return said

    def _read_next(self) -> Digest | None:
        paths, known = self._find(), [file.path for file in self._files]
        with suppress(RewrittenError, FileNotFoundError):  # CSVLogger deletes it to begin again
            if paths[: len(known)] == known:
                self._files += map(self._kind, paths[len(known) :])
                return self._read_first_news()
        self._files, self._went_back = [], set()
        return Digest(rewound_to=-(2**63)) if known else None

    def _read_first_news(self) -> Digest | None:
        for file in self._files:
            before, columns = file.offset, file.read()
            self.written = max(self.written, file.path.stat().st_mtime)
            if file.offset > before:
                return self._digest_of(columns)
        return None

    def _digest_of(self, columns: dict[str, Any]) -> Digest:
        digest = Digest()
        for name, rows in columns.items():
            if name == "hp_metric":  # Lightning logs -1 to make TensorBoard list the settings
                rows = rows[rows[:, 1] != -1]
            steps = rows[:, 0].astype(np.int64)
            if (np.diff(np.append(self._digest.series[name].steps[-1:], steps)) < 0).any():
                self._went_back.add(name)
            # As in TensorBoard, a value counts until a later one has the same step or a lower.
            counts = np.diff(np.minimum.accumulate(steps[::-1])[::-1], append=2**62) > 0
            for key, column in zip((name, TIME + name), rows[counts, 1:].T, strict=False):
                digest.series[key] = Series(steps[counts].tobytes(), column.tobytes())
        return digest


class _PlainValues(SafeConstructor):
    """Lightning dumps any object. One that is no tuple reads as its class, and is never built."""

    def construct_other(self, tag: str, node: Any) -> object:
        if tag.endswith("python/tuple"):
            return self.construct_sequence(node, deep=True)
        return tag.rpartition(":")[2]

    yaml_multi_constructors = {"": construct_other}  # noqa: RUF012  ruamel's own table
