"""The demo's job beside other work. With surveys as arguments, its accuracy under load too."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from accuracy import score_demo
from lightning import Callback
from measuring import in_turns, show

import livefit as lf
from livefit.cli.demo_job import SYNTHETIC_SHAPE, demo_data, demo_trainer
from livefit.rank.setup.cores import usable_cores

SECONDS, ROUNDS = 8, 5


class AlwaysSpinning(Callback):
    """A rank as torch would have it."""

    def __setstate__(self, state: object) -> None:
        from livefit.rank.setup import crowding

        crowding._CROWDED = crowding._LOST_CORE = 1e9

    def __getstate__(self) -> bool:
        return True


@contextmanager
def crowded() -> Iterator[None]:
    """A busy process for each core."""
    loop = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(loop) for _ in range(usable_cores())]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def steps(data: Any, runs: int = 1, **options: Any) -> float:
    with TemporaryDirectory() as root:
        started = [demo_trainer(SECONDS, 0, root=root, **options).start(*data) for _ in range(runs)]
        return sum(run.wait().step for run in started)


if __name__ == "__main__":
    cluster = lf.Cluster.local(2, use_gpu=False)
    cluster.backend.probe_workers()  # it is warm once it has answered
    demo = partial(steps, demo_data(lf.open_array(lf.synthetic_survey(SYNTHETIC_SHAPE))))
    spinning = partial(demo, callbacks=[AlwaysSpinning()])
    try:
        busy = {
            "busy": crowded()(demo),
            "quiet": demo,
            "busy, always spinning": crowded()(spinning),
        }
        show(f"Steps in {SECONDS} s", in_turns(busy, ROUNDS), {"quiet": "0.35"})
        # A callback costs a little, so both sides have one.
        quiet = {"quiet": partial(demo, callbacks=[Callback()]), "always spinning": spinning}
        show(f"Steps in {SECONDS} s", in_turns(quiet, ROUNDS), {"always spinning": "0.95"})
        pair = {"two runs, together": partial(demo, runs=2), "one run": demo}
        show(f"Steps in {SECONDS} s", in_turns(pair, ROUNDS), {"one run": "0.9"})
    finally:
        cluster.backend.shutdown_if_unshared()
    if surveys := sys.argv[1:]:
        with TemporaryDirectory() as folder, crowded():
            score_demo(surveys, Path(folder), target=0.998)
