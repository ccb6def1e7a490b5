"""Pure functions that explain why a process cannot use a GPU. The first rule to match wins."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from livefit.gpus.absence import no_driver, wsl_driver_fails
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


def explain(facts: Facts) -> Finding | None:
    """Return the reason that no GPU works, or None if one does."""
    if facts.works:
        return None
    if facts.hung:
        fix = "If this hangs too, the driver is stuck and the machine needs a restart:"
        return Finding("hung", str(facts.error), fix, "nvidia-smi")
    rules = (_no_torch, _no_driver, cpu_build, empty_mig, masked, old_driver, no_kernels)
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
        yield unfit_gpu(facts, gpu) or busy(alone) or Finding("unknown", cause, fix, "nvidia-smi")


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


def _no_driver(facts: Facts) -> Finding | None:
    if facts.cards or facts.visible:
        return None
    return shadowed(facts, "stubs") or no_driver(facts)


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
