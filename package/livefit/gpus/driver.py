"""Query the NVIDIA driver through NVML, which does not initialise CUDA. Any call may fail."""

from typing import Any, Self, TypedDict

import pynvml

from livefit.gpus.facts import Card


class Driver(TypedDict, total=False):
    """The fields of `Facts` that come from the driver."""

    driver: str | None
    driver_cuda: str | None
    cards: list[Card]
    nvml_errors: dict[str, str]


class _Nvml:
    """An NVML session that records failed calls in `errors` instead of raising."""

    def __enter__(self) -> Self:
        self.errors: dict[str, str] = {}
        self.ask("Init")
        self._is_open = not self.errors
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_open:
            self.ask("Shutdown")

    def handles(self) -> list[Any]:
        count = self._is_open and self.ask("DeviceGetCount")
        found = (self.ask("DeviceGetHandleByIndex", index) for index in range(count or 0))
        return [handle for handle in found if handle is not None]

    def ask(self, call: str, *arguments: Any, optional: bool = False) -> Any:
        try:
            return getattr(pynvml, f"nvml{call}")(*arguments)
        except Exception as error:  # a broken driver gives more kinds than NVMLError
            if not optional:
                self.errors.setdefault(f"nvml{call}", str(error))
            return None


def read_driver() -> Driver:
    with _Nvml() as nvml:
        if nvml.errors:
            return {"nvml_errors": nvml.errors}
        cuda = nvml.ask("SystemGetCudaDriverVersion")
        return {
            "driver": nvml.ask("SystemGetDriverVersion"),
            "driver_cuda": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
            "cards": [_read_card(nvml, handle) for handle in nvml.handles()],
            "nvml_errors": nvml.errors,
        }


def list_cards() -> list[Card]:
    """Return only the name and UUID of each card that this process may open."""
    with _Nvml() as nvml:
        return [_name_card(nvml, handle) for handle in nvml.handles()]


def read_usage(gpu: str) -> dict[str, Any]:
    """Return the load and memory of the GPU that an entry of CUDA_VISIBLE_DEVICES names."""
    with _Nvml() as nvml:
        if gpu.isdecimal():
            handle = nvml.ask("DeviceGetHandleByIndex", int(gpu))
        else:
            handle = nvml.ask("DeviceGetHandleByUUID", gpu)
        if handle is None:
            return {}
        rates = nvml.ask("DeviceGetUtilizationRates", handle)
        memory = nvml.ask("DeviceGetMemoryInfo", handle)
        return {
            "load": rates and rates.gpu / 100,
            "memory": memory and memory.used,
            "memory_total": memory and memory.total,
        }


def _name_card(nvml: _Nvml, handle: Any) -> Card:
    return {
        "name": nvml.ask("DeviceGetName", handle) or "GPU",
        "uuid": nvml.ask("DeviceGetUUID", handle) or "",
    }


def _list_instances(nvml: _Nvml, handle: Any) -> list[str] | None:
    """Return the ids of a card's MIG instances, or None if the driver does not report them."""
    if (slots := nvml.ask("DeviceGetMaxMigDeviceCount", handle)) is None:
        return None
    call = "DeviceGetMigDeviceHandleByIndex"
    found = (nvml.ask(call, handle, slot, optional=True) for slot in range(slots))
    return [nvml.ask("DeviceGetUUID", each) or "" for each in found if each is not None]


def _read_card(nvml: _Nvml, handle: Any) -> Card:
    memory = nvml.ask("DeviceGetMemoryInfo", handle)
    capability = nvml.ask("DeviceGetCudaComputeCapability", handle)
    processes = nvml.ask("DeviceGetComputeRunningProcesses", handle) or []
    mode = nvml.ask("DeviceGetComputeMode", handle)
    mig = nvml.ask("DeviceGetMigMode", handle, optional=True)  # most cards have no MIG
    is_mig = bool(mig and mig[0])
    return {
        **_name_card(nvml, handle),
        "capability": capability and list(capability),
        "memory_free": memory and memory.free,
        "memory_total": memory and memory.total,
        "is_exclusive": mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        "is_mig": is_mig,
        "instances": _list_instances(nvml, handle) if is_mig else [],
        "processes": [[each.pid, each.usedGpuMemory] for each in processes],
    }
