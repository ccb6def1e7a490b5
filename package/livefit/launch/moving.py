"""Finding idle workers for a run that waits in another worker's queue."""

from contextlib import suppress
from typing import Any

from livefit.cluster.calls import call
from livefit.cluster.mirror.replicas import sees_attempt
from livefit.cluster.placement import place_ranks
from livefit.cluster.worker_info import check_versions, describe_workers
from livefit.errors import ClusterError
from livefit.launch.preflight import problem_with_job
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Placement
from livefit.runs.directory import RunDirectory


class FreeWorkers:
    """A worker that has proved unfit for the run is not asked again."""

    def __init__(self, directory: RunDirectory, attempt: Attempt, *, is_local: bool) -> None:
        self._directory, self._attempt, self._is_local = directory, attempt, is_local
        self._fit: dict[str, bool] = {}

    def find(self, client: Any) -> list[Placement] | None:
        """Return as many idle places as the run has ranks, since its batches depend on that."""
        request, nodes = self._attempt.request, self._directory.manifest.settings.num_nodes
        with suppress(ClusterError, OSError):  # too few are idle, or one has just left
            offered = describe_workers(client, 1, probing=not self._is_local)
            idle = [each for each in offered if not each.runs and self._is_fit(client, each)]
            return place_ranks(idle, request.gpu, len(request.ranks) // nodes, nodes)
        return None

    def _is_fit(self, client: Any, place: Placement) -> bool:
        if not self._is_local and place.address not in self._fit:
            attempt, address = self._attempt, place.address
            with attempt.beating("rank-0"):
                self._fit[address] = _can_take(client, place, attempt) and not problem_with_job(
                    client, address, str(self._directory.path), attempt.number
                )
        return self._is_local or self._fit[place.address]


def _can_take(client: Any, place: Placement, attempt: Attempt) -> bool:
    """Whether a worker has this version of livefit, and can write to the attempt's folder."""
    with suppress(ClusterError):
        check_versions([place])
        return bool(
            call(client, place.address, sees_attempt, str(attempt.path), attempt.request.time)
        )
    return False
