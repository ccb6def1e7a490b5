"""What happens around each step: seeding, timing, and the check on the loss."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from livefit.loading.loaders import Loader
from livefit.loading.seeding import seed_all
from livefit.rank.held import HeldRate
from livefit.rank.recorder import STEP_LOSS, Recording

_ORDERED, _NESTED = (list, tuple), (list, tuple, Mapping)


class StepMetrics(Callback):
    def __init__(
        self,
        recorder: Recording,
        seed: int | None,
        rate: HeldRate | None = None,
        *,
        gpu: bool = False,
    ) -> None:
        """Without a `seed`, the random numbers are left as they come."""
        self._recorder, self._seed, self._gpu = recorder, seed, gpu
        self._wait = DataWait(gpu=gpu)
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._mark = time.perf_counter()
        self._weight, self._rate = 1.0, rate
        self._losses: list[Any] = []
        self._step_before = -1

    def step(self, trainer: Trainer) -> int:
        """Return the step under which `self.log` would be recorded, which may be under way."""
        return max(trainer.global_step, self._step_before + 1 if trainer.training else 0)

    def discount(self, seconds: float) -> None:
        """Time spent on a pause, a checkpoint or a preview is no part of a step."""
        self._mark += seconds

    def before_fetch(self) -> None:
        self._wait.begin()

    def after_fetch(self) -> None:
        self.discount(spent := self._wait.end())
        self._sums["time_other"] += spent  # `time_data` is taken out of it

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._reseed("epoch", trainer.current_epoch, trainer.global_rank)
        self._mark = time.perf_counter()

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._recorder.flush()

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        module: LightningModule,
        batch: Any,
        number: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._reseed("validation", number, trainer.global_rank)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._mark = time.perf_counter()

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, number: int
    ) -> None:
        self._lap("time_other")
        self._reseed("batch", trainer.current_epoch, number, trainer.global_rank)
        loader = trainer.train_dataloader
        self._weight = loader.batches.weight(number) if isinstance(loader, Loader) else 1
        self._step_before = trainer.global_step
        rates = [each.param_groups[0].get("lr") for each in trainer.optimizers]
        factor = self._rate.factor_within_step() if self._rate else 1
        self._rates = [None if rate is None else float(rate) * factor for rate in rates]

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        self._lap("time_forward")
        if self._weight != 1:
            loss.register_hook(lambda gradient: gradient * self._weight)

    def on_after_backward(self, trainer: Trainer, module: LightningModule) -> None:
        self._lap("time_backward")

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        """The user's hooks may have set the rate since the batch began, as for a warm-up."""
        rate = optimizer.param_groups[0].get("lr")
        if isinstance(rate, float) and optimizer in trainer.optimizers[: len(self._rates)]:
            factor = self._rate.factor_within_step() if self._rate else 1
            self._rates[trainer.optimizers.index(optimizer)] = rate * factor

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, number: int
    ) -> None:
        named = outputs if isinstance(outputs, Mapping) else {"loss": outputs}
        loss, self._was_skipped = named.get("loss"), named.get("skipped") is True
        if isinstance(loss, Tensor) and loss.numel() == 1 and not self._was_skipped:
            # Reading it would wait for a GPU, and a CUDA graph reuses its outputs.
            self._losses.append(loss.item() if loss.is_cpu else loss.detach().clone())
        self._lap("time_optimizer")
        self._sums["batches"] += 1
        self._sums["samples"] += count_in_batch(batch) * trainer.world_size

    def on_batch_done(self, trainer: Trainer, logged: Mapping[str, Tensor]) -> None:
        """Record the step after every hook that may log.

        Lightning's logging would wait for a GPU.
        """
        if self._sums["batches"] and (
            trainer.global_step != self._step_before or not trainer.optimizers
        ):
            self._record_step(trainer, logged)

    def _record_step(self, trainer: Trainer, logged: Mapping[str, Tensor]) -> None:
        values: dict[str, Any]
        values, self._sums = dict(self._sums), defaultdict(float)
        samples, _ = values.pop("samples"), values.pop("batches")
        seconds = sum(value for name, value in values.items() if name.startswith("time_"))
        wait, other = self._wait, values["time_other"]
        values.update(time_data=wait.seconds, time_other=lambda: other - wait.seconds())
        self._wait = DataWait(gpu=self._gpu)
        losses, self._losses = self._losses, []
        if losses:  # Lightning has divided each by the number that it accumulates
            loss = losses[0] if len(losses) == 1 else sum(losses) / len(losses)
            count = trainer.accumulate_grad_batches
            values[STEP_LOSS] = loss if count == 1 else loss * count
        for number, rate in enumerate(self._rates):
            if rate is not None:
                values[f"lr_{number}" if number else "lr"] = rate
        values["samples_per_second"] = samples / seconds
        if not losses and self._was_skipped:  # Lightning still holds the previous step's loss
            logged = {name: value for name, value in logged.items() if name != "train_loss"}
        self._recorder.add({"epoch": trainer.current_epoch, **values, **logged})
        self._recorder.report()

    def _reseed(self, *place: int | str) -> None:
        if self._seed is not None:
            seed_all(self._seed, *place)

    def _lap(self, name: str) -> None:
        previous, self._mark = self._mark, time.perf_counter()
        self._sums[name] += self._mark - previous


def count_in_batch(batch: Any) -> int:
    while isinstance(batch, _NESTED) and batch:
        batch = batch[0] if isinstance(batch, _ORDERED) else next(iter(batch.values()))
    shape = getattr(batch, "shape", ())
    return shape[0] if isinstance(shape, tuple) and shape else 1


class DataWait:
    """The host runs ahead of a GPU, so a fetch costs only the time for which the GPU is idle."""

    def __init__(self, *, gpu: bool) -> None:
        self._gpu, self._began = gpu, 0.0
        self._on_host = 0.0
        self._events: list[Any] = []

    def begin(self) -> None:
        self._began = time.perf_counter()
        self._mark_on_gpu()

    def end(self) -> float:
        """Return the seconds that this fetch took on the host."""
        self._mark_on_gpu()
        self._on_host += (spent := time.perf_counter() - self._began)
        return spent

    def seconds(self) -> float:
        """Return the idle time. This waits for the GPU, so call it as late as possible."""
        if not self._events:
            return self._on_host
        self._events[-1].synchronize()
        pairs = zip(self._events[::2], self._events[1::2], strict=True)
        return min(self._on_host, sum(start.elapsed_time(end) for start, end in pairs) / 1000)

    def _mark_on_gpu(self) -> None:
        if self._gpu:
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record()
