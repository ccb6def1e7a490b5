"""What one process works with in an attempt: its job, its peers, its threads and its trainer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset

from livefit.hooks import call_hook
from livefit.lightning_packages import is_a
from livefit.loading.loaders import Reading, are_loaders, make_loader
from livefit.loading.samplers import Ranks
from livefit.rank.clock import Clock
from livefit.rank.compat.lightning_internals import set_progress
from livefit.rank.debugging.debuggers import Debugger
from livefit.rank.group import Group
from livefit.rank.hand_back import HandBack
from livefit.rank.job import Job
from livefit.rank.recorder import Recorder
from livefit.rank.rewinding import Carried
from livefit.rank.setup.stop_reason import RunTrainer
from livefit.rank.setup.strategy import RankStrategy
from livefit.rank.setup.threads import choose_threads
from livefit.rank.setup.trainer import assemble_trainer
from livefit.rank.surroundings import adopt_randomness
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory
from livefit.runs.settings import Settings
from livefit.runs.state import Reason, State

WEIGHTS = "weights.ckpt"
"""In a job's folder, the checkpoint of a stored run that is to be evaluated."""
TESTED_DATA = "tested.json"
"""In the folder of an attempt that tests, what tells its data from other data."""


class Ending(NamedTuple):
    state: State
    cause: str = ""
    reason: Reason = None


@dataclass
class Session:
    directory: RunDirectory
    attempt: Attempt
    settings: Settings
    job: Job
    group: Group
    clock: Clock
    recorder: Recorder
    carried: Carried
    debugger: Debugger | None = None
    on_poll: Callable[[], object] = lambda: None
    why_no_beginning: str = ""
    """Why a rewind cannot go back to before the first step, if it cannot."""

    @property
    def seed(self) -> int | None:
        """What seeds each batch, or None if the job draws Lightning's one stream of numbers."""
        return self.settings.seed if self.job.manner.seeds_each_batch else None

    @property
    def may_change_threads(self) -> bool:
        """Fewer round differently, but what a timed run learns depends on the load anyway."""
        job = self.job
        is_fixed = job.manner.keeps_callers_threads or job.options.get("deterministic")
        is_alone = self.group.size == 1 and not self.attempt.request.gpu
        return (
            is_alone
            and bool(job.options.get("max_time"))
            and not (is_fixed or self.settings.threads)
        )

    def choose_threads(self, kept: list[int] | None) -> list[int]:
        callers, asked = self.directory.manifest.caller.threads, self.settings.threads
        request = self.attempt.request
        if request.in_caller and not (asked or kept):
            return [callers]
        is_callers_machine = self.group.size == 1 and not request.ranks[0].threads
        if self.job.manner.keeps_callers_threads and is_callers_machine and not kept:
            asked = asked or callers
        threads = choose_threads(self.group, request, callers, asked, kept)
        self.recorder.remark("threads", threads.remark)
        return threads.counts

    def trainer(self, strategy: type[RankStrategy] = RankStrategy) -> RunTrainer:
        parts = self.job, self.settings, self.group, self.recorder
        gpu = self.attempt.request.gpu
        return assemble_trainer(*parts, directory=self.directory, gpu=gpu, strategy_class=strategy)

    def take_callers_place(self, trainer: RunTrainer, *, resumes: bool) -> HandBack | None:
        """Put the trainer where the caller's stood. Call this last, as it sets the generators."""
        job, start, hand_back = self.job, self.job.start, None
        if start:
            trainer.datamodule = start["datamodule"]  # type: ignore[attr-defined]
            if not resumes:
                set_progress(trainer, start["progress"])
        is_first = self.attempt.number <= 1 + self.settings.max_restarts
        is_awaited = is_first or job.method != "fit"  # nobody waits for a resume
        if job.shared and is_awaited and self.group.rank == 0:
            hand_back = HandBack(job, trainer)
        if start:
            adopt_randomness(start, self.group.rank, gpu=self.attempt.request.gpu)
        return hand_back

    def loader(self, data: Any, place: Any = None, ranks: Ranks | None = None) -> Any:
        if is_a(data, "LightningDataModule"):
            data.prepare_data_per_node = False  # each rank is a node, and they share one disk
            return data
        if data is None:
            return None
        # `run.test` takes a bare dataset, whichever trainer made the run.
        is_bare = isinstance(data, Dataset) and (self.directory.job / WEIGHTS).exists()
        if not (self.job.manner.makes_loaders or is_bare):
            return data
        if are_loaders(data):
            is_in_turn = place is None and isinstance(data, list | tuple)
            return [self.loader(each, ranks=ranks) for each in data] if is_in_turn else data
        reading, gpu = self._reading(training=place is not None), self.attempt.request.gpu
        ranks = ranks or self.group
        return make_loader(data, self.settings, ranks, gpu=gpu, reading=reading, place=place)

    def _reading(self, *, training: bool) -> Reading:
        job, batch_size = self.job, None
        if loader := self.directory.manifest.loader:  # it has set the run's batch size
            if training:
                batch_size = self.settings.batch_size
            elif not (isinstance(job.val_data, DataLoader) or are_loaders(job.val_data)):
                batch_size = loader.val_batch_size
        geometry = call_hook(job.model, "geometry")
        return Reading(
            batch_size,
            overfits=bool(job.options.get("overfit_batches")),
            resident=training and bool(job.options.get("data_on_device")),
            shares_out=job.options.get("use_distributed_sampler", True),
            heeds_generator=job.heeds_generator,
            sample_ndim=geometry and geometry.dims + 1,
        )
