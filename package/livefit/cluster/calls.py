"""Calling a function on a worker at once, however busy its task threads are."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any


def call(
    client: Any, address: str, function: Callable[..., Any], *arguments: Any, seconds: float = 60
) -> Any:
    """Call `function` on a worker. Raise OSError if it is gone or silent for `seconds`."""
    answers = client.run(
        _in_thread, function, arguments, workers=[address], callback_timeout=seconds
    )
    return answers[address]


def if_reachable() -> AbstractContextManager[None]:
    """For a call to the cluster whose failure does no harm."""
    return suppress(Exception)  # Dask tells of a lost cluster by errors of many kinds


async def _in_thread(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return await asyncio.to_thread(function, *arguments)  # a worker's event loop must stay free
