"""The kernels behind `livefit ui`. Voilà starts one for each page load."""

import time
from typing import Any

from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager

_LOADING_SECONDS = 300
_GRACE_SECONDS = 20  # for a page to connect again, and for its last click to be carried out


class PageKernels(AsyncMappingKernelManager):
    """A kernel ends once its page has gone. One that follows a live run never counts as idle."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, cull_interval=2, cull_idle_timeout=1)  # which turns culling on
        self._deadlines: dict[str, float] = {}

    def notify_disconnect(self, kernel_id: str) -> None:
        super().notify_disconnect(kernel_id)
        self._deadlines[kernel_id] = time.monotonic() + _GRACE_SECONDS

    async def cull_kernel_if_idle(self, kernel_id: str) -> None:
        deadline = self._deadlines.setdefault(kernel_id, time.monotonic() + _LOADING_SECONDS)
        if time.monotonic() > deadline and not self.kernel_model(kernel_id)["connections"]:
            await self.shutdown_kernel(kernel_id)
