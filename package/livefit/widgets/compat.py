"""Every use of a kernel's private API. tests/compat names what an upgrade has changed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from livefit.widgets.kernel import shell

Message = tuple[dict[str, Any], list[bytes]]
_CONTROL = "jupyter.widget.control"
_listeners: dict[str, Callable[[Any], list[Message]]] = {}
_tapped: Any = None
_status_lock = threading.RLock()
_shells = {threading.main_thread(): "busy"}  # the first card is made by a cell


def hear_at_once(comm_id: str, listener: Callable[[Any], list[Message]]) -> None:
    """Give `listener` a widget's messages as they arrive, instead of after the running cell.

    ipykernel 7 reads them in a thread of its own. ipykernel 6 reads them whenever its event loop
    runs, as it does during `await`, and when `read_messages` is called. What `listener` returns
    is sent as the reply.
    """
    global _tapped
    _listeners[comm_id] = listener
    kernel: Any = getattr(shell(), "kernel", None)
    stream: Any = getattr(kernel, "shell_stream", None)
    if stream is not _tapped and (forward := getattr(stream, "_recv_callback", None)):
        stream._recv_callback = lambda frames: None if _take(kernel, frames) else forward(frames)
        kernel._publish_status = partial(_note_status, kernel._publish_status)
        _tapped = stream


def stop_hearing(comm_id: str) -> None:
    _listeners.pop(comm_id, None)


def hears_during_a_cell() -> bool:
    return _tapped is not None


def read_messages() -> None:
    """Take in the messages that have arrived. Those of others stay queued, in their order."""
    is_ours = _tapped and getattr(shell().kernel, "shell_channel_thread", None) is None
    if is_ours and threading.current_thread() is threading.main_thread():
        _tapped.flush()


def is_closed_by_marimo(comm: Any) -> bool:
    """marimo closes a widget's comm when its cell runs again, and does not tell the widget."""
    is_marimos = type(comm).__module__.startswith("marimo")  # ipykernel 6 has that attribute too
    return is_marimos and getattr(comm, "_closed", False) is True


def _note_status(
    publish: Callable[..., None], status: str, channel: str, parent: Any = None
) -> None:
    with _status_lock:
        if channel == "shell":
            _shells[threading.current_thread()] = status
        publish(status, channel, parent)


@contextmanager
def _handling(kernel: Any, message: dict[str, Any]) -> Iterator[Callable[..., object]]:
    """Say busy and idle around a message, and yield what publishes in reply to it."""
    publish = partial(kernel.session.send, kernel.iopub_socket, parent=message)
    publish("status", {"execution_state": "busy"})
    try:
        yield publish
    finally:
        with _status_lock:  # or the cell's own idle could come before our busy
            publish("status", {"execution_state": "idle"})
            # JupyterLab and the server's culler take the latest status for the whole kernel's.
            if "busy" in _shells.values():
                publish("status", {"execution_state": "busy"}, parent=None)


def _take(kernel: Any, frames: list[Any]) -> bool:
    with suppress(Exception):  # the kernel deals with whatever is no message of ours
        session = kernel.session
        # This checks the signature. With its content, a message could be read only once.
        parts = session.feed_identities(frames, copy=False)[1]
        message = session.deserialize(parts, content=False, copy=False)
        kind = message["msg_type"]
        if kind not in ("comm_open", "comm_msg"):
            return False
        content = message["content"] = session.unpack(message["content"])
        listener = _listeners.get(content["comm_id"])
        if listener and content["data"]["method"] == "custom":
            with _handling(kernel, message) as publish:
                for reply, buffers in listener(content["data"]["content"]):
                    data = {"method": "custom", "content": reply}
                    publish("comm_msg", content | {"data": data}, buffers=buffers)
            return True
        # A reloaded page shows no widget until it has been given their states over this comm.
        comm = kernel.comm_manager.comms.get(content["comm_id"])
        if _listeners and (comm.target_name if comm else content.get("target_name")) == _CONTROL:
            with _handling(kernel, message):
                getattr(kernel.comm_manager, kind)(None, None, message)
            return True
    return False
