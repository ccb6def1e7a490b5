"""What the tools for looking inside a run cost: `python benchmarks/inside.py [OLDER_CHECKOUT]`.

With another checkout of livefit, it also compares a run that uses none of them with that one's.
"""

import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import workload

import livefit as lf
from livefit.rank.recording.layer_norms import LayerNorms

PROJECT = Path(__file__).parents[1]
sys.path.insert(0, str(PROJECT / "tests"))
from support.here import fit_here  # noqa: E402
from support.waiting import until  # noqa: E402

# The model is tiny, so that the step is nearly all Lightning's and livefit's own work.
TINY_FITS = """
import sys, time
from support.here import fit_here
from support.toys import Regressor, points
for _ in sys.stdin:
    start = time.process_time()
    fit_here(Regressor(schedule="step"), points(1500))
    print((time.process_time() - start) / 1500, flush=True)
"""


def time_commands(ranks: int) -> None:
    model, data, batch_size = workload("small")
    trainer = lf.LightningTrainer(model, batch_size=batch_size, max_epochs=-1, devices=ranks)
    run = trainer.start(data)
    until(lambda: run.step > 50)
    run.checkpoint("back")
    warnings.filterwarnings("ignore", "What was changed since")
    commands = {
        "set": lambda: run.set({"optimizer.weight_decay": 1e-6}),
        "call": lambda: run.call(lambda model: model.global_step),
        "profile": lambda: run.profile(1),
        "rewind": lambda: run.rewind("back"),
    }
    delays: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(10):
        for name, command in commands.items():
            time.sleep(0.5)
            sent = time.time()
            command()
            lines = (run.path / "events.jsonl").read_text().splitlines()
            # A rewind has taken effect once training has started again.
            key, value = ("rewound", True) if name == "rewind" else ("name", name)
            events = (json.loads(line) for line in reversed(lines) if line.endswith("}"))
            delays[name].append(next(e["time"] for e in events if e.get(key) == value) - sent)
    step = ranks * batch_size / run.history()["samples_per_second"].median()
    run.stop()
    for name, each in delays.items():
        print(
            f"{name} on {ranks} rank(s), at {step:.3f} s a step: "
            f"median {statistics.median(each):.3f} s, worst {max(each):.3f} s"
        )


def time_layer_norms(name: str, steps: int) -> None:
    spent = [0.0]

    def timed(hook):
        def call(*arguments):
            start = time.perf_counter()
            hook(*arguments)
            spent[0] += time.perf_counter() - start

        return call

    hooks = {n: getattr(LayerNorms, n) for n in ("on_before_optimizer_step", "on_train_batch_end")}
    for hook, function in hooks.items():
        setattr(LayerNorms, hook, timed(function))
    model, data, batch_size = workload(name)
    run = fit_here(model, data, batch_size=batch_size, max_steps=steps)
    for hook, function in hooks.items():
        setattr(LayerNorms, hook, function)
    seconds, count = run.status.seconds, run.layers()["step"].nunique()
    print(f"Layers of {name}: {count} measurements, {spent[0] / seconds:.2%} of {seconds:.0f} s")


def compare_with(older: Path) -> None:
    def start(project: Path) -> subprocess.Popen[str]:
        paths = os.pathsep.join(str(project / each) for each in ("package", "tests"))
        variables = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        return subprocess.Popen(
            [sys.executable, "-c", TINY_FITS], env=variables, text=True, **pipes
        )

    def fit(process: subprocess.Popen[str]) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with start(older) as before, start(PROJECT) as now:
        turns = [(fit(before), fit(now)) for _ in range(21)][1:]
    low, middle, high = statistics.quantiles(1e6 * (new - old) for old, new in turns)
    old = 1e6 * statistics.median(old for old, _ in turns)
    print(f"A tiny step of {old:.0f} µs takes {middle:+.0f} µs more ({low:+.0f} to {high:+.0f})")


if __name__ == "__main__":
    older = [Path(each).absolute() for each in sys.argv[1:]]
    with TemporaryDirectory() as folder, chdir(folder):
        cluster = lf.Cluster.local(2, use_gpu=False)
        for ranks in (1, 2):
            time_commands(ranks)
        cluster.shutdown()
        time_layer_norms("small", 1000)
        time_layer_norms("classic:1", 32)
        for each in older:
            compare_with(each)
