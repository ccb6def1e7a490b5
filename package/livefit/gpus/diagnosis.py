"""Pure functions that turn the facts from the kernel, a fresh process and workers into findings."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from livefit.gpus.builds import pip_install
from livefit.gpus.causes import busy, explain, left_out, shadowed, silent_nvml
from livefit.gpus.facts import FRESH, KERNEL, Facts, Finding, gigabytes
from livefit.gpus.masks import empty_mig, masked

_SMALL_SHM = 256 * 2**20  # Docker's default is 64 MB


def diagnose(places: Mapping[str, Facts]) -> list[Finding]:
    """Return one finding for each distinct cause, with faults first."""
    kernel, fresh = places[KERNEL], places[FRESH]
    workers = {place: facts for place, facts in places.items() if place not in (KERNEL, FRESH)}
    ours = frozenset(facts.pid for facts in places.values())
    can_train = any(facts.works for facts in workers.values())
    found = {}
    for place, facts in places.items():
        causes = [(place == KERNEL and _stale_kernel(kernel, fresh)) or explain(facts)]
        if facts.works or (facts.failures and place in workers and can_train):
            causes = [*causes * facts.works, *left_out(facts)]
        found[place] = [*causes, *_secondary_findings(facts, ours)]
    findings = list(_placed(found, len(places)))
    if can_train:
        findings = list(map(_excuse_client_without_gpu, findings))
    local = [_other_server(kernel), _no_dask_cuda(fresh), _kernel_holds_memory(kernel)]
    mismatches = {place: [compare_environments(kernel, facts)] for place, facts in workers.items()}
    findings += [*filter(None, local), *_placed(mismatches, len(places)), *_shared_gpus(workers)]
    return sorted(findings, key=lambda finding: not finding.is_fault)


def _excuse_client_without_gpu(finding: Finding) -> Finding:
    """A laptop needs no GPU of its own to train on a server's."""
    if finding.kind != "no-gpu" or not {KERNEL, FRESH}.issuperset(finding.places):
        return finding
    return replace(finding, fix="Training uses the workers' GPUs.")


def _stale_kernel(kernel: Facts, fresh: Facts) -> Finding | None:
    fix = "Restart the kernel, and set any mask before the first CUDA call."
    if not fresh.works or kernel.hung or kernel.torch != fresh.torch:
        return None
    if kernel.visible != fresh.visible:
        seen = ", ".join(uuid[:12] for uuid in kernel.visible) or "no GPU"
        return Finding(
            "mask-changed",
            f"It sees {seen}, but a new process sees "
            f"{', '.join(uuid[:12] for uuid in fresh.visible)}. CUDA reads CUDA_VISIBLE_DEVICES "
            "once, and it was changed after this kernel first touched CUDA.",
            fix,
        )
    if not kernel.works and not busy(kernel):
        cause = f"The GPU works in a fresh process, but no longer in this kernel. {kernel.error}"
        return Finding("stale-kernel", cause, "Restart the kernel. Training is not affected.")
    return None


def _secondary_findings(facts: Facts, ours: frozenset[int]) -> Iterator[Finding | None]:
    """Yield the problems that can matter even if the test convolution worked."""
    if facts.works:
        yield from (masked(facts), empty_mig(facts), busy(facts, ours), shadowed(facts))
    yield silent_nvml(facts)
    if facts.shm_free is not None and facts.shm_free < _SMALL_SHM:
        yield Finding(
            "shm",
            "/dev/shm has under 256 MB free. Loader workers and NCCL pass their data through it.",
            "Keep to num_workers=0 and one GPU, or enlarge it:",
            "docker run --shm-size=8g ..."
            if facts.in_container
            else "sudo mount -o remount,size=8G /dev/shm",
            is_fault=False,
        )


