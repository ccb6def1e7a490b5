"""What it takes to run a rank's code in the user's own process, and to leave that as it was."""

import inspect
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any

import torch

from livefit.caller import Caller, is_users_file
from livefit.lightning_packages import LIGHTNING
from livefit.loading.seeding import RandomState
from livefit.rank.surroundings import adopt_torch_settings, torch_settings

_NOISE = ("many workers", "logging interval", "LeafSpec", "add the following call", "tensorboardX")
_VARIABLES = ("OMP_NUM_THREADS", "PL_GLOBAL_SEED", "PL_SEED_WORKERS", "CUBLAS_WORKSPACE_CONFIG")


@contextmanager
def leaving_no_trace(caller: Caller) -> Iterator[ExitStack]:
    """Take on the folder and the path of the run's caller, and then undo what a fit sets."""
    with ExitStack() as undo:
        undo.callback(RandomState.now(gpu=torch.cuda.is_initialized()).restore)
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(adopt_torch_settings, torch_settings())
        undo.callback(set_variables, {name: os.environ.get(name) for name in _VARIABLES})
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                undo.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
        undo.enter_context(chdir(Path.cwd()))
        undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
        caller.adopt()
        if _hook_does_nothing():
            undo.callback(setattr, sys, "breakpointhook", sys.breakpointhook)
            sys.breakpointhook = _open_debugger
        lightning = logging.getLogger(LIGHTNING)
        undo.callback(lightning.setLevel, lightning.level)
        lightning.setLevel(logging.WARNING)
        undo.enter_context(warnings.catch_warnings())
        for advice in _NOISE:
            warnings.filterwarnings("ignore", f".*{advice}")
        yield undo


def cut_to_users_frames(error: BaseException) -> None:
    """Leave out the frames around the user's, so that `%debug` opens in the last of those."""
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    files = [each.tb_frame.f_code.co_filename for each in entries]
    if own := [n for n, file in enumerate(files) if is_users_file(file) and file != "<string>"]:
        for each in reversed(entries[own[0] : own[-1] + 1]):
            entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
        error.__traceback__ = entry


def _hook_does_nothing() -> bool:
    """ipykernel gives `breakpoint()` to debugpy, which ignores it unless its panel is attached."""
    debugpy = sys.modules.get("debugpy")
    is_debugpys = "pydev" in str(getattr(sys.breakpointhook, "__module__", ""))
    return bool(debugpy and is_debugpys and not debugpy.is_client_connected())


def _open_debugger(*arguments: Any, **options: Any) -> None:
    from IPython.core.debugger import Pdb

    frame = inspect.currentframe()
    Pdb().set_trace(frame and frame.f_back)


def set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
