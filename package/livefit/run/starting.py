"""Making run directories, and sending them to a cluster."""

import errno
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from livefit.cluster.backend import Backend
from livefit.cluster.placement import place_ranks
from livefit.cluster.worker_info import check_versions
from livefit.errors import ClusterError, DataError, DiskFullError, LivefitError, on_failure
from livefit.launch.attempts import Handover, open_attempt, submit
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Placement
from livefit.runs.directory import MANIFEST, RunDirectory
from livefit.runs.settings import Settings


@dataclass(frozen=True)
class Plan:
    """Where a run's ranks will go. Making a plan raises any error that would prevent a start."""

    cluster: Backend
    settings: Settings
    gpu: bool
    ranks: list[Placement]
    workers: int

    @classmethod
    def make(cls, cluster: Backend, settings: Settings, samples: int | None) -> "Plan":
        gpu, since = cluster.uses_gpu(settings.use_gpu), time.monotonic()
        while True:
            workers = cluster.placements()
            try:
                ranks = place_ranks(workers, gpu, settings.devices, settings.num_nodes)
                break
            except ClusterError:
                if not cluster.await_more_workers(since):
                    raise
        check_versions(ranks)
        if samples is not None and samples < len(ranks):
            raise DataError(
                f"train_data has fewer samples ({samples}) than there are ranks ({len(ranks)}). "
                "Lower devices, or give it more samples."
            )
        return cls(cluster, settings, gpu, ranks, len(workers))

    def launch(
        self, directory: RunDirectory, number: int = 1, prepare: Callable[[], None] | None = None
    ) -> bool:
        """Start attempt `number` and call `prepare`. Return False if another process was first."""
        restarts = self.settings.max_restarts
        with naming_a_full_disk(directory.path):
            attempt = open_attempt(directory, number, self.ranks, gpu=self.gpu, restarts=restarts)
        if attempt is None:
            return False
        with (
            attempt.failing_visibly(),
            _undone_if_refused(directory, attempt),
            naming_a_full_disk(directory.path),
        ):
            if prepare:
                prepare()
            cluster = self.cluster
            directory.amend(settings=self.settings, cluster=cluster.choice)
            submit(cluster.client, directory, attempt, Handover.to(cluster, self.workers))
        return True


def run_name(given: str | None, model: object) -> str:
    return str(given or f"{type(model).__name__.lower()}-{time.strftime('%m%d-%H%M%S')}")


@contextmanager
def new_directory(root: Path, name: str) -> Iterator[RunDirectory]:
    """A folder to fill and publish, which is removed again if that fails."""
    with naming_a_full_disk(root):
        directory = RunDirectory.reserve(root, name)
        with on_failure(lambda _: shutil.rmtree(directory.path, ignore_errors=True)):
            yield directory


@contextmanager
def _undone_if_refused(directory: RunDirectory, attempt: Attempt) -> Iterator[None]:
    """Leave the run as it was if the workers refuse a resume."""
    manifest, folders = directory.manifest, (directory.job, directory.commands.path)
    before = {file for folder in folders for file in folder.iterdir()}
    try:
        yield
    except LivefitError:
        if attempt.number > 1 and attempt.rank(0) is None:
            shutil.rmtree(attempt.path)
            for file in {file for folder in folders for file in folder.iterdir()} - before:
                file.unlink()
            manifest.write(directory.path / MANIFEST, sync=True)
        raise


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_short_write = type(error) is OSError and "written" in str(error)  # NumPy sets no errno
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) and not is_short_write:
            raise
        raise DiskFullError(
            f"The disk that holds {folder} is full ({error}). Free some space, or keep the runs "
            "elsewhere with root=. Arrays in memory are written with the run, and files are not."
        ) from error