def _other_server(kernel: Facts) -> Finding | None:
    if kernel.server_prefix in (None, kernel.prefix):
        return None
    register = [str(kernel.server_python), "-m", "ipykernel", "install", "--user", "--name"]
    return Finding(
        "other-environment",
        f"This kernel runs {kernel.prefix}, but the Jupyter server runs {kernel.server_prefix}.",
        "What you install from the server's shell does not reach the kernel; %pip install does. "
        "To get a kernel of the server's environment:",
        shlex.join([*register, Path(str(kernel.server_prefix)).name.lstrip(".") or "server"]),
        is_fault=False,
    )


def _no_dask_cuda(fresh: Facts) -> Finding | None:
    if not (fresh.dask_cuda_error and fresh.works):
        return None
    return Finding(
        "no-dask-cuda",
        f"dask-cuda cannot be imported ({fresh.dask_cuda_error}).",
        "GPU training still works, with one plain worker for each GPU. For a LocalCUDACluster:",
        pip_install(fresh, "dask-cuda", "cuda-bindings"),
        is_fault=False,
    )


def _kernel_holds_memory(kernel: Facts) -> Finding | None:
    if not kernel.holds_gpu:
        return None
    amount = f"{gigabytes(kernel.held_bytes)} of" if kernel.held_bytes else "some"
    cause = f"This kernel now holds {amount} GPU memory, as any process that has used CUDA does."
    fix = "Restarting it gives that back, and does not end a run."
    used = {gpu["uuid"] for gpu in kernel.gpus}
    if any(card.get("is_exclusive") for card in kernel.cards if card["uuid"] in used):
        cause += " The GPU is in exclusive mode, so no rank can use it meanwhile."
        return Finding("gpu-exclusive", cause, "Restart the kernel, and leave check_gpus out.")
    return Finding("kernel-memory", cause, fix, is_fault=False)


def _placed(found: Mapping[str, Iterable[Finding | None]], everywhere: int) -> Iterator[Finding]:
    """Yield each finding once, with its places unless there are `everywhere` of them."""
    seen: dict[Finding, list[str]] = {}
    for place, findings in found.items():
        for finding in dict.fromkeys(filter(None, findings)):
            seen.setdefault(finding, []).append(place)
    for finding, where in seen.items():
        yield finding if len(where) == everywhere else replace(finding, places=tuple(where))


def compare_environments(kernel: Facts, worker: Facts) -> Finding | None:
    """Report versions that differ, since a job is pickled here and unpickled on the worker."""
    ours, theirs = (
        {name: version.split("+")[0] for name, version in facts.versions.items()}  # CPU or CUDA
        for facts in (kernel, worker)
    )
    differing = [name for name in ours if theirs and theirs.get(name) != ours[name]]
    if not differing:
        return None
    listed = ", ".join(f"{n} {theirs.get(n, 'missing')} (here {ours[n]})" for n in differing)
    cause = f"The worker runs another environment, {worker.prefix}, with {listed}."
    if ours["Python"].split(".")[:2] != theirs["Python"].split(".")[:2]:
        fix = f"Pickled code does not cross Python versions. Start it with Python {ours['Python']}."
        return Finding("other-python", cause, fix)
    pins = [f"{name}=={ours[name]}" for name in differing if name != "Python"]
    if not pins:
        return Finding("other-versions", cause, "That does no harm.", is_fault=False)
    fix = "Install the same versions there, and restart the worker:"
    return Finding("other-versions", cause, fix, pip_install(worker, *pins))


def _shared_gpus(workers: Mapping[str, Facts]) -> Iterator[Finding]:
    """Report workers that share their only GPU. Workers that see several are given one each."""
    users: dict[str, list[str]] = {}
    for place, facts in workers.items():
        if len(facts.gpus) == 1:
            users.setdefault(facts.gpus[0]["uuid"], []).append(place)
    for uuid, places in users.items():
        if len(places) > 1:
            yield Finding(
                "shared-gpu",
                f"These {len(places)} workers are on one GPU, {uuid[:12]}, and NCCL refuses two "
                "ranks on a GPU.",
                "livefit trains on only one of them. Start one worker for all the GPUs:",
                "dask worker SCHEDULER",
                places=tuple(places),
            )
