"""How soon a command is obeyed, and how soon a killed process shows in the run's state."""

import json
import statistics
import time
from tempfile import TemporaryDirectory

import psutil
import torch
from torch.utils.data import TensorDataset

import livefit as lf


def until_training(run: lf.Run) -> None:
    while run.state != "running":
        time.sleep(0.05)


def time_commands(run: lf.Run) -> None:
    for _ in range(10):
        for command in (run.pause, run.resume, run.checkpoint, lambda: run.set_lr(1e-3)):
            command()
            time.sleep(0.1)
    sent = [json.loads(file.read_text()) for file in sorted(run.path.glob("commands/*.json"))]
    events = map(json.loads, (run.path / "events.jsonl").read_text().split("\n")[:-1])
    obeyed = [event for event in events if event["kind"] == "command"]
    delays = [end["time"] - start["time"] for start, end in zip(sent, obeyed, strict=True)]
    print(f"Command to effect: median {statistics.median(delays):.3f} s, worst {max(delays):.3f} s")


def time_kills(run: lf.Run) -> None:
    for generation, victim in ((0, "rank"), (2, "worker"), (3, "host")):
        rank = psutil.Process(run.ranks[-1].pid)
        start = time.monotonic()
        [rank, *rank.parents()][generation].kill()
        while not run.state.has_ended:
            time.sleep(0.01)
        print(f"SIGKILL of a {victim}: {run.state} after {time.monotonic() - start:.2f} s")
        until_training(run.resume())


if __name__ == "__main__":
    cluster = lf.Cluster.local(2, use_gpu=False)
    data = TensorDataset(torch.randn(4000, 1, 16, 64), torch.randn(4000, 1, 16, 64))
    with TemporaryDirectory() as root:
        trainer = lf.LightningTrainer(lf.UNet(), max_epochs=-1, devices=2, root=root)
        run = trainer.start(data)
        until_training(run)
        time_commands(run)
        time_kills(run)
        run.stop()
    cluster.shutdown()
