"""Pure functions that explain why a process cannot use a GPU. The first rule to match wins."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from livefit.gpus.builds import (
    cpu_build,
    no_kernels,
    old_driver,
    pip_install,
    reinstall_torch,
    unfit_gpu,
)
from livefit.gpus.facts import RESTART, Facts, Finding, gigabytes
from livefit.gpus.masks import empty_mig, masked, read_mask

FULL_BYTES = 2**30
_WINDOWS_DRIVER = "install NVIDIA's Windows driver, and none inside WSL"


def explain(facts: Facts) -> Finding | None:
    """Return the reason that no GPU works, or None if one does."""
    if facts.works:
        return None
    if facts.hung:
        fix = "If this hangs too, the driver is stuck and the machine needs a restart:"
        return Finding("hung", str(facts.error), fix, "nvidia-smi")
    rules = (_no_torch, _out_of_sight, cpu_build, empty_mig, masked, old_driver, no_kernels)
    found = (rule(facts) for rule in (*rules, busy, shadowed, wsl_driver_fails))
    return next(filter(None, found), None) or Finding(
        "unknown",
        f"The test convolution did not run on a GPU. {facts.error or 'torch sees none.'}",
        "Look for a fault of the driver or the card:",
        "nvidia-smi; sudo dmesg | grep -i -e NVRM -e Xid",
    )


def left_out(facts: Facts) -> Iterator[Finding]:
    """Explain each GPU that failed the test, on a machine where another GPU works."""
    for gpu in facts.failures:
        alone = replace(facts, mask=gpu["uuid"], gpus=[], error=gpu["error"])
        cause = f"The test convolution failed on {gpu['name']} ({gpu['uuid'][:12]}). {gpu['error']}"
        fix = "livefit trains without it. Look for a fault of the card:"
        yield (unfit_gpu(facts, gpu) or busy(alone) or Finding("unknown", cause, fix, "nvidia-smi"))


def _no_torch(facts: Facts) -> Finding | None:
    if facts.torch is not None:
        return None
    if ".so" in str(facts.error) and (finding := shadowed(facts)):
        return finding
    if not facts.prefix:
        return Finding("no-probe", str(facts.error), "Run `livefit doctor` there.")
    again = ["--force-reinstall"] if "torch" in facts.versions else []
    return Finding(
        "no-torch",
        f"torch cannot be imported. {facts.error}",
        "Install it, and restart the kernel:",
        (facts.has_gpu and reinstall_torch(facts, facts.cards))
        or pip_install(facts, *again, "torch"),
    )


def busy(facts: Facts, ours: frozenset[int] = frozenset()) -> Finding | None:
    """Report a GPU that is full, or that another process holds in exclusive mode.

    This is also called after the small test has passed. `ours` holds the pids that ran the test.
    """
    if not facts.works and not any(word in str(facts.error) for word in ("memory", "busy")):
        return None
    for card in read_mask(facts.mask, facts.cards)[0]:
        others = [each for each in card.get("processes", []) if each[0] not in {facts.pid, *ours}]
        holders = ", ".join(
            f"pid {pid}" + (f" ({gigabytes(held)})" if held else "") for pid, held in others
        )
        name, free = f"{card['name']} ({card['uuid'][:12]})", card.get("memory_free")
        fix = (
            "End what holds it, or choose another GPU. That is often an idle notebook's kernel, "
            "or a `dask cuda worker`, in whose place `dask worker` holds nothing. See:"
        )
        if card.get("is_exclusive") and (others or not facts.works):
            cause = f"{name} is in exclusive mode, and is held by {holders or 'another process'}."
            return Finding("gpu-exclusive", cause, fix, "nvidia-smi")
        if free is not None and free < FULL_BYTES:
            cause = f"{name} has only {gigabytes(free)} free: {holders or 'others'} filled it."
            return Finding("gpu-full", cause, fix, "nvidia-smi")
    return None


def shadowed(facts: Facts, folder_name: str | None = None) -> Finding | None:
    files = [file for file in map(Path, facts.shadowing) if folder_name in (None, file.parent.name)]
    if not files:
        return None
    folders = list(dict.fromkeys(file.parent for file in files))
    kept = ":".join(entry for entry in facts.library_path if Path(entry) not in folders)
    names = ", ".join(file.name for file in files[:3]) + (" and more" if files[3:] else "")
    return Finding(
        "library-path",
        f"Through LD_LIBRARY_PATH, {names} from {', '.join(map(str, folders))} can be loaded in "
        "place of the libraries that torch expects.",
        f"Leave that out, and {RESTART}:",
        f"export LD_LIBRARY_PATH={shlex.quote(kept)}" if kept else "unset LD_LIBRARY_PATH",
        is_fault=not facts.works,
    )


def _out_of_sight(facts: Facts) -> Finding | None:
    """Explain why no GPU shows, and say so if torch could not use one anyway."""
    finding = _no_driver(facts)
    if not finding or facts.torch_cuda or finding.kind == "cpu-fails":
        return finding
    # Which build fits depends on the card and the driver, and neither is known yet.
    note = (
        f" torch {facts.torch} is a CPU build, so an NVIDIA GPU alone will not help. Once one "
        "shows, `livefit doctor` names the build to install."
    )
    if finding.command:  # which must follow the fix
        return replace(finding, cause=finding.cause + note)
    return replace(finding, fix=finding.fix + note)


def _no_driver(facts: Facts) -> Finding | None:
    stubs = None if facts.cards or facts.visible else shadowed(facts, "stubs")
    if stubs or facts.has_gpu:
        return stubs
    error = facts.nvml_errors.get("nvmlInit") or facts.nvml_errors.get("nvmlDeviceGetCount", "")
    if not facts.in_wsl and (finding := _unreachable_gpu(facts, error)):
        return finding
    if facts.error:
        return Finding(
            "cpu-fails",
            f"The test convolution failed on the CPU. {facts.error}",
            "Install torch again:",
            pip_install(facts, "--force-reinstall", "torch"),
        )
    if facts.in_wsl and facts.in_container:  # WSL's bus does not tell who made a GPU
        return Finding(
            "container",
            "This container, under WSL, was given no NVIDIA GPU, so training uses the CPU.",
            "If nvidia-smi lists one in Windows, start the container again with it. That needs "
            "Docker Desktop's WSL 2 backend, or the NVIDIA Container Toolkit inside WSL:",
            "docker run --gpus all ...",
            is_fault=False,
        )
    hint = ""
    if facts.in_wsl:
        hint = f" If Windows has one, use WSL 2, {_WINDOWS_DRIVER}."
    elif facts.in_container:
        hint = " If its host has one, start this container with --gpus all."
    cause = "This machine has no NVIDIA GPU."
    return Finding("no-gpu", cause, f"Training uses the CPU.{hint}", is_fault=False)


def _unreachable_gpu(facts: Facts, error: str) -> Finding | None:
    if "mismatch" in error:
        return Finding(
            "driver-mismatch",
            "The NVIDIA driver was upgraded, but the old kernel module is still loaded.",
            "Restart the machine.",
        )
    if facts.in_container and (facts.pci_gpus or "Unknown Error" in error):
        return Finding(
            "container",
            "The machine has an NVIDIA GPU, but this container was started without it, or lost it.",
            "Start it again with the GPUs (Apptainer: --nv; Kubernetes: the limit nvidia.com/gpu). "
            "For Docker, with the NVIDIA Container Toolkit on the host:",
            "docker run --gpus all ...",
        )
    if facts.pci_gpus:
        return Finding(
            "no-driver",
            f"The machine has an NVIDIA GPU, but no driver shows it ({error or 'it lists none'}).",
            "Install NVIDIA's driver or, in a batch job, ask for a GPU. This must then list it:",
            "nvidia-smi",
        )
    return None


def wsl_driver_fails(facts: Facts) -> Finding | None:
    if not facts.has_wsl_driver or facts.cards or facts.visible:
        return None
    error = facts.error or facts.nvml_errors.get("nvmlInit", "it lists no GPU")
    cause = f"WSL has NVIDIA's Windows driver, but neither CUDA nor NVML reaches a GPU ({error})."
    return Finding("wsl-driver", cause, *_wsl_remedy(facts))


def silent_nvml(facts: Facts) -> Finding | None:
    """Report NVML calls that fail. CUDA is a separate library, so it may still work."""
    if not facts.nvml_errors or not (facts.driver or facts.cards or facts.visible):
        return None
    calls = ", ".join(f"{call} ({error})" for call, error in facts.nvml_errors.items())
    cause = f"The driver's management library, NVML, does not answer {calls}."
    if facts.cards or not facts.visible:
        cause += " That is usual under WSL." * facts.in_wsl
        fix = "Training does not need it, but GPU load and memory may not be shown."
        return Finding("nvml", cause, fix, is_fault=False)
    cause += (
        " CUDA sees the GPU all the same, so training does not suffer, but its load and memory "
        "are not shown, and plain workers serve in place of dask-cuda's."
    )
    if facts.in_container and "Not Found" in calls:
        fix = "Start the container with that library too:"
        command = "docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility ..."
    elif facts.in_wsl:
        fix, command = _wsl_remedy(facts)
    else:
        fix, command = "Install the whole of NVIDIA's driver. This must then work:", "nvidia-smi"
    return Finding("nvml", cause, fix, command, is_fault=False)


def _wsl_remedy(facts: Facts) -> tuple[str, str]:
    update = "update NVIDIA's Windows driver, and run `wsl --update` and `wsl --shutdown` there"
    if facts.in_container:
        return (
            "Use an image with no NVIDIA driver of its own, since that hides the one from Windows. "
            f"If it has none, {update}. Then start the container again:",
            "docker run --gpus all ...",
        )
    return (
        "A Linux NVIDIA driver inside WSL hides the one from Windows, so remove any. If there is "
        f"none, {update}. To put Windows's libraries first meanwhile, run this, and {RESTART}:",
        "export LD_LIBRARY_PATH=/usr/lib/wsl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}",
    )
