"""A worker's child process for prediction, which receives pieces and returns results or errors."""

import io
import pickle
import traceback
from contextlib import suppress
from multiprocessing.connection import Client
from pathlib import Path
from typing import NamedTuple

import torch

from livefit.arrays.channels import sections_of
from livefit.arrays.sections import Sections
from livefit.caller import Caller
from livefit.errors import ClusterError, DataError, LivefitError
from livefit.launch.job_pickling import job_unpickler
from livefit.pickling.picklers import dumps_error
from livefit.prediction.predictor import Predictor, read_window
from livefit.rank.setup.cores import usable_cores
from livefit.rank.setup.crowding import yielding_to_other_processes
from livefit.runs.attempt_records import Placement


class Order(NamedTuple):
    """The message that comes before the pieces of each prediction."""

    placement: Placement
    caller: Caller
    predictor: bytes
    sections: bytes
    """The pickled input if it is a file, which the process then reads itself."""
    path: Path | None
    shape: tuple[int, ...]


def serve(address: str) -> None:
    with Client(address) as connection, torch.no_grad(), suppress(EOFError, ConnectionError):
        order, loaded = connection.recv(), None
        torch.set_num_threads(min(order.placement.threads, usable_cores()))
        connection.send(None)
        with yielding_to_other_processes():
            while True:
                if isinstance(message := connection.recv(), Order):
                    order, loaded = message, None
                    connection.send(None)
                    continue
                piece, window = message
                try:
                    predictor, sections = loaded = loaded or _load(order)
                    answer = predictor(piece, read_window(sections, piece) if sections else window)
                except Exception as error:  # the caller raises it
                    connection.send_bytes(_pickled(error, order.placement.address))
                else:
                    connection.send(answer)


def _load(order: Order) -> tuple[Predictor, Sections | None]:
    order.caller.adopt()
    sections = _open_input(order) if order.sections else None
    gpu = bool(order.placement.gpu)
    try:
        predictor = job_unpickler(io.BytesIO(order.predictor), Path(), gpu=gpu).load()
    except ImportError as error:
        raise ClusterError(
            f"The worker {order.placement.address} cannot import what the model needs: {error}. "
            "Install it there, or send a single file with cluster.client.upload_file(path)."
        ) from error
    predictor.network.to("cuda" if gpu else "cpu").eval()
    return predictor, sections


def _open_input(order: Order) -> Sections:
    try:
        array, dims = pickle.loads(order.sections)
        if array.shape != order.shape:
            raise DataError(f"There it has shape {array.shape}, and here {order.shape}.")
    except (LivefitError, OSError) as error:
        raise ClusterError(
            f"The worker {order.placement.address} cannot read {order.path}: {error} It must have "
            "the same path on every worker. Copy it there, pass it as an array in memory, or "
            "leave cluster out."
        ) from error
    return sections_of(array, dims)


def _pickled(error: Exception, worker: str) -> bytes:
    report = f"On the worker {worker}:\n{''.join(traceback.format_exception(error))}"
    if not isinstance(error, LivefitError):
        error.add_note(report)
    return dumps_error(error) or pickle.dumps(ClusterError(report))
