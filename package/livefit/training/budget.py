"""What a trainer's options allow a run, for a model that plans its training."""

from typing import Any

import psutil
import torch

from livefit.arrays.numbers import Unset
from livefit.cluster.cluster import Cluster
from livefit.rank.clock import Clock
from livefit.rank.cores import usable_cores
from livefit.runs.plan import Budget
from livefit.runs.settings import Settings

_SHARE_OF_MEMORY, _LEAST_GPU_MEMORY = 0.25, 4 * 2**30


def budget_of(settings: Settings, options: dict[str, Any], cluster: Cluster | None) -> Budget:
    """It starts no cluster. One that is not given will be local."""
    if cluster:
        gpu = cluster.backend.uses_gpu(settings.use_gpu)
    else:
        gpu = torch.cuda.device_count() > 0 if settings.use_gpu is None else settings.use_gpu
    epochs, steps = settings.max_epochs or -1, options.get("max_steps") or -1
    return Budget(
        batch_size=None if isinstance(settings.batch_size, Unset) else settings.batch_size,
        seconds=Clock(options.get("max_time")).time_remaining(),
        epochs=epochs if epochs > 0 else None,
        steps=steps if steps > 0 else None,
        gpu=gpu,
        threads=settings.threads or usable_cores(),
        memory=_LEAST_GPU_MEMORY if gpu else int(_SHARE_OF_MEMORY * psutil.virtual_memory().total),
    )
