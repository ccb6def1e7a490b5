"""How many cores this process may use."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dask.system import cpu_count


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores within the affinity mask and every CPU quota. torch ignores quotas."""
    return max(1, math.floor(min([cpu_count(), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """Yield each quota. Dask reads only one cgroup, but an enclosing one may have the limit."""
    with suppress(FileNotFoundError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(group.lstrip("/"))
                for folder in (own, *own.parents):  # a container sees its own at the top
                    yield _quota(root / "sys/fs/cgroup" / controllers / folder)


def _quota(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            return int(quota) / int(period) if quota.isdecimal() else math.inf
    return math.inf
