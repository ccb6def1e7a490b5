"""livefit's trainer against its peers: `speed.py [PART ...]`. See `parts` below."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import torch
from lightning.pytorch import Trainer
from measuring import in_turns, last_number, show, spread, standing_by
from torch.utils.data import DataLoader
from workloads import train, workload

import livefit as lf

ROUNDS = 15  # many short turns, since a shared machine's speed wanders
STEPS, STEP_SECONDS = 230, 0.02


def steps() -> None:
    name = _workload_of_20_ms()
    ours = {"livefit, dashboard live": lambda: train(name, STEPS, watched=True)[0]}

    def against(peers: dict[str, str], rounds: int, targets: dict[str, str]) -> None:
        with ExitStack() as stack:
            rivals = {
                title: stack.enter_context(standing_by(kind, name, STEPS))
                for title, kind in peers.items()
            }
            show(f"Steps per second of {name}", in_turns(ours | rivals, rounds), targets)

    close = {
        "plain Lightning": "plain",
        "a bare PyTorch loop": "bare",
        "Lightning, with a rank's allocator": "allocator",
    }
    against(close, ROUNDS, {"plain Lightning": "0.97", "a bare PyTorch loop": "0.85"})
    against({"Lightning with its bar": "bar", "Lightning with livelossplot": "livelossplot"}, 5, {})


def classes() -> None:
    """The compiler's start-up is not counted."""
    ours = partial(train, "classes:8", 130)
    rivals = {
        "livefit, defaults": lambda: ours()[0],
        "in 32 bits": lambda: ours(precision=32)[0],
        "with compile=True": lambda: ours(compile=True)[0],
    }
    show("Steps per second of a U-Net with classes", in_turns(rivals, 3), {})


def watch() -> None:
    """A step that does almost nothing shows what `Watch` adds, which a real one would drown."""
    model, data = lf.Supervised(torch.nn.Linear(4, 1)), [(torch.ones(4), torch.ones(1))] * 2000
    extras = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"

    def seconds(*callbacks: lf.Watch) -> float:
        options = dict.fromkeys(extras, False) | {"callbacks": list(callbacks)}
        trainer, began = Trainer(accelerator="cpu", max_epochs=1, **options), time.perf_counter()
        trainer.fit(model, DataLoader(data))
        return (time.perf_counter() - began) / len(data)

    with TemporaryDirectory() as root:
        times = in_turns({"with": lambda: seconds(lf.Watch(root)), "without": seconds}, 5)
    shares = [100 * (a - b) / STEP_SECONDS for a, b in zip(*times.values(), strict=True)]
    print(f"\nWatch takes {spread(shares)} % of a step of 20 ms; target 2")


def _workload_of_20_ms() -> str:
    """The same overhead is twice the share on a machine twice as fast, so the batch is fitted."""
    batch_size = 16
    for _ in range(3):
        with standing_by("plain", f"small:{batch_size}", 130) as measure:
            rate = statistics.median(measure() for _ in range(5))
        batch_size = max(1, round(batch_size * rate * STEP_SECONDS))
    return f"small:{batch_size}"


def start() -> None:
    model, data, batch_size = workload("small")

    def ours() -> float:
        with TemporaryDirectory() as root:
            trainer = lf.LightningTrainer(model, batch_size=batch_size, max_steps=1, root=root)
            began = time.time()
            events = (trainer.start(data).wait().path / "events.jsonl").read_text().splitlines()
            return next(e["time"] for e in map(json.loads, events) if e["step"] == 1) - began

    def fresh() -> float:
        began = time.time()
        return last_number("peers.py", "first", "small", 1) - began

    results = in_turns({"livefit, cluster warm": ours, "a fresh process": fresh}, 3)
    show("Seconds from the start to the end of the first step", results, {"a fresh process": "0.1"})


def ranks() -> None:
    """The ranks share the caller's threads, so that each has one."""
    threads, batch_size, steps = torch.get_num_threads(), workload("small")[2], 90

    def ours(count: int) -> float:
        torch.set_num_threads(count)
        return count * batch_size * train("small", steps, devices=count)[0]

    def torchrun() -> float:
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        return 2 * batch_size * last_number(*launcher, "peers.py", "plain", "small", steps)

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    title, two = "Samples per second, one thread a rank", {"livefit, two ranks": partial(ours, 2)}
    with standing_by("plain", "small", steps, copies=2) as unconnected:
        rivals = two | {"one rank": partial(ours, 1)}
        rivals["two unconnected processes"] = lambda: batch_size * unconnected()
        show(title, in_turns(rivals, ROUNDS), {"one rank": "1.6"})
    show(title, in_turns(two | {"torchrun": torchrun}, 5), {"torchrun": "0.9"})
    torch.set_num_threads(threads)


def predict() -> None:
    """MONAI with several windows; the last is the whole section, which needs the most memory."""
    from monai.inferers import sliding_window_inference

    torch.manual_seed(0)
    model, survey = lf.UNet().eval(), lf.synthetic_survey((2, 600, 1500))
    tensor = torch.from_numpy(survey)[:, None]
    with torch.no_grad():
        whole = model(tensor)[:, 0].numpy()
    errors = {}

    def timed(name: str, *setting: object) -> float:
        began = time.perf_counter()
        with torch.no_grad():
            if setting:
                window, overlap = setting
                result = sliding_window_inference(tensor, window, 1, model, overlap, "gaussian")[
                    :, 0
                ].numpy()
            else:
                result = lf.predict(model, survey, progress=False)
        errors[name] = np.abs(result - whole).max() / np.abs(whole).max()
        return survey.size / (time.perf_counter() - began) / 1e6

    settings = {"livefit": ()} | {
        f"MONAI {rows} × {columns}, overlap {overlap}": ((rows, columns), overlap)
        for rows, columns, overlap in (
            (256, 256, 0.25),
            (256, 256, 0.5),
            (600, 512, 0.25),
            (600, 1500, 0),
        )
    }
    results = in_turns({name: partial(timed, name, *each) for name, each in settings.items()}, 5)
    show("Million samples predicted per second", results, dict.fromkeys(list(settings)[1:], "1.5"))
    print("  Worst error against the whole section, as a share of the peak:")
    for name, error in errors.items():
        print(f"    {name:32} {error:.1g}")


def imports() -> None:
    def seconds(*arguments: str) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - began

    for name, arguments in {
        "import livefit": ("-c", "import livefit"),
        "livefit --help": ("-m", "livefit", "--help"),
    }.items():
        rivals = {
            name: partial(seconds, *arguments),
            "import torch": partial(seconds, "-c", "import torch"),
        }
        show("Seconds in a new process", in_turns(rivals, 5), {"import torch": "0.2"})


if __name__ == "__main__":
    cluster = lf.Cluster.local(use_gpu=False)
    cluster.backend.probe_workers()  # it is warm once it has answered
    parts = {
        part.__name__: part for part in (start, steps, classes, watch, ranks, predict, imports)
    }
    try:
        for name in sys.argv[1:] or parts:
            parts[name]()
    finally:
        cluster.backend.shutdown_if_unshared()
