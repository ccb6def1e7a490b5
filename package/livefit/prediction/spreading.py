"""The caller's side of predicting on a cluster: workers compute, and the caller alone writes."""

import io
import pickle
import sys
from collections.abc import Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import torch

from livefit.arrays.sections import Sections
from livefit.arrays.tiling import Piece
from livefit.caller import Caller
from livefit.cluster.calls import if_reachable
from livefit.cluster.cluster import Cluster
from livefit.cluster.placement import place_everywhere
from livefit.errors import ClusterError, OptionError
from livefit.launch.job_pickling import job_pickler
from livefit.pickling.picklers import CANNOT_PICKLE
from livefit.prediction.predictor import Predictor, Values, read_window
from livefit.prediction.serving import Order
from livefit.prediction.worker_process import WorkerProcess, close_all
from livefit.runs.attempt_records import Placement

_PIECES_IN_FLIGHT = 2  # per placement, so that one is transferred while another is computed


def find_placements(target: Any) -> tuple[Any, list[Placement]]:
    """Return a client, and the GPUs to use if any works, or else the workers."""
    backend = (target if isinstance(target, Cluster) else Cluster.connect(target)).backend
    gpu = backend.uses_gpu(None)
    chosen = place_everywhere(backend.placements(), gpu)
    shared = max(1, torch.get_num_threads() // len(chosen))
    return backend.client, [each.changed(threads=each.threads or shared) for each in chosen]


def spread(
    predictor: Predictor, sections: Sections, client: Any, places: list[Placement]
) -> Generator[tuple[Piece, Values], None, None]:
    """Yield the pieces' results as they arrive.

    Workers read an input file themselves; any other input is sent to them.
    """
    places = places[: len(predictor.tiling)]
    order = _order(predictor, sections, places[0])
    pieces = iter(predictor.tiling)
    processes: dict[tuple[str, str], Any] = {}
    running: dict[str, tuple[Any, Placement, Piece]] = {}
    ended: SimpleQueue[Any] = SimpleQueue()

    def submit(function: Any, place: Placement, *arguments: Any) -> Any:
        return client.submit(function, *arguments, workers=[place.address], pure=False)

    def send(place: Placement, message: Any) -> Any:
        # As bytes, so that the worker itself need not import torch, or the user's classes.
        return client.scatter(pickle.dumps(message), workers=[place.address], hash=False)

    def submit_next_piece(place: Placement) -> None:
        if piece := next(pieces, None):
            window = None if sections.array.path else read_window(sections, piece)
            process = processes[place.address, place.gpu]
            future = submit(WorkerProcess.ask, place, process, send(place, (piece, window)))
            running[future.key] = future, place, piece
            future.add_done_callback(ended.put)

    def await_turn(place: Placement) -> None:
        told = ""
        while True:
            future = submit(WorkerProcess.ahead, place, processes[place.address, place.gpu])
            future.add_done_callback(ended.put)
            if not (ahead := _next_ended(ended, client, places).result()):
                return
            if ahead != told:
                print(f"Waiting for {ahead} to free its GPU.", file=sys.stderr)
            told = ahead

    try:
        for place in places:
            own = send(place, order._replace(placement=place))
            processes[place.address, place.gpu] = submit(WorkerProcess, place, place.gpu, own)
            if place.gpu:
                await_turn(place)
        for place in places * _PIECES_IN_FLIGHT:
            submit_next_piece(place)
        while running:
            future, place, piece = running.pop(_next_ended(ended, client, places).key)
            if future.status != "finished":
                _check_workers(client, places)
            core = _unpacked(future.result(), place)
            submit_next_piece(place)
            yield piece, core
    finally:
        with if_reachable():  # a process also closes when Dask forgets it
            client.cancel([future for future, *_ in running.values()])
            keys = [future.key for future in processes.values()]
            client.run(close_all, keys, on_error="ignore", callback_timeout=20)
            client.cancel(list(processes.values()))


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


def _next_ended(ended: SimpleQueue[Any], client: Any, places: list[Placement]) -> Any:
    while True:
        with suppress(Empty):
            return ended.get(timeout=1)
        _check_workers(client, places)  # a task that is pinned to a lost worker waits for ever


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
