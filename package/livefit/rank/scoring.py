"""Scoring each sample through the module's own `validation_step`, in batches of one.

One rank does it all, so that no collective can mix one sample's value with another's.
"""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.model_helpers import is_overridden
from torchmetrics import Metric, MetricCollection

from livefit.errors import DataError
from livefit.hooks import call_hook
from livefit.lightning_packages import is_a
from livefit.loading.identity import bytes_in
from livefit.loading.seeding import seed_all
from livefit.loading.single_samples import singly
from livefit.rank.attaching import attached
from livefit.rank.compat.lightning_internals import takes_loaders_in_turn
from livefit.rank.compat.single_samples import one_by_one, overhear
from livefit.rank.evaluating import stored_weights
from livefit.rank.hand_back import write_result
from livefit.rank.job import SCORED_DATA
from livefit.rank.recording.preview_samples import Predicted, as_pictures, predict_sample
from livefit.rank.recording.previews import time_is_last
from livefit.rank.recording.sample_rows import Row, summarise, thin_previews
from livefit.rank.session import WEIGHTS, Ending, Session
from livefit.rank.setup.crowding import yielding_to_other_processes
from livefit.rank.setup.model import ModelSetup
from livefit.runs.state import State

_THINNING_GAP, _BASE = 200, 2**20
_REDUCTIONS: dict[str, Any] = {"sum": np.sum, "max": np.max, "min": np.min}


def score_samples(session: Session) -> Ending:
    job, module = session.job, session.job.model
    data = job.options.pop(SCORED_DATA)
    as_in_fit = [module]
    if data is None:
        data = job.train_data if is_a(job.train_data, "LightningDataModule") else job.val_data
        as_in_fit += [data] * is_a(data, "LightningDataModule")
    if data is None and not is_overridden("val_dataloader", module):
        raise DataError("The run has no validation data. Pass the samples to score as data.")
    session.job = replace(job, method="validate", val_data=data, shared=None)
    session.choose_threads(None)
    trainer = session.trainer()
    scorer = _Scorer(session.settings.seed, trainer.limit_val_batches)
    trainer.limit_val_batches, trainer.loggers = 1.0, [DummyLogger()]
    loading = stored_weights(session, trainer)
    trainer.strategy.connect(module)
    session.take_callers_place(trainer, resumes=True)
    ours = [ModelSetup(session.recorder, session.settings.seed, True), scorer]
    with (
        loading,
        attached(trainer, ours, session.recorder),
        one_by_one(trainer, scorer.single, scorer.hear, as_in_fit),
        yielding_to_other_processes(),
    ):
        trainer.validate(module, session.loader(data), session.directory.job / WEIGHTS, False)
    scorer.end_row(module)
    if not any(each.scores or each.pixels for each in scorer.rows):
        raise DataError(
            "validation_step has logged nothing, so the samples have no scores. Call "
            "self.log('val_loss', loss) in it, and not only at the end of the epoch."
        )
    for number, row in enumerate(scorer.rows if scorer.has_joined else ()):
        row.facts["sample"] = number  # that of its first window would depend on the model
    digest = scorer.digest.hexdigest()
    about, arrays = summarise(scorer.rows, digest, call_hook(module, "classes"))
    write_result(session.attempt.path, (digest, about, arrays))
    return Ending(State.FINISHED)


def _or_nan(compute: Callable[[], Any]) -> Any:
    try:
        return compute()
    except ValueError:  # one sample has no R², for example
        return torch.tensor(math.nan)


