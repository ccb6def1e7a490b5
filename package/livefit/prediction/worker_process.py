"""The worker's side of predicting: a child process that holds the model, and a socket to it.

The worker imports no torch and opens no GPU, so ending the child frees all the memory.
"""

import asyncio
import os
import shutil
import socket
import tempfile
import threading
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from distributed import secede

from livefit.cluster.children import Child
from livefit.cluster.queues import QueueEntry


class WorkerProcess:
    """A handle on the child process.

    It is a Dask task's result, so Dask drops it, which ends the child, when the caller is gone.
    """

    def __init__(self, gpu: str, queues: bool) -> None:
        self._connection: Connection | None = None
        self._lock = threading.Lock()
        # A socket's path is limited to about 100 bytes.
        parent = "/tmp" if len(os.fsencode(tempfile.gettempdir())) > 70 else None
        self._folder = tempfile.mkdtemp(prefix="livefit-", dir=parent)  # private to this user
        address = str(Path(self._folder) / "line")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address)
        self._listener.listen()
        self._listener.settimeout(0.05)
        variables = {"CUDA_VISIBLE_DEVICES": gpu}
        self._child = Child("livefit.prediction.serving:serve", variables, address=address)
        self._entry = entry = QueueEntry(None, gpu)
        self.close = weakref.finalize(self, _end, self._child, self._listener, self._folder, entry)
        if gpu and queues:  # cores can be shared with a run, but a GPU's memory cannot
            entry.join()

    def ahead(self) -> str:
        """Name what still holds the GPU after a short wait, or return "". This is a task."""
        if self._entry.behind():
            secede()
            self._entry.sleep()
        first = self._entry.behind()
        return first.name if first else ""

    def ask(self, question: bytes) -> bytes | None:
        """Send a request and return the reply, or None if the child has died. This is a task."""
        secede()  # the worker's thread stays free, also for its other GPUs
        with self._lock, suppress(EOFError, OSError):
            while self._connection is None:
                if not self.close.alive or self._child.wait(0.01) is not None:
                    return None
                with suppress(TimeoutError):
                    self._connection = Connection(self._listener.accept()[0].detach())
                    shutil.rmtree(self._folder, ignore_errors=True)
            self._connection.send_bytes(question)
            return self._connection.recv_bytes()
        return None


async def close_all(keys: list[str], dask_worker: Any) -> None:
    """Close these processes, and return once they have ended."""
    for key in keys:
        if key in dask_worker.data:
            await asyncio.to_thread(dask_worker.data[key].close)


def _end(child: Child, listener: socket.socket, folder: str, entry: QueueEntry) -> None:
    listener.close()
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        child.close()
    entry.leave()
