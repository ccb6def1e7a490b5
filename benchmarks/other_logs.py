"""The time until a million points of TensorBoard's files can be looked at, here and in TensorBoard.

Usage: python benchmarks/other_logs.py [POINTS [ROUNDS]]. Both start as new processes. livefit
reads every point and bins it for a card. TensorBoard, with its default reader in Rust, is timed
until its server gives the last point of every curve. Neither time includes a browser.
"""

import json
import math
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

from measuring import in_turns, show
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

TAGS = [f"train/metric_{number}" for number in range(10)]
OURS = """
import sys
import livefit as lf
from livefit.watching.feed import Feed
from livefit.watching.watched_run import WatchedRun

(run := WatchedRun(lf.open_run(sys.argv[1]))).refresh(whole=True)
assert Feed().news({("0", name): series for name, series in run.series.items()})
print(sum(map(len, run.series.values())), flush=True)
"""


def write_logs(folder: Path, steps: int) -> None:
    """The records are those of `SummaryWriter.add_scalar`, without its queue."""
    with (folder / f"events.out.tfevents.{int(time.time())}.benchmark").open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for step in range(steps):
            for number, tag in enumerate(TAGS):
                event = Event(wall_time=time.time(), step=step)
                event.summary.value.add(tag=tag, simple_value=math.sin(step + number))
                writer.write(event.SerializeToString())


def livefit(folder: Path, steps: int) -> float:
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", OURS, folder], stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == steps * len(TAGS)
        return time.perf_counter() - began


def tensorboard(folder: Path, steps: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, opener = f"http://127.0.0.1:{port}/data/plugin/scalars", build_opener(ProxyHandler({}))

    def has_last_point(tag: str) -> bool:
        with suppress(OSError), opener.open(f"{address}/scalars?run=.&tag={tag}") as answer:
            return any(step == steps - 1 for _, step, _ in json.load(answer))
        return False

    options = [f"--logdir={folder}", "--host=127.0.0.1", f"--port={port}", "--load_fast=true"]
    command, began = [sys.executable, "-m", "tensorboard.main", *options], time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not all(map(has_last_point, TAGS)):
                if process.poll() is not None:
                    sys.exit(f"TensorBoard ended with status {process.returncode}.")
                time.sleep(0.05)
            return time.perf_counter() - began
        finally:
            process.terminate()


if __name__ == "__main__":
    points, rounds = map(int, [*sys.argv[1:], *["1000000", "7"][len(sys.argv) - 1 :]])
    with TemporaryDirectory() as name:
        write_logs(Path(name), steps := points // len(TAGS))
        rivals = {"livefit": livefit, "TensorBoard": tensorboard}
        results = in_turns({n: partial(e, Path(name), steps) for n, e in rivals.items()}, rounds)
    show(f"Seconds to open {points:,} points", results, {"TensorBoard": "below 1"})