class _Scorer(Callback):
    def __init__(self, seed: int, limit: float) -> None:
        self.rows: list[Row] = []
        self.digest = hashlib.blake2s(digest_size=6)
        self._seed, self._limit = seed, limit
        self._loaders: list[tuple[list[tuple[int, str]], bool]] = []
        self._logged: dict[str, list[tuple[Any, float, Any]]] = {}
        self._outputs: list[Any] = []
        self._place: tuple[int, str] = (0, "")
        self._first = self._next = self._most_wrong = 0
        self._is_segmented = self.has_joined = False

    def single(self, loader: Any) -> Any:
        single, order = singly(loader, self._limit)
        self._loaders.append((order, time_is_last(loader.dataset)))
        return single

    def hear(self, name: str, value: Any, *_: Any, **options: Any) -> None:
        """It stands in for the module's `log`."""
        weight, reduce = options.get("batch_size"), options.get("reduce_fx")
        value = value if isinstance(value, Metric) else float(value)
        heard = value, 1 if weight is None else float(weight), getattr(reduce, "__name__", reduce)
        self._logged.setdefault(name, []).append(heard)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not takes_loaders_in_turn(trainer):
            raise DataError("A step gets samples of several loaders at once. Pass one as data.")
        for meter in (each for each in module.modules() if isinstance(each, Metric)):
            meter.compute = partial(_or_nan, meter.compute)  # type: ignore[method-assign]
        # The step may prepare its input, so only the output that it got itself is surely right.
        networks = [each for each in module.children() if list(each.parameters())]
        has_forward = is_overridden("forward", module) or len(networks) != 1
        overhear(module if has_forward else networks[0], self._outputs.append)

    def on_validation_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, number: int, dataloader_idx: int = 0
    ) -> None:
        order = self._loaders[dataloader_idx][0]
        index, name = order[number] if order else (number, "")
        if number == 0:  # the numbers run on through several loaders
            self._first = self._next
        self._next = max(self._next, self._first + index + 1)
        if name and self._is_segmented and self._place == (dataloader_idx, name):
            self.has_joined = True
        else:
            self.end_row(module)
            facts = {"sample": self._first + index} | ({"name": name} if name else {})
            self.rows.append(Row(facts | ({"loader": dataloader_idx} if self._loaders[1:] else {})))
        self._place = dataloader_idx, name
        self._outputs.clear()
        for part in bytes_in([index, batch]):
            self.digest.update(part)
        seed_all(self._seed, "validation", index)

    def on_validation_batch_end(
        self, trainer: Any, module: Any, _: Any, batch: Any, number: int, dataloader_idx: int = 0
    ) -> None:
        row, output = self.rows[-1], self._outputs[0] if len(self._outputs) == 1 else None
        with suppress(Exception):  # not every batch has samples, and not every output a picture
            predicted = predict_sample(module, batch, output)
            wrong = self._count(row, predicted) if predicted.has_labels else 0
            if wrong > self._most_wrong or not row.preview:
                drawn = as_pictures([predicted], module, self._loaders[dataloader_idx][1])
                row.preview = {n: drawn[n] for n in drawn.keys() - {"names", "confusion"}}
                self._most_wrong = wrong

    def end_row(self, module: LightningModule) -> None:
        """Reduce what was logged as Lightning would, had it validated on this row alone."""
        for name, heard in self._logged.items() if self.rows else ():
            values, weights, (reduce, *_) = zip(*heard, strict=True)
            if isinstance(values[0], Metric):
                value = float(values[0].compute())
            elif reduce in _REDUCTIONS:
                value = _REDUCTIONS[reduce](values)
            else:
                value = np.average(values, weights=weights) if any(weights) else math.nan
            self.rows[-1].add_score(name, value)
        self._logged = {}
        for layer in module.modules():
            if isinstance(layer, Metric | MetricCollection):
                layer.reset()
        if len(self.rows) % _THINNING_GAP == 0:
            thin_previews(self.rows, slack=2)

    def _count(self, row: Row, sample: Predicted) -> int:
        """Note its classes, and return how many pixels are wrong."""
        true, guessed = (each.flatten().double() for each in (sample.target, sample.prediction))
        self._is_segmented = len(true) > 1
        if not self._is_segmented:
            row.facts |= {"label": float(true), "predicted": float(guessed)}
            return 0
        codes = true.cpu() * _BASE + guessed.cpu()
        pairs, counts = torch.unique(codes[codes.isfinite()].long(), return_counts=True)
        found = {divmod(e, _BASE): n for e, n in zip(pairs.tolist(), counts.tolist(), strict=True)}
        row.pixels.update(found)
        return sum(count for (one, other), count in found.items() if one != other)
