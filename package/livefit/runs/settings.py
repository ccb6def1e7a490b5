"""livefit's own trainer settings: plain values, stored in the run's manifest."""

from dataclasses import dataclass
from typing import Any

from livefit.arrays.numbers import plain
from livefit.runs.best import Mode

STRATEGIES = ("ddp", "auto", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")
# What other tools call our options, where the spelling alone would not lead there.
OTHER_WORDS = {
    **dict.fromkeys(("epochs", "n_epochs", "num_epochs"), "max_epochs"),
    "gpus": "devices",
    "amp": "precision",
}


@dataclass(frozen=True)
class Settings:
    use_gpu: bool | None = None
    batch_size: int = 1
    max_epochs: int | None = 1
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    devices: int | str | list[int] = "auto"
    num_nodes: int = 1
    shuffle: bool = True
    strategy: str = "ddp"
    unsqueeze_dim: int | None = None
    seed: int = 0
    num_workers: int = 0
    tensorboard: Any = False
    max_restarts: int = 0
    checkpoint_seconds: int | float = 300
    max_pause_seconds: int | float = 1800
    monitor: str | None = None
    mode: Mode | None = None
    threads: int | None = None
    max_rewinds: int = 0
    keep_checkpoints: int | None = None

    def __post_init__(self) -> None:
        vars(self).update(plain(vars(self)))  # a loop over an array gives NumPy's numbers

    def problems(self) -> list[str]:
        limit = "a number of batches, a fraction from 0.0 to 1.0, or None"
        rules: dict[str, tuple[bool, str]] = {
            "use_gpu": (self.use_gpu in (None, True, False), "True, False or None"),
            "batch_size": (_whole(self.batch_size, 1), "a whole number, 1 or more"),
            "max_epochs": (
                self.max_epochs in (None, -1) or _whole(self.max_epochs, 1),
                "1 or more, or -1 for no limit",
            ),
            "limit_train_batches": (
                _is_limit(self.limit_train_batches) and self.limit_train_batches != 0,
                f"{limit}, and not 0",
            ),
            "limit_val_batches": (_is_limit(self.limit_val_batches), limit),
            "devices": (
                self.devices == "auto" or _whole(self.devices, 1) or self._chooses_gpus(),
                "'auto', the number of ranks, or a list of different GPU numbers",
            ),
            "num_nodes": (_whole(self.num_nodes, 1), "a whole number, 1 or more"),
            "shuffle": (self.shuffle in (True, False), "True or False"),
            "strategy": (self.strategy in STRATEGIES, f"one of {', '.join(STRATEGIES)}"),
            "unsqueeze_dim": (isinstance(self.unsqueeze_dim, int | None), "an axis, or None"),
            "seed": (_whole(self.seed, 0), "a whole number, 0 or more"),
            "num_workers": (_whole(self.num_workers, 0), "a whole number, 0 or more"),
            "threads": (self.threads is None or _whole(self.threads, 1), "1 or more, or None"),
            "max_restarts": (_whole(self.max_restarts, 0), "a whole number, 0 or more"),
            "max_rewinds": (_whole(self.max_rewinds, 0), "a whole number, 0 or more"),
            "keep_checkpoints": (
                self.keep_checkpoints is None or _whole(self.keep_checkpoints, 2),
                "2 or more, for the best and the last, or None",
            ),
            "checkpoint_seconds": (_positive(self.checkpoint_seconds), "a positive number"),
            "max_pause_seconds": (_positive(self.max_pause_seconds), "a positive number"),
            "monitor": (isinstance(self.monitor, str | None), "the name of a logged metric"),
            "mode": (
                self.mode in ("min", "max", None) if self.monitor else self.mode is None,
                "'min' or 'max', beside a monitor that names the metric",
            ),
        }
        return [
            f"{name} must be {expected}, but is {getattr(self, name)!r}."
            for name, (holds, expected) in rules.items()
            if not holds
        ]

    def _chooses_gpus(self) -> bool:
        numbers = self.devices if isinstance(self.devices, list) else []
        are_numbers = all(_whole(each, 0) for each in numbers) and self.use_gpu is not False
        return are_numbers and 0 < len(numbers) == len(set(numbers))


def _whole(value: Any, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def _positive(value: Any) -> bool:
    return isinstance(value, int | float) and value > 0


def _is_limit(value: Any) -> bool:
    return value is None or _whole(value, 0) or (isinstance(value, float) and 0 <= value <= 1)
