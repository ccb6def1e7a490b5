from dataclasses import replace

import pytest

from livefit.gpus.facts import FRESH, KERNEL
from livefit.gpus.report import GpuReport
from support.facts import (
    FAILING,
    GB,
    NO_DRIVER,
    NO_GPU,
    ON_CPU,
    VERSIONS,
    WORKING,
    only_finding,
    with_card,
)

PIP = "'/my env/bin/python' -m pip install"
SHADOWED = {"library_path": ["/opt/my lib", "/cuda/lib"], "shadowing": ["/cuda/lib/libcudnn.so.9"]}


@pytest.mark.parametrize(
    ("facts", "kind", "is_fault", "words"),
    [
        (NO_GPU, "no-gpu", False, "Training uses the CPU"),
        (replace(NO_GPU, in_container=True), "no-gpu", False, "--gpus all"),
        (replace(NO_GPU, mask="", torch_cuda=None), "no-gpu", False, "no NVIDIA GPU"),
        (replace(ON_CPU, torch_cuda=None), "cpu-torch", True, f"{PIP} --force-reinstall torch"),
        (replace(ON_CPU, torch_cuda=None, has_pip=False), "cpu-torch", True, "uv pip install"),
        (replace(ON_CPU, torch=None, error="No module"), "no-torch", True, "whl/cu130"),
        (replace(ON_CPU, mask=""), "mask", True, "'' hides every GPU"),
        (replace(ON_CPU, mask="-1"), "mask", True, "unset CUDA_VISIBLE_DEVICES"),
        (replace(ON_CPU, mask="1"), "mask", True, "names GPU 1, but the machine has 1"),
        (replace(ON_CPU, mask="0,0"), "mask", True, "twice"),
        (replace(ON_CPU, mask="GPU-bb"), "mask", True, "names GPU GPU-bb"),
        (replace(WORKING, mask="0,3"), "mask", False, "CUDA_VISIBLE_DEVICES=GPU-aa11"),
        (replace(ON_CPU, driver="535.1", driver_cuda="12.2"), "old-driver", True, "whl/cu126"),
        (replace(ON_CPU, driver="470.1", driver_cuda=None), "old-driver", True, "Upgrade the"),
        (with_card(FAILING, capability=[7, 0]), "no-kernels", True, "whl/cu126"),
        (
            with_card(
                replace(FAILING, architectures=["sm_90"], driver_cuda="12.8", torch_cuda="12.6"),
                capability=[12, 0],
            ),
            "no-kernels",
            True,
            "whl/cu129",
        ),
        (replace(NO_DRIVER, in_container=True), "container", True, "docker run --gpus all"),
        (NO_DRIVER, "no-driver", True, "Install NVIDIA's driver"),
        (
            replace(
                NO_DRIVER, nvml_errors={"nvmlInit": "RM has detected an NVML/RM version mismatch."}
            ),
            "driver-mismatch",
            True,
            "Restart",
        ),
        (replace(FAILING, **SHADOWED), "library-path", True, "LD_LIBRARY_PATH='/opt/my lib'"),
        (
            replace(ON_CPU, torch=None, error="x.so: undefined symbol", **SHADOWED),
            "library-path",
            True,
            "libcudnn.so.9",
        ),
        (replace(WORKING, **SHADOWED), "library-path", False, "/cuda/lib"),
        (
            replace(WORKING, in_wsl=True, nvml_errors={"nvmlX": "Not Supported"}),
            "nvml",
            False,
            "WSL",
        ),
        (
            with_card(
                replace(FAILING, error="out of memory"),
                memory_free=GB // 8,
                processes=[[77, 79 * GB]],
            ),
            "gpu-full",
            True,
            "128 MB free: pid 77 (79.0 GB)",
        ),
        (
            with_card(
                replace(FAILING, error="is/are busy or unavailable"),
                is_exclusive=True,
                processes=[[77, None]],
            ),
            "gpu-exclusive",
            True,
            "held by pid 77",
        ),
        (replace(WORKING, shm_free=2**26, in_container=True), "shm", False, "--shm-size"),
        (replace(WORKING, dask_cuda_error="No module"), "no-dask-cuda", False, f"{PIP} dask-cuda"),
        (replace(WORKING, holds_gpu=True, held_bytes=GB // 2), "kernel-memory", False, "512 MB"),
        (replace(FAILING, error="ECC error"), "unknown", True, "ECC error"),
    ],
)
def test_each_cause_is_told_apart_and_told_once(facts, kind, is_fault, words):
    finding = only_finding(facts, facts, facts)
    assert (finding.kind, finding.is_fault, finding.places) == (kind, is_fault, ())
    assert words in str(finding)


@pytest.mark.parametrize("in_container", [False, True])
@pytest.mark.parametrize("machine", [NO_GPU, NO_DRIVER, replace(NO_GPU, in_wsl=True)])
def test_a_cpu_build_is_named_even_where_no_gpu_shows(machine, in_container):
    for_cuda = replace(machine, in_container=in_container)
    for_cpu = replace(for_cuda, torch="2.13.0+cpu", torch_cuda=None)
    plain, told = only_finding(for_cuda, for_cuda), only_finding(for_cpu, for_cpu)
    assert (told.kind, told.is_fault, told.command) == (plain.kind, plain.is_fault, plain.command)
    assert "torch 2.13.0+cpu is a CPU build" in str(told)
    assert "CPU build" not in str(plain)
    assert ("--gpus all" in str(told)) == in_container


@pytest.mark.parametrize("mask", [None, "0", "GPU-aa", "MIG-1234", "0,-1"])
def test_a_valid_mask_and_a_working_gpu_give_no_finding(mask):
    facts = replace(WORKING, mask=mask)
    assert GpuReport({KERNEL: facts, FRESH: facts, "Worker 0": facts}).findings == []


def test_a_mask_that_was_changed_too_late_is_found_in_the_kernel():
    for kernel in (ON_CPU, replace(WORKING, visible=["GPU-bb22"])):
        finding = only_finding(kernel, WORKING)
        assert (finding.kind, finding.places) == ("mask-changed", (KERNEL,))


def test_a_gpu_that_fails_in_the_kernel_alone_advises_a_restart():
    report = GpuReport({KERNEL: replace(FAILING, error="<b>bad</b>"), FRESH: WORKING})
    assert "Restart the kernel" in report.findings[0].fix
    assert "&lt;b&gt;bad" in report._repr_html_()


def test_other_environments_are_named():
    kernel = replace(WORKING, server_prefix="/opt/lab", server_python="/opt/lab/bin/python")
    assert only_finding(kernel, WORKING).command.startswith("/opt/lab/bin/python -m ipykernel")

    def worker(**versions):
        return replace(WORKING, python="/srv/python", versions=VERSIONS | versions)

    finding = only_finding(WORKING, WORKING, worker(torch="2.13.0+cpu", lightning="2.6.1"))
    assert finding.command == "/srv/python -m pip install lightning==2.6.6"
    assert only_finding(WORKING, WORKING, worker(Python="3.12.1")).kind == "other-python"
    assert not only_finding(WORKING, WORKING, worker(Python="3.11.9")).is_fault


def test_two_workers_on_one_gpu_are_named():
    finding = only_finding(WORKING, WORKING, WORKING, WORKING)
    assert (finding.kind, finding.places) == ("shared-gpu", ("Worker 0", "Worker 1"))


def test_a_laptop_needs_no_gpu_of_its_own():
    assert "workers' GPUs" in only_finding(NO_GPU, NO_GPU, WORKING).fix
