"""Run one step on a Dask worker, with the caller's working directory and import paths."""

import hashlib
import io
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed import secede

from livefit.caller import Caller
from livefit.pickling.picklers import CANNOT_PICKLE, Unpickler, dumps


@dataclass
class Reply:
    content: bytes = b""
    """The pickled result with the changes to the step's object, or else the pickled error."""
    error: str | None = None
    frames: list[tuple[str, int, str]] = field(default_factory=list)
    printed: str = ""


def perform(packed: bytes, caller: Caller) -> Reply:
    secede()  # the worker's thread stays free, so that a rank can start meanwhile
    reply = Reply()
    known: list[Any] = []
    with _as_the_caller(caller) as printed:
        try:
            unpickler = Unpickler(io.BytesIO(packed))
            call, inputs, owner = unpickler.load()
            known = unpickler.load()
            before = _fingerprints(owner, known)
            result = call(**inputs)
            after = _fingerprints(owner, known)
            changed = {name: vars(owner)[name] for name in after if after[name] != before.get(name)}
            reply.content = _dump((result, changed, before.keys() - after.keys()), known)
        except BaseException as error:  # whatever the step raises is the caller's to see
            reply.error = f"{type(error).__name__}: {error}"
            for frame, line in list(traceback.walk_tb(error.__traceback__))[1:]:
                reply.frames.append((frame.f_code.co_filename, line, frame.f_code.co_name))
            with suppress(TypeError):
                reply.content = _dump(error, known)
        reply.printed = printed.getvalue()
    return reply


def _dump(content: Any, known: list[Any]) -> bytes:
    """Pickle the caller's classes and object by index, since copies would replace them there."""
    numbers = {id(item): number for number, item in enumerate(known)}
    try:
        return dumps(content, refer=lambda item: numbers.get(id(item)))
    except CANNOT_PICKLE as error:
        raise TypeError(
            f"Its result cannot be sent back from the worker: {error}. "
            "Return plain data or a path, and keep no open file or lock."
        ) from None


def _fingerprints(owner: Any, known: list[Any]) -> dict[str, bytes]:
    digests = {}
    for name, value in {} if isinstance(owner, type) else getattr(owner, "__dict__", {}).items():
        with suppress(TypeError):  # such as an open file, which cannot go back anyway
            digests[name] = hashlib.sha256(_dump(value, known)).digest()
    return digests


class _RunningSteps:
    """The steps that run now. They share a working directory, and each has its own output."""

    def __init__(self, cwd: str) -> None:
        self.cwd, self.outputs = cwd, dict[int, io.StringIO]()
        self._worker, self._stdout = Caller(cwd=str(Path.cwd()), sys_path=sys.path[:]), sys.stdout
        sys.stdout = self

    def restore_worker(self) -> None:
        sys.stdout, sys.path[:] = self._stdout, self._worker.sys_path
        self._worker.adopt()

    def write(self, text: str) -> int:
        return self.outputs.get(threading.get_ident(), self._stdout).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)


_steps_ended = threading.Condition()
_running: list[_RunningSteps] = []


@contextmanager
def _as_the_caller(caller: Caller) -> Iterator[io.StringIO]:
    """A step with another working directory waits until the running steps have ended."""
    with _steps_ended:
        _steps_ended.wait_for(lambda: not _running or _running[0].cwd == caller.cwd)
        if not _running:
            _running.append(_RunningSteps(caller.cwd))
        steps = _running[0]
        caller.adopt()
        printed = steps.outputs[threading.get_ident()] = io.StringIO()
    try:
        yield printed
    finally:
        with _steps_ended:
            del steps.outputs[threading.get_ident()]
            if not steps.outputs:
                _running.pop().restore_worker()
                _steps_ended.notify_all()
