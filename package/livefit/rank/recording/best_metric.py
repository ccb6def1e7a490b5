"""Finding out what "best" means in this run, and each step's value of that metric."""

import math

from lightning.pytorch import Trainer

from livefit.errors import OptionError
from livefit.hooks import call_hook
from livefit.lightning_packages import is_a
from livefit.rank.compat.lightning_internals import logged_in_training, logged_in_validation
from livefit.runs.best import Basis, Criterion, Mode
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded import metric_names as metrics
from livefit.runs.recorded.history import History
from livefit.runs.recorded.validations import append_validation
from livefit.runs.saved import Saved
from livefit.runs.settings import Settings

_WATCHERS: tuple[Basis, ...] = ("ModelCheckpoint", "EarlyStopping")


class BestTracker:
    """Every rank reads the metrics, since that may sync them. Only rank 0 stores anything."""

    def __init__(self, directory: RunDirectory, settings: Settings) -> None:
        self._directory, self._monitor, self._mode = directory, settings.monitor, settings.mode
        self._criterion: Criterion | None = None
        self._validated: dict[str, Mode | None] = {}
        """What validation has logged, with the direction that a torchmetrics object declares."""
        self._latest: tuple[int, float] | None = None
        self._record = math.inf
        self._is_trial = directory.manifest.trial is not None

    def start(self, trainer: Trainer) -> None:
        """Adopt the metric that the user names, or else one that was inferred before a resume."""
        self._tell_sweep(trainer, None)
        stored = self._directory.checkpoints.scores().criterion
        if (told := self._told(trainer)) or self._monitor:
            self._adopt(trainer, told)
        elif stored and not stored.is_told:
            self._adopt(trainer, stored)

    def after_validation(self, trainer: Trainer, *, is_of_one_model: bool) -> None:
        logged = logged_in_validation(trainer)
        self._validated |= logged
        if self._criterion is None:
            self._adopt(trainer, self._told(trainer) if self._monitor else self._inferred(trainer))
        self._read(trainer, self._criterion is not None and self._criterion.name in logged)
        if not is_of_one_model:
            self.forget_score()

    def forget_score(self) -> None:
        """The model is no longer the one that was validated."""
        self._latest = None

    def validated_values(self, trainer: Trainer) -> dict[str, float]:
        values = trainer.callback_metrics
        return {name: float(values[name]) for name in self._validated if name in values}

    def after_epoch(self, trainer: Trainer) -> None:
        """Read a monitored training metric. A validation metric would be from an earlier step."""
        is_known = bool(self._validated) or not trainer.enable_validation
        if self._criterion and self._criterion.is_told and (is_known or self._is_trained(trainer)):
            self._read(trainer, self._criterion.name not in self._validated)

    def check(self, trainer: Trainer) -> None:
        """Raise if `monitor` is unusable. Call this after the epoch's checkpoint is saved."""
        if not self._monitor or (trainer.enable_validation and not self._validated):
            return
        if self._monitor not in (logged := trainer.callback_metrics):
            raise OptionError(
                f"monitor={self._monitor!r} names no metric. The module logs "
                f"{', '.join(logged) or 'none'}. Go on with resume(monitor=...)."
            )
        if self._criterion is None:
            raise OptionError(
                f"livefit cannot tell whether {self._monitor} should rise or fall. Give the "
                "trainer mode='max' or mode='min', or go on with resume(mode=...)."
            )

    def value_at(self, step: int) -> float | None:
        return self._latest[1] if self._latest and self._latest[0] == step else None

    def is_record_at(self, step: int) -> bool:
        """Whether this step is better than every checkpoint."""
        value, by = self.value_at(step), self._criterion
        return by is not None and value is not None and by.signed(value) < self._record

    def note_saved(self, value: float | None = None) -> None:
        """`value` is the score of a checkpoint that may still be on its way to the disk."""
        values = [each.value for each in self._directory.checkpoints.scores().ranked()[:1]]
        values += [] if value is None else [value]
        signed = map(self._criterion.signed, values) if self._criterion else ()
        self._record = min(signed, default=math.inf)

    def _read(self, trainer: Trainer, is_fresh: bool) -> None:
        values = trainer.callback_metrics
        if is_fresh and self._criterion and self._criterion.name in values:
            value = float(values[self._criterion.name])
            self._latest = (trainer.global_step, value) if math.isfinite(value) else None
            self._tell_sweep(trainer, value)

    def _tell_sweep(self, trainer: Trainer, value: float | None) -> None:
        if self._is_trial and trainer.is_global_zero:
            append_validation(self._directory.validations, trainer.global_step, value)

    def _is_trained(self, trainer: Trainer) -> bool:
        return self._criterion is not None and self._criterion.name in logged_in_training(trainer)

    def _told(self, trainer: Trainer) -> Criterion | None:
        watched = [
            Criterion(callback.monitor, callback.mode, basis)
            for basis in _WATCHERS
            for callback in trainer.callbacks  # type: ignore[attr-defined]
            if is_a(callback, f"callbacks.{basis}")
            if callback.monitor not in (None, "step", "epoch")
        ]
        if not (name := self._monitor):
            return next(iter(watched), None)
        modes = [
            self._mode,
            *(e.mode for e in watched if e.name == name),
            self._validated.get(name),
        ]
        if mode := next(filter(None, modes), None):
            return Criterion(name, mode, "monitor")
        is_early = trainer.enable_validation and not self._validated  # a metric may yet declare it
        mode = None if is_early else metrics.plain_mode(name)
        return Criterion(name, mode, "monitor", not metrics.losses([name])) if mode else None

    def _inferred(self, trainer: Trainer) -> Criterion | None:
        if (own := call_hook(trainer.lightning_module, "monitor")) and own[0] in self._validated:
            return Criterion(own[0], own[1], "model")
        by_name = Criterion.from_names(list(self._validated))
        if by_name and by_name.basis == "loss":
            return by_name
        declared = (
            Criterion(n, mode, "torchmetrics") for n, mode in self._validated.items() if mode
        )
        return next(declared, by_name)

    def _adopt(self, trainer: Trainer, criterion: Criterion | None) -> None:
        self._criterion = criterion
        if not trainer.is_global_zero or (criterion is None and self._monitor):
            return
        with self._directory.checkpoints.changing_scores() as scores:
            if not (criterion and scores.criterion and criterion.name == scores.criterion.name):
                scores.values = self._from_history(criterion.name) if criterion else {}
            scores.criterion, scores.unranked = criterion, list(self._validated)
        self.note_saved()

    def _from_history(self, name: str) -> dict[Saved, float]:
        """Look up the metric's values for the checkpoints that were saved before it was chosen."""
        if not self._directory.checkpoints.steps():
            return {}
        history = History.read(self._directory.events)
        series = history.series.get(f"{name}_epoch") or history.series.get(name)
        pairs = zip(series.steps, series.values, strict=True) if series else ()
        return {Saved(step): value for step, value in pairs if math.isfinite(value)}
