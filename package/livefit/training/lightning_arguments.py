"""Turning `lightning.Trainer`'s choice of hardware into livefit's settings."""

from typing import Any

import torch

from livefit.errors import OptionError
from livefit.lightning_packages import is_a
from livefit.rank.compat.lightning_internals import ddp_options, start_method
from livefit.widgets.kernel import in_notebook

_USES_GPU = {"auto": None, "cpu": False, "gpu": True, "cuda": True}
_STARTS = ("ddp", "ddp_spawn", "ddp_fork", "ddp_notebook")
_DDP = {
    f"{start}{ending}": {"find_unused_parameters": ending.endswith("_true")}
    for start in _STARTS
    for ending in ("", "_find_unused_parameters_true", "_find_unused_parameters_false")
}


def suits_the_caller(accelerator: Any, strategy: Any, devices: Any, num_nodes: Any) -> bool:
    """Whether Lightning would train on one device, in this very process."""
    wants_cuda = accelerator in ("gpu", "cuda") or is_a(accelerator, "accelerators.CUDAAccelerator")
    gpus = torch.cuda.device_count() if wants_cuda or accelerator == "auto" else 0
    if wants_cuda and not (gpus or (accelerator == "gpu" and torch.backends.mps.is_available())):
        return False  # the cluster finds the GPU, or says why there is none
    count = chosen_devices(devices, strategy)
    count = max(1, gpus) if count == "auto" else len(count) if isinstance(count, list) else count
    if is_one_device(strategy):
        return count == num_nodes == 1
    is_plain_ddp = str(strategy).partition("_find")[0] == "ddp" or start_method(strategy) == "popen"
    return count == num_nodes == 1 and is_plain_ddp and not in_notebook()


def is_one_device(strategy: Any) -> bool:
    is_named = isinstance(strategy, str) and strategy in ("auto", "single_device", "single_xla")
    return is_named or is_a(strategy, "strategies.SingleDeviceStrategy")


def uses_gpu(accelerator: Any) -> bool | None:
    if is_a(accelerator, "accelerators.CPUAccelerator"):
        return False
    if is_a(accelerator, "accelerators.CUDAAccelerator"):
        return True
    if not (isinstance(accelerator, str) and accelerator in _USES_GPU):
        raise OptionError(
            f"A cluster trains on CPUs and NVIDIA GPUs, so accelerator={accelerator!r} works only "
            "in a blocking call with one device and no cluster=. Otherwise pass one of "
            f"{', '.join(_USES_GPU)}."
        )
    return _USES_GPU[accelerator]


def chosen_devices(devices: Any, strategy: Any) -> Any:
    if devices == "auto":  # in a notebook, Lightning takes one GPU unless it is told otherwise
        return 1 if in_notebook() and strategy == "auto" else "auto"
    if isinstance(devices, str):
        parts = [each.strip() for each in devices.split(",") if each.strip()]
        if all(each.removeprefix("-").isdecimal() for each in parts) and parts:
            devices = list(map(int, parts)) if "," in devices else int(parts[0])
    return "auto" if devices == -1 else list(devices) if isinstance(devices, tuple) else devices


def chosen_ddp(strategy: Any) -> dict[str, Any] | None:
    """Return the options of DDP, or None if it is to be used only for several ranks."""
    if is_one_device(strategy):
        return None
    if isinstance(strategy, str) and strategy in _DDP:
        return _DDP[strategy]
    if type(strategy).__name__ == "DDPStrategy" and is_a(strategy, "strategies.DDPStrategy"):
        return ddp_options(strategy)
    name = repr(strategy) if isinstance(strategy, str) else type(strategy).__name__
    raise OptionError(
        f"livefit trains on several ranks by DDP alone, so the strategy {name} cannot be used. "
        "Pass 'auto', 'ddp' or a DDPStrategy. To watch any other, add livefit.Watch() to the "
        "callbacks of a plain Lightning trainer."
    )
