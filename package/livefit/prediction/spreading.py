"""The caller's side of predicting on a cluster: workers compute, and the caller alone writes."""

import io
import pickle
import sys
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import torch
from torch import nn

from livefit.arrays.sections import Sections
from livefit.caller import Caller
from livefit.cluster.calls import if_reachable
from livefit.cluster.cluster import Cluster
from livefit.cluster.local import BACKENDS, local_backend
from livefit.cluster.placement import place_everywhere
from livefit.errors import ClusterError, OptionError
from livefit.launch.job_pickling import job_pickler
from livefit.pickling.picklers import CANNOT_PICKLE
from livefit.prediction.predictor import Cores, Predictor, Values, read_window
from livefit.prediction.serving import Order
from livefit.prediction.worker_process import WorkerProcess, close_all
from livefit.runs.attempt_records import Placement
from livefit.runs.directory import RunDirectory

_PIECES_IN_FLIGHT = 2  # per placement, so that one is transferred while another is computed


def spreader_on(target: Any) -> "Spreader":
    """It uses the GPUs if any works, and otherwise the workers."""
    backend = (target if isinstance(target, Cluster) else Cluster.connect(target)).backend
    gpu = backend.uses_gpu(None)
    return Spreader(backend.client, place_everywhere(backend.placements(), gpu))


def idle_gpus(network: nn.Module) -> "Spreader | None":
    """Return those of the local cluster, if this process has used it and the model can go there."""
    for backend in [each for each in BACKENDS.values() if each.has_gpus]:
        idle = [each for each in backend.placements() if each.gpu and not each.runs]
        with suppress(*CANNOT_PICKLE):
            job_pickler(io.BytesIO()).dump(network)
            return Spreader(backend.client, place_everywhere(idle, gpu=True)) if idle else None
    return None


def beside(directory: RunDirectory) -> "Spreader | None":
    """Return the GPU that a run trains on, if that is of this machine's cluster."""
    attempts, choice = directory.attempts(), directory.manifest.cluster
    request = attempts[-1].request if attempts else None
    if not (request and request.gpu and choice.target is None):
        return None
    return Spreader(local_backend(choice).client, request.ranks[:1], queues=False)


class Spreader:
    """A predicting process for each placement, which stays until this is closed."""

    def __init__(self, client: Any, places: list[Placement], *, queues: bool = True) -> None:
        """Unless it `queues`, it shares each GPU with the run that holds it."""
        shared = max(1, torch.get_num_threads() // len(places))
        self.places = [each.changed(threads=each.threads or shared) for each in places]
        self._client, self._queues = client, queues
        self._processes: dict[tuple[str, str], Any] = {}

    def cores(self, predictor: Predictor, sections: Sections) -> Cores:
        """Yield the pieces' results as they arrive.

        Workers read an input file themselves; any other input is sent to them.
        """
        places, pieces = self.places[: len(predictor.tiling)], iter(predictor.tiling)
        order, running = _order(predictor, sections, places[0]), {}
        ended: SimpleQueue[Any] = SimpleQueue()

        def submit_next_piece(place: Placement) -> None:
            if piece := next(pieces, None):
                window = None if sections.array.path else read_window(sections, piece)
                future = self._ask(place, (piece, window), ended)
                running[future.key] = future, place, piece

        try:
            for place in places:
                self._start(place)
            for _ in [self._ask(place, order._replace(placement=place), ended) for place in places]:
                self._next_ended(ended)
            for place in places * _PIECES_IN_FLIGHT:
                submit_next_piece(place)
            while running:
                future, place, piece = running.pop(self._next_ended(ended).key)
                core = _unpacked(future.result(), place)
                submit_next_piece(place)
                yield piece, core
        finally:
            with if_reachable():
                self._client.cancel([future for future, *_ in running.values()])

    def close(self) -> None:
        processes, self._processes = list(self._processes.values()), {}
        with if_reachable():  # a process also closes when Dask forgets it
            keys = [future.key for future in processes]
            self._client.run(close_all, keys, on_error="ignore", callback_timeout=20)
            self._client.cancel(processes)

    def _start(self, place: Placement) -> None:
        if (key := (place.address, place.gpu)) in self._processes:
            return
        process = self._processes[key] = self._submit(WorkerProcess, place, place.gpu, self._queues)
        told, turns = "", SimpleQueue[Any]()
        while place.gpu and self._queues:
            (future := self._submit(WorkerProcess.ahead, place, process)).add_done_callback(
                turns.put
            )
            self._next_ended(turns)
            if not (ahead := future.result()):
                return
            if ahead != told:
                print(f"Waiting for {ahead} to free its GPU.", file=sys.stderr)
            told = ahead

    def _ask(self, place: Placement, message: Any, ended: SimpleQueue[Any]) -> Any:
        # As bytes, so that the worker itself need not import torch, or the user's classes.
        sent = self._client.scatter(pickle.dumps(message), workers=[place.address], hash=False)
        process = self._processes[place.address, place.gpu]
        future = self._submit(WorkerProcess.ask, place, process, sent)
        future.add_done_callback(ended.put)
        return future

    def _submit(self, function: Any, place: Placement, *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, workers=[place.address], pure=False)

    def _next_ended(self, ended: SimpleQueue[Any]) -> Any:
        """A task that is pinned to a lost worker would wait for ever."""
        future = None
        while future is None:
            with suppress(Empty):
                future = ended.get(timeout=1)
            if future is None or future.status != "finished":
                _check_workers(self._client, self.places)
        return future


def _order(predictor: Predictor, sections: Sections, placement: Placement) -> Order:
    try:
        job_pickler(model := io.BytesIO()).dump(predictor)
    except CANNOT_PICKLE as error:
        raise OptionError(
            f"The model cannot be sent to the workers: {error}. Leave cluster out, or remove open "
            "files, locks and connections from the model."
        ) from error
    array = sections.array
    stored = pickle.dumps((array, sections.dims)) if array.path else b""
    return Order(placement, Caller.here(), model.getvalue(), stored, array.path, array.shape)


def _check_workers(client: Any, places: list[Placement]) -> None:
    alive = client.nthreads() if client.status == "running" else {}
    for place in places:
        if place.address not in alive:
            raise ClusterError(
                f"The worker {place.address} on {place.host} was lost while predicting, and "
                "nothing was written. Check the cluster, and predict again."
            )


def _unpacked(answer: bytes | None, place: Placement) -> Values:
    if answer is None:
        raise ClusterError(
            f"The predicting process of the worker {place.address} on {place.host} died. If memory "
            "ran out, pass a smaller tile; otherwise see the worker's log."
        )
    if isinstance(core := pickle.loads(answer), Exception):
        raise core
    return core
