"""Following a run or a sweep that a command has started, and stopping it on Ctrl-C."""

import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import livefit as lf

if TYPE_CHECKING:
    from livefit.cli.config.reading import Values

_STOPPED, _INTERRUPTED = 3, 130
_STOP_SECONDS = 120


def open_run_or_sweep(path: Path) -> Any:
    from livefit.runs.directory import SWEEP_MANIFEST

    folder = path.expanduser() if path.expanduser().exists() else "runs" / path
    return lf.open_sweep(path) if (folder / SWEEP_MANIFEST).exists() else lf.open_run(path)


def follow(work: Any) -> None:
    from livefit.watching import terminal

    (terminal.follow_sweep if hasattr(work, "_standing") else terminal.follow)(work)


@contextmanager
def cluster_of(config: "Values", detach: bool = False) -> Iterator[Any]:
    from livefit.cli.config.trainer import open_cluster

    cluster = open_cluster(config["cluster"], config["trainer"]["use_gpu"])
    try:
        yield cluster
    finally:
        if not detach:
            cluster.backend.shutdown_if_unshared()


def start_and_follow(start: Callable[[Any], Any], config: "Values", detach: bool) -> None:
    with cluster_of(config, detach) as cluster:
        work = start(cluster)
        print(f"Started {work.path}", flush=True)
        if detach:
            print(f"Follow it with: livefit watch {shlex.quote(str(work.path))}")
        else:
            _follow_until_ended(work)


def _follow_until_ended(work: Any) -> None:
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = _STOPPED
    try:
        follow(work)
    except KeyboardInterrupt:
        print("Stopping with a checkpoint.", file=sys.stderr)
        work.stop(timeout=_STOP_SECONDS)
        code = _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, handler)
    print(work.wait(_STOP_SECONDS))
    if work.state != "finished":
        print(f"Continue it with: livefit resume {shlex.quote(str(work.path))}")
        raise typer.Exit(code)
