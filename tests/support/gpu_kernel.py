"""A real kernel that has used CUDA, and has launched a cluster on the GPUs, real or pretend."""

import re
from contextlib import contextmanager

from jupyter_client.manager import start_new_kernel

_FIRST_CELL = """
import json, os, time, lightning, torch, livefit as lf

held = torch.ones(8, device="cuda").sum().item()
cluster = lf.Cluster.local(use_gpu=True)
original = lf.synthetic_survey((64, 32, 256) if ARE_REAL else (16, 16, 16))
data = lf.PairedDataset(original, lf.envelope(original), patch=(16, 256))
train, val = lf.split(data)

def reach(run, step):
    while run.step < step:
        assert not run.state.has_ended, run.wait()
        time.sleep(0.05)
    return run
"""


@contextmanager
def kernel(gpus, folder, set_up):
    manager, client = start_new_kernel(env=gpus.variables, cwd=folder)

    def execute(code):
        reply = client.execute_interactive(code, timeout=200)["content"]
        assert reply["status"] == "ok", re.sub(r"\x1b\[[\d;]*m", "", "\n".join(reply["traceback"]))

    try:
        execute(f"ARE_REAL = {gpus.are_real}{_FIRST_CELL}{set_up}")
        yield execute
    finally:
        client.execute_interactive("cluster.shutdown()", timeout=60)
        client.stop_channels()
        manager.shutdown_kernel(now=True)
