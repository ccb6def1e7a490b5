"""The process that ranks are forked from: it imports the slow libraries, and never touches CUDA.

A worker sends it a socket for each child, perhaps a pipe for its output, and perhaps a channel
for its requests. On the socket it answers with the child's pid, and later its exit status; the
child reads its order there, and ends when the worker's side closes.
"""

import ctypes
import gc
import json
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn, TypedDict

from livefit.cluster.job_end import WARNINGS, end_unless_spared
from livefit.imports import environment
from livefit.runs.processes import kill_descendants

CHANNEL = "LIVEFIT_CHANNEL"
"""The variable that holds the descriptor of a child's channel."""
_IDLE_SECONDS = 1800  # it holds 400 MB, perhaps on someone else's cluster
_SET_CHILD_SUBREAPER = 36
# What another launcher may have left in the environment.
_FOREIGN_PREFIXES = ("SLURM_", "MASTER_", "TORCHELASTIC_", "PL_GLOBAL_SEED")
_FOREIGN = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_CALLERS_SERVICES = ("WANDB_SERVICE",)  # they end with the caller
_CHECK_BY_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_READ_AT_IMPORT = (
    *("TORCH_LOGS", "TORCH_COMPILE", "TORCHDYNAMO_", "TORCHINDUCTOR_", "PYTORCH_JIT", "ATEN_"),
    *("ONEDNN_", "DNNL_", "MKL_CBWR", "OMP_WAIT_POLICY", "GOMP_"),
)


class Order(TypedDict):
    function: str
    arguments: dict[str, object]
    sys_path: list[str]


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _forget_other_launchers()
    end_unless_spared()
    is_clean = sys.platform == "linux" and _import_libraries()
    children: dict[int, socket.socket] = {}
    used = time.monotonic()
    while children or time.monotonic() < used + _IDLE_SECONDS:
        if select.select([requests], [], [], 0.1 if children else 60)[0]:
            request, descriptors, *_ = socket.recv_fds(requests, 1, 4)
            if not request:  # the worker is gone, and a frozen child cannot notice that
                for pid in children:
                    kill_descendants(pid)
                    with suppress(ProcessLookupError):
                        os.killpg(pid, signal.SIGKILL)
                return
            line, pipe = socket.socket(fileno=descriptors[0]), descriptors[1:]
            if (pid := os.fork()) == 0:
                for other in (requests, *children.values()):
                    other.close()
                _become_child(line, pipe, is_clean)
            for end in pipe:
                os.close(end)
            os.setpgid(pid, pid)
            children[pid] = line
            _say(line, pid=pid)
        while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] in children:
                with children.pop(ended[0]) as line:
                    _say(line, exit=os.waitstatus_to_exitcode(ended[1]))
                used = time.monotonic()


def _import_libraries() -> bool:
    """Return whether forks can use the imports. They cannot if this process has opened a GPU."""
    os.environ[_CHECK_BY_NVML] = "1"  # or is_available() would start CUDA
    gc.disable()  # the imports leave little garbage, and looking for it slows them
    try:
        import scipy.signal  # noqa: F401  for the envelope

        import livefit.launch.job_file
        import livefit.rank.recording.shown
        import livefit.rank.working
        from livefit.rank.compat.torch_internals import import_dynamo
        from livefit.records import build_all

        import_dynamo()
        build_all()
        for name in ("UNet", "Autoencoder", "PairedDataset", "FieldDataset"):
            getattr(livefit, name)
    except Exception:  # the child meets the same error, and can report it
        return False
    finally:
        gc.freeze()  # collections in a child would copy every page
        gc.enable()
    opened = (os.path.realpath(file) for file in Path("/proc/self/fd").iterdir())
    return not any(file.startswith(("/dev/nvidia", "/dev/dxg")) for file in opened)


def _become_child(line: socket.socket, pipe: list[int], is_clean: bool) -> NoReturn:
    for each in WARNINGS:
        signal.signal(each, signal.SIG_DFL)
    if pipe:  # its reading end stays open, or a dead worker would show as the child's broken pipe
        os.dup2(pipe[1], 1)
        os.dup2(pipe[1], 2)
        os.close(pipe[1])
    for channel in pipe[2:]:
        os.set_inheritable(channel, True)
        os.environ[CHANNEL] = str(channel)
    if sys.platform == "linux":  # daemons that it starts stay its descendants, and can be found
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with line.makefile("rb") as incoming:  # the order comes once this process has its own group
        order = json.loads(incoming.readline() or os._exit(1))
    at_import = _read_at_import()
    _set_environment(order.pop("callers"), order.pop("variables"))
    if not is_clean or _read_at_import() != at_import:
        line.set_inheritable(True)
        command = [sys.executable, "-P", "-u", __file__, str(line.fileno()), json.dumps(order)]
        os.execve(sys.executable, command, environment())
    _obey(line, order)


def _set_environment(callers: dict[str, str] | None, variables: dict[str, str]) -> None:
    if callers:
        for name in os.environ.keys() - callers.keys() - {CHANNEL, _CHECK_BY_NVML}:
            del os.environ[name]
    os.environ.update({**(callers or {}), **variables})
    _forget_other_launchers()


def _read_at_import() -> dict[str, str]:
    """Return the variables that a fork would ignore, since the libraries have read them."""
    names = (name for name in os.environ if name.startswith(_READ_AT_IMPORT))
    return {name: os.environ[name] for name in names if name != "TORCHINDUCTOR_CACHE_DIR"}


def _obey(line: socket.socket, order: Order) -> NoReturn:
    status = 1
    try:
        threading.Thread(target=_leave_with_worker, args=(line,), daemon=True).start()
        sys.path[:] = dict.fromkeys([*sys.path, *order["sys_path"]])
        _say(line, result=resolve_name(order["function"])(**order["arguments"]))
        status = 0
    except BaseException:  # a fork must never return into the template's loop
        traceback.print_exc()
    finally:  # not a normal exit, which would wait for loader workers and peers
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)


def _leave_with_worker(line: socket.socket) -> None:
    with suppress(OSError):
        line.recv(1)
    kill_descendants(os.getpid())
    os.killpg(0, signal.SIGKILL)


def _say(line: socket.socket, **message: Any) -> None:
    with suppress(ConnectionError):
        line.sendall(json.dumps(message).encode() + b"\n")


def _forget_other_launchers() -> None:
    for name in list(os.environ):
        if name in (*_FOREIGN, *_CALLERS_SERVICES) or name.startswith(_FOREIGN_PREFIXES):
            del os.environ[name]


if __name__ == "__main__":
    if sys.argv[1:]:
        _obey(socket.socket(fileno=int(sys.argv[1])), json.loads(sys.argv[2]))
    main()
