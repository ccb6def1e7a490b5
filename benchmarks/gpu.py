"""livefit on one GPU, against plain Lightning and MONAI: `gpu.py [STEPS] [PART ...]`.

It needs no network, prints each figure as it has it, and ends within nine minutes.
"""

import signal
import sys
import time
from functools import partial

import numpy as np
import torch
from measuring import in_turns, show, standing_by
from workloads import WARM_UP, train

import livefit as lf

SECONDS = 510
STEPS = next((int(each) for each in sys.argv[1:] if each.isdecimal()), 600)
WORKLOADS = ("demo", "classes:32")
FAST_PATH = {"compile": "graph", "data_on_device": True}


def ours(name: str, **options: object) -> float:
    return train(name, STEPS, watched=True, **options)[0]


def steps() -> None:
    for name in WORKLOADS:
        with standing_by("plain", name, STEPS, "gpu") as eager:
            rivals = {"livefit, fast path": partial(ours, name, **FAST_PATH)}
            rivals |= {"livefit, defaults": partial(ours, name), "eager Lightning": eager}
            show(f"Steps per second of {name}", in_turns(rivals, 2), {"eager Lightning": "3"})


def load() -> None:
    for title, options in {"fast path": FAST_PATH, "defaults": {}}.items():
        history = train("classic", STEPS // 2, **options)[1]
        share = history[history["step"] > WARM_UP]["gpu0_load"].median()
        print(
            f"\nThe GPU's load with the classic U-Net, {title}: {share:.0%}; target 90%", flush=True
        )


def predict() -> None:
    """Both begin and end with an array on the host."""
    from monai.inferers import sliding_window_inference

    model = lf.UNet().cuda().eval()
    survey = np.random.default_rng(0).standard_normal((1 + STEPS // 20, 600, 1500), np.float32)

    def with_monai() -> object:
        with torch.no_grad():
            inputs = torch.from_numpy(survey)[:, None].cuda()
            return sliding_window_inference(inputs, (256, 256), 16, model, 0.25, "gaussian").cpu()

    def speed(run: object) -> float:
        began = time.perf_counter()
        run()
        return survey.size / (time.perf_counter() - began) / 1e6

    ways = {"livefit": partial(lf.predict, model, survey, progress=False), "MONAI": with_monai}
    rivals = {name: partial(speed, each) for name, each in ways.items()}
    in_turns(rivals, 1)
    show("Million samples predicted per second", in_turns(rivals, 3), {"MONAI": "2"})


def compiled() -> None:
    """It comes last, since compiling may take minutes."""
    for name in WORKLOADS:
        with standing_by("compiled", name, STEPS, "gpu") as peer:
            rivals = {"livefit, fast path": partial(ours, name, **FAST_PATH)}
            rivals["Lightning, reduce-overhead"] = peer
            targets = {"Lightning, reduce-overhead": "1.5"}
            show(f"Steps per second of {name}", in_turns(rivals, 2), targets)


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("The time is up. Name the other parts."))
    signal.alarm(SECONDS)
    parts = {part.__name__: part for part in (steps, load, predict, compiled)}
    cluster = lf.Cluster.local(1, use_gpu=True)
    print(torch.cuda.get_device_name(), flush=True)
    try:
        for name in [each for each in sys.argv[1:] if not each.isdecimal()] or parts:
            parts[name]()
    finally:
        cluster.backend.shutdown_if_unshared()
