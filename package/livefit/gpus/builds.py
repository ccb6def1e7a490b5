"""Why this build of torch does not suit the driver or a GPU, and how to install one that does."""

import shlex
from collections.abc import Sequence

from livefit.gpus.facts import RESTART, Facts, Finding, Gpu, TestedGpu
from livefit.gpus.masks import read_mask

_LEAST_DRIVER = {11: 450, 12: 525, 13: 580}
"""The oldest driver for each major CUDA version, from NVIDIA's "Minor Version Compatibility"."""
# Index, CUDA major, lowest and highest compute capability: from torch.cuda's table of releases.
_BUILDS = (
    ("cu130", 13, (7, 5), (12, 9)),
    ("cu126", 12, (5, 0), (9, 9)),
    ("cu129", 12, (7, 5), (12, 9)),
)


def cpu_build(facts: Facts) -> Finding | None:
    if facts.torch_cuda or not facts.has_gpu:
        return None
    gpu = f"a GPU ({facts.cards[0]['name']})" if facts.cards else "NVIDIA's Windows driver"
    cause = f"This machine has {gpu}, but torch {facts.torch} is a build for the CPU only."
    return _other_build("cpu-torch", cause, facts, facts.cards)


def old_driver(facts: Facts) -> Finding | None:
    major = int((facts.torch_cuda or "0").split(".")[0])
    if _driver_suits(facts, major) and "too old" not in str(facts.error):
        return None
    needed = f"driver {_LEAST_DRIVER[major]} or newer" if major in _LEAST_DRIVER else "a newer one"
    driver = f"Driver {facts.driver}" if facts.driver else "The driver"
    cause = (
        f"{driver} is too old for torch {facts.torch}, which is built for CUDA "
        f"{facts.torch_cuda} and needs {needed}."
    )
    if not (facts.driver or facts.driver_cuda):  # so no build is known to fit
        return Finding("old-driver", cause, _upgrade(facts) + ".")
    return _other_build("old-driver", cause, facts, facts.cards)


def no_kernels(facts: Facts) -> Finding | None:
    # Prefer CUDA's own failures, since NVML may number the same cards differently.
    cards = facts.failures or read_mask(facts.mask, facts.cards)[0]
    unfit = [card for card in cards if _lacks_kernels(facts, card)]
    if len(unfit) < len(facts.failures) or not (unfit or "no kernel image" in str(facts.error)):
        return None
    card = f"{unfit[0]['name']} ({_generation(unfit[0])})" if unfit else "this GPU"
    cause = (
        f"torch {facts.torch} has no kernels for {card}, only for "
        f"{', '.join(facts.architectures)}. So is_available() is true, and the first operation "
        "fails."
    )
    fit = [each for each in facts.cards if _generation(each) and not _lacks_kernels(facts, each)]
    if unfit and fit and facts.mask is not None:
        fix = f"It has them for {fit[0]['name']}. If that is yours to use, run this, and {RESTART}:"
        return Finding("no-kernels", cause, fix, f"export CUDA_VISIBLE_DEVICES={fit[0]['uuid']}")
    return _other_build("no-kernels", cause, facts, unfit or facts.cards)


def unfit_gpu(facts: Facts, gpu: TestedGpu) -> Finding | None:
    """Explain a GPU that failed for lack of kernels, on a machine where another GPU works."""
    if not _lacks_kernels(facts, gpu):
        return None
    cards: list[Gpu] = [*facts.cards, *facts.failures, *facts.gpus]
    command = _install_for(facts, _capabilities(cards))
    both = "Or install a build for all the cards, and restart the kernel:"
    return Finding(
        "no-kernels",
        f"torch {facts.torch} has no kernels for {gpu['name']} ({_generation(gpu)}, "
        f"{gpu['uuid'][:12]}), so livefit trains without it.",
        "For your own CUDA code, leave it out of CUDA_VISIBLE_DEVICES. "
        + (both if command else "No current build serves all the cards."),
        command,
        is_fault=False,
    )


def _lacks_kernels(facts: Facts, card: Gpu) -> bool:
    built, capability = facts.architectures, card.get("capability")
    is_unfit = bool(built and capability and not _has_kernels(built, capability))
    return is_unfit or "no kernel image" in str(card.get("error"))


def _generation(card: Gpu) -> str:
    capability = card.get("capability")
    return "sm_{}{}".format(*capability) if capability else ""


def _other_build(kind: str, cause: str, facts: Facts, cards: Sequence[Gpu]) -> Finding:
    if command := reinstall_torch(facts, cards):
        return Finding(kind, cause, "Install a build that fits, and restart the kernel:", command)
    return Finding(
        kind,
        cause,
        f"No current build of torch runs on this card with driver {facts.driver}. "
        f"{_upgrade(facts)}; a card from before 2014 cannot be used at all.",
    )


def _upgrade(facts: Facts) -> str:
    return f"Upgrade the driver{' in Windows, never inside WSL,' * facts.in_wsl} to 580 or newer"


def pip_install(facts: Facts, *arguments: str) -> str:
    """Return an install command for the probed interpreter, which may not be the shell's."""
    if facts.has_pip:
        return shlex.join([facts.python, "-m", "pip", "install", *arguments])
    return shlex.join(["uv", "pip", "install", "--python", facts.python, *arguments])


def reinstall_torch(facts: Facts, cards: Sequence[Gpu]) -> str:
    """Return the command for a build that suits all cards, or else the newest, or else ""."""
    capabilities = _capabilities(cards)
    return _install_for(facts, capabilities) or _install_for(facts, capabilities[-1:])


def _capabilities(cards: Sequence[Gpu]) -> list[tuple[int, ...]]:
    """Return the known compute capabilities of the cards, oldest first."""
    return sorted(tuple(known) for card in cards if (known := card.get("capability")))


def _install_for(facts: Facts, capabilities: list[tuple[int, ...]]) -> str:
    """Return the command for a build that suits the driver and all capabilities, or else ""."""
    for index, cuda, lowest, highest in _BUILDS:
        if _driver_suits(facts, cuda) and all(lowest <= each <= highest for each in capabilities):
            url = f"https://download.pytorch.org/whl/{index}"
            return pip_install(facts, "--force-reinstall", "torch", "--index-url", url)
    return ""


def _driver_suits(facts: Facts, cuda_major: int) -> bool:
    """Return whether the driver supports this CUDA version. An unknown driver is assumed to."""
    if facts.driver_cuda:
        return int(facts.driver_cuda.split(".")[0]) >= cuda_major
    release = (facts.driver or "").split(".")[0]
    return not release.isdecimal() or int(release) >= _LEAST_DRIVER.get(cuda_major, 0)


def _has_kernels(architectures: list[str], capability: list[int]) -> bool:
    """Return whether a build of torch has kernels for a card of this compute capability.

    Machine code runs on later cards of the same major version, and PTX on any later card.
    """
    for architecture in architectures:
        kind, _, number = architecture.rstrip("af").partition("_")
        built = [int(number[:-1]), int(number[-1])]
        if built <= capability and (kind == "compute" or built[0] == capability[0]):
            return True
    return False
