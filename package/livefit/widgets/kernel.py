"""What the surrounding Jupyter kernel can do, if there is one."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Execution(NamedTuple):
    """One running of a cell. Not every front end names its cells."""

    cell: str | None
    request: str | None

    def replaces(self, other: "Execution") -> bool:
        return self.cell is not None and self.cell == other.cell and self.request != other.request


def in_notebook() -> bool:
    return hasattr(_shell(), "kernel")


def hears_clicks_during_await() -> bool:
    ipykernel = sys.modules.get("ipykernel")
    return ipykernel is None or ipykernel.version_info >= (7, 4)


def acknowledge_changes(control: Any) -> None:
    """Tell the browser when the kernel has taken in a change to `control`.

    The browser sends no further change until it hears "idle", which ipykernel 7.4 leaves out
    while a cell awaits: of a typed 0.002, only the 0 would arrive.
    """
    kernel: Any = getattr(_shell(), "kernel", None)

    def handle(message: dict[str, Any]) -> None:
        try:
            control._handle_msg(message)
        finally:
            for state in ("idle", "busy"):  # its own "idle" follows this message, or the cell
                content = {"execution_state": state}
                kernel.session.send(kernel.iopub_socket, "status", content, parent=message)

    if hasattr(kernel, "iopub_socket") and hears_clicks_during_await():
        control.comm.on_msg(handle)


def execution() -> Execution:
    message = getattr(_shell(), "parent_header", {})
    return Execution(message.get("metadata", {}).get("cellId"), message.get("msg_id"))


def after_each_cell(callback: Callable[[Any], None]) -> None:
    events = _shell().events
    if callback not in events.callbacks["post_run_cell"]:
        events.register("post_run_cell", callback)


def _shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()
