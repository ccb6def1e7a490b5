"""Gathering the facts about GPUs in one process. Run as a module, it prints them."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from tempfile import TemporaryFile
from typing import Any

from livefit.gpus.compat import built_architectures
from livefit.gpus.driver import read_driver
from livefit.gpus.facts import Facts, TestedGpu
from livefit.gpus.machine import read_machine
from livefit.gpus.masks import mask_entries
from livefit.imports import environment

TIMEOUT_SECONDS = 120.0
_MARK = "livefit facts: "


def probe(
    *, every_gpu: bool = False, dask_cuda: bool = False, seconds: float = TIMEOUT_SECONDS
) -> Facts:
    """Run a convolution in this process: on the first GPU that can, or on the CPU if none shows."""
    facts = read_machine()
    steps: dict[str, Callable[[], None]] = {
        "asking the driver": lambda: vars(facts).update(read_driver()),
        "importing torch or running the convolution": lambda: _test_torch(facts, every_gpu),
        "importing dask-cuda": lambda: _try_dask_cuda(facts) if dask_cuda else None,
    }
    for activity, step in steps.items():
        # In a thread, because nothing can interrupt a call into a stuck driver.
        thread = threading.Thread(target=step, name="livefit-probe", daemon=True)
        thread.start()
        thread.join(seconds)
        if thread.is_alive():
            return replace(facts, hung=True, error=f"The probe hung for {seconds:g} s, {activity}.")
    return facts


def probe_as_json(**options: Any) -> dict[str, Any]:
    return asdict(probe(**options))


def probe_fresh(*, seconds: float = TIMEOUT_SECONDS, **options: Any) -> Facts:
    """Run `probe` in a new process, which inherits only this one's environment."""
    arguments = json.dumps({**options, "seconds": seconds})
    with TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment(),
        )
        try:
            process.wait(seconds * 1.5 + 5)
        except subprocess.TimeoutExpired:
            return replace(read_machine(), hung=True, error="The probe hung, and was ended.")
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
        output.seek(0)
        lines = output.read().strip().splitlines()
    for line in lines:
        if line.startswith(_MARK):
            return Facts(**json.loads(line.removeprefix(_MARK)))
    error = f"The probe ended with status {process.returncode}. {''.join(lines[-1:])}"
    return replace(read_machine(), error=error)


def _test_torch(facts: Facts, every_gpu: bool) -> None:
    with _failure_as(facts, "error"):
        import torch

        facts.torch, facts.torch_cuda = str(torch.__version__), torch.version.cuda
        facts.architectures = built_architectures()
        if torch.cuda.is_available():
            _try_gpus(facts, every_gpu)
        else:
            _convolve("cpu")
            facts.device = "cpu"
            if facts.has_gpu and facts.torch_cuda:
                torch.cuda.init()  # raises the error that is_available() swallows


def _try_gpus(facts: Facts, every_gpu: bool) -> None:
    import torch

    facts.device = "cuda"
    torch.cuda.init()  # from here on, the count is CUDA's own and not a reading of the mask
    cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
    facts.visible = [f"GPU-{card.uuid}" for card in cards]
    entries = mask_entries(facts.mask, len(cards))
    for index, (card, uuid, entry) in enumerate(zip(cards, facts.visible, entries, strict=False)):
        if facts.gpus and not every_gpu:
            break
        gpu = TestedGpu(name=card.name, uuid=uuid, capability=[card.major, card.minor])
        try:
            _convolve(f"cuda:{index}")
        except RuntimeError as error:  # the other cards may still work
            facts.failures.append({**gpu, "error": _first_line(error)})
            continue
        whole = [each["uuid"] for each in facts.cards if not each["is_mig"]]
        is_mig = entry.startswith("MIG-") or (uuid not in whole and len(whole) < len(facts.cards))
        # Name a whole GPU by UUID, since CUDA and NVML may number the same cards differently.
        facts.gpus.append({**gpu, "mask": entry if is_mig else uuid})
    if facts.failures and not facts.gpus:
        facts.error = facts.failures[0]["error"]
    with suppress(RuntimeError):  # it also visits the cards that failed
        torch.cuda.empty_cache()
    facts.holds_gpu = bool(facts.gpus)
    holders = (each for card in read_driver().get("cards", []) for each in card["processes"])
    facts.held_bytes = sum(held or 0 for pid, held in holders if pid == facts.pid) or None


def _convolve(device: str) -> None:
    """Run a convolution forward and backward, and check it against known values."""
    import torch

    image = torch.ones(4, 8, 34, 34, device=device)
    kernel = torch.ones(8, 8, 3, 3, device=device, requires_grad=True)
    output = torch.nn.functional.conv2d(image, kernel)
    (gradient,) = torch.autograd.grad(output.sum(), kernel)
    ratios = torch.cat([output.flatten() / (8 * 3 * 3), gradient.flatten() / (4 * 32 * 32)])
    if not ratios.allclose(torch.ones_like(ratios), rtol=1e-2):
        raise RuntimeError(f"the convolution on {device} gave wrong numbers")


def _try_dask_cuda(facts: Facts) -> None:
    if facts.gpus:
        with _failure_as(facts, "dask_cuda_error"):
            import dask_cuda  # noqa: F401


@contextmanager
def _failure_as(facts: Facts, field: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever went wrong is the finding
        setattr(facts, field, _first_line(error))


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]


if __name__ == "__main__":
    print(f"\n{_MARK}{json.dumps(probe_as_json(**json.loads(sys.argv[1])))}", flush=True)
    os._exit(0)  # a hung thread must not hold up the exit
