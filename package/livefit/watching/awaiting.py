"""Waiting in a notebook's `await`."""

import asyncio
from collections.abc import Callable, Generator
from typing import Any

_POLL_SECONDS = 0.2


def wait_until(condition: Callable[[], object], if_interrupted: str) -> Generator[Any, None, None]:
    """Jupyter's interrupt cancels the wait. It then shows the sentence instead of a traceback."""
    try:
        while not condition():
            yield from asyncio.sleep(_POLL_SECONDS).__await__()
    except asyncio.CancelledError as error:
        vars(error)["_render_traceback_"] = lambda: [f"Stopped waiting. {if_interrupted}"]
        raise
