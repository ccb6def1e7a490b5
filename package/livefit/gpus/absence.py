"""Pure functions that explain why a process finds no NVIDIA driver, or none that responds."""

from livefit.gpus.builds import pip_install
from livefit.gpus.facts import RESTART, Facts, Finding

_WINDOWS_DRIVER = "install NVIDIA's Windows driver, and none inside WSL"


def no_driver(facts: Facts) -> Finding | None:
    if facts.has_gpu:
        return None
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
