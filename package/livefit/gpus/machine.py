"""The facts that need neither torch nor the driver."""

import os
import platform
import shutil
import socket
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distributions, version
from pathlib import Path

import psutil

from livefit import __version__
from livefit.gpus.facts import Facts

_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"


def read_machine() -> Facts:
    library_path = list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    markers = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
    return Facts(
        host=socket.gethostname(),
        pid=os.getpid(),
        python=sys.executable,
        prefix=os.path.realpath(sys.prefix),
        has_pip=any(distributions(name="pip")),  # find_spec would set off a hook of setuptools
        versions=installed_versions(),
        pci_gpus=count_pci_gpus(Path("/sys/bus/pci/devices")),
        in_container=any(map(os.path.exists, markers)) or "KUBERNETES_PORT" in os.environ,
        in_wsl="microsoft" in platform.release().lower(),
        has_wsl_driver=has_wsl_driver(Path("/usr/lib/wsl")),
        shm_free=shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else None,
        library_path=library_path,
        shadowing=find_shadowing(library_path, sys.path),
        mask=os.environ.get("CUDA_VISIBLE_DEVICES"),
    )


@cache
def installed_versions() -> dict[str, str]:
    versions = {"Python": platform.python_version(), "livefit": __version__}
    for name in ("torch", "lightning"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def read_server() -> dict[str, str]:
    """Return the interpreter of the Jupyter server that started this kernel, if one did."""
    with suppress(KeyError, ValueError, IndexError, OSError, psutil.Error):
        server = psutil.Process(int(os.environ["JPY_PARENT_PID"]))
        # Avoid exe(), which gives the base interpreter of a virtual environment.
        command = server.cmdline()[0]
        found = shutil.which(command, path=server.environ().get("PATH"))
        python = Path(server.cwd(), command) if os.sep in command else Path(found or "")
        if python.name.startswith("python") and python.exists():
            return {"server_python": str(python), "server_prefix": str(python.parents[1].resolve())}
    return {}


def has_wsl_driver(wsl: Path) -> bool:
    """Look in lib/, where a WSL distribution has it, and in drivers/, where a container does."""
    return (wsl / "lib/libcuda.so.1").exists() or any(wsl.glob("drivers/nv*/libcuda.so.1*"))


def count_pci_gpus(devices: Path) -> int:
    count = 0
    for device in devices.glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            count += vendor == _NVIDIA and kind.startswith(_DISPLAY_CLASS)
    return count


def find_shadowing(library_path: list[str], import_path: list[str]) -> list[str]:
    """Return the files on LD_LIBRARY_PATH that would replace the wheels' or driver's libraries.

    The loader searches LD_LIBRARY_PATH before a library's RUNPATH, which is its own folder.
    """
    bundled = {
        file.name: file
        for entry in import_path
        for file in Path(entry).glob("nvidia/*/lib/lib*.so.*")
    }
    shadowing = []
    for folder in map(Path, library_path):
        with suppress(OSError):
            for name in [name for name in bundled if (folder / name).exists()]:
                if not (folder / name).samefile(bundled.pop(name)):
                    shadowing.append(str(folder / name))
            if folder.name == "stubs":  # the toolkit's empty drivers, meant only for linking
                shadowing += map(str, folder.glob("libcuda.so.1"))
    return sorted(shadowing)
