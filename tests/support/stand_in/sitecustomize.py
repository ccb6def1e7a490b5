"""Stand-in GPUs for torch: the cards that the stand-in driver lists, computing on the CPU."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace

UUIDS = [f"00000000-0000-0000-0000-00000000000{number}" for number in range(2)]


def _has(fault):
    return Path(os.environ["STAND_IN_FAULTS"], fault).exists()


def _visible():
    cards = [number for number in range(2) if not _has(f"only-{1 - number}")]
    names = {str(index): card for index, card in enumerate(cards)}
    entries = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(names)).split(",")
    names |= {f"GPU-{UUIDS[card]}": card for card in cards}
    return [names[entry] for entry in entries if entry in names]


def _properties(index):
    card = _visible()[index]
    name, major = ("Old", 6) if _has(f"old-{card}") else ("Stand-in", 9)
    return SimpleNamespace(name=name, uuid=UUIDS[card], major=major, minor=0, total_memory=2**36)


def _add_gpus(torch):
    def on_cpu(*size, device=None, ones=torch.ones, **options):
        if str(device).startswith("cuda:"):
            if _properties(int(device[5:])).name == "Old":
                raise RuntimeError("CUDA error: no kernel image is available for execution")
            if _has("full"):
                raise RuntimeError("CUDA error: out of memory")
            if _has("old-driver"):
                raise RuntimeError("The NVIDIA driver on your system is too old")
            if _has("suspended"):
                raise RuntimeError("CUDA unknown error")
        return ones(*size, **options)

    torch.version.cuda, torch._C._cuda_getArchFlags = "13.0", lambda: "sm_75 sm_90"
    if _has("trains"):
        import pretend_cuda

        pretend_cuda.install(_visible, _properties)
        return
    torch.ones = on_cpu
    torch.cuda.is_available = lambda: bool(_visible()) and _is_probing()
    torch.cuda.init = torch.cuda.empty_cache = lambda: None
    torch.cuda.device_count = lambda: len(_visible()) if _is_probing() else 0
    torch.cuda.get_device_properties = _properties


def _is_probing():
    """They cannot train, so nothing but the probe is told of them."""
    return sys._getframe(2).f_code.co_filename.endswith("gpus/probe.py")


class _AfterTorch:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), _add_gpus(module))
        return spec


sys.meta_path.insert(0, _AfterTorch)
