"""A worker's child processes, forked from a template that has torch imported already."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import psutil

from livefit.imports import environment
from livefit.runs.processes import kill_descendants

# Dask sets these for its workers. They would give a rank one thread and a slow allocator.
_WORKER_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MALLOC_TRIM_THRESHOLD_",
)
_TEMPLATE_MODULE = "livefit.launch.template"


class _Template:
    def __init__(self) -> None:
        variables = {k: v for k, v in environment().items() if k not in _WORKER_VARIABLES}
        self.requests, child_end = socket.socketpair()
        with child_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", _TEMPLATE_MODULE],
                stdin=child_end.fileno(),
                env=variables,
                process_group=0,
            )


_lock = threading.Lock()
_templates: list[_Template] = []


def warm_up() -> None:
    with _lock:
        if _templates and _templates[0].process.poll() is not None:
            _templates.pop().requests.close()
        if not _templates:
            _templates.append(_Template())


class Child:
    """A process that calls one function, and ends with it or with this worker."""

    def __init__(
        self,
        function: str,
        variables: dict[str, str],
        pipe: tuple[int, ...] = (),
        callers: dict[str, str] | None = None,
        /,
        **arguments: Any,
    ) -> None:
        """Start the child. Its output goes to `pipe`, from `os.pipe()`, or else the worker's.

        A third descriptor in `pipe` is left open in the child, as a channel to this process.
        Its environment is the `callers`, or without one the worker's, with `variables` on top.
        """
        self._pipe = pipe
        self.pid: int | None = None
        """The child's pid, or None while the template is still importing."""
        self.result: Any = None
        self.is_orphaned = False
        self._code: int | None = None
        self._buffer = b""
        call = {"function": function, "arguments": arguments, "variables": variables}
        order = {**call, "callers": callers, "sys_path": sys.path}
        self._call_message = json.dumps(order).encode() + b"\n"
        self._request()

    def wait(self, seconds: float) -> int | None:
        """Return the exit status, or None if the child still runs after `seconds`."""
        deadline = time.monotonic() + seconds
        while self._code is None and (remaining := deadline - time.monotonic()) > 0:
            self._socket.settimeout(min(remaining, 0.2))
            with suppress(TimeoutError, ConnectionError):
                if data := self._socket.recv(2**16):
                    self._handle_messages(data)
                    continue
            if (code := self._template.process.poll()) is None:
                continue
            if code == 0 and self.pid is None:  # the template was exiting after being idle
                self._socket.close()
                self._request()
            else:
                self._code, self.is_orphaned = code, True
        return self._code

    @property
    def is_frozen(self) -> bool:
        with suppress(psutil.Error):
            frozen = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            return self.pid is not None and psutil.Process(self.pid).status() in frozen
        return False

    def signal_group(self, number: int) -> None:
        """Signal the child with its loader workers."""
        if self.pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def close(self) -> None:
        """Kill the child and, if it still runs, any descendants that left its process group."""
        if self.pid is not None and self._code is None:
            self.signal_group(signal.SIGSTOP)
            kill_descendants(self.pid)
        self.signal_group(signal.SIGKILL)
        if self.pid is not None:
            self.wait(10)  # only then is its GPU memory free for the next run
        self._socket.close()

    def _request(self) -> None:
        warm_up()
        self._template = _templates[0]
        self._socket, child_end = socket.socketpair()
        with child_end, suppress(ConnectionError):
            socket.send_fds(self._template.requests, [b"+"], [child_end.fileno(), *self._pipe])

    def _handle_messages(self, data: bytes) -> None:
        *lines, self._buffer = (self._buffer + data).split(b"\n")
        for message in map(json.loads, lines):
            if "pid" in message:
                self.pid = message["pid"]
                self._socket.settimeout(None)
                self._socket.sendall(self._call_message)
            self.result = message.get("result", self.result)
            self._code = message.get("exit", self._code)


def call_in_child(
    function: str,
    variables: dict[str, str],
    seconds: float,
    is_wanted: Callable[[], bool] = lambda: True,
    **arguments: Any,
) -> Any:
    """Return the function's result, which must be JSON, or raise ChildProcessError."""
    child, deadline = Child(function, variables, **arguments), time.monotonic() + seconds
    with closing(child):
        while (code := child.wait(0.2)) is None and time.monotonic() < deadline and is_wanted():
            pass
    if child.result is None:
        outcome = f"hung for {seconds:g} s" if code is None else f"ended with status {code}"
        raise ChildProcessError(f"The process {outcome}.")
    return child.result
