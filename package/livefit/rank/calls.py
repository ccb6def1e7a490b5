"""Running a caller's function on the live module, between two steps."""

import traceback
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning_utilities.core.apply_func import apply_to_collection

from livefit.errors import RunError
from livefit.lightning_packages import classes
from livefit.loading.seeding import own_randomness
from livefit.models.inference import evaluating
from livefit.pickling.picklers import dumps, loads
from livefit.rank.group import Group
from livefit.rank.job import is_stand_in


class Outcome(NamedTuple):
    result: Any = None
    error: BaseException | None = None


def call_on_module(trainer: Trainer, group: Group, pickled: str) -> bytes:
    """Return rank 0's pickled `Outcome`, or that of the first rank on which the function raised."""
    module = trainer.lightning_module
    try:
        function: Callable[[Any], Any] = loads(b64decode(pickled), device=str(module.device))
        with own_randomness(module.device, "call"), evaluating(module), torch.enable_grad():
            result = function(module)
        content, has_failed = _pickled_result(result if group.rank == 0 else None), False
    except BaseException as error:  # even sys.exit must not end the run
        content, has_failed = _pickled_error(error, group.rank), True
    failures = group.collect(content if has_failed else None)
    return next(filter(None, failures), content)


def _pickled(outcome: Outcome) -> bytes:
    def refer(item: Any) -> str | None:
        return "trainer" if isinstance(item, trainers) else None

    trainers = classes("Trainer")
    return dumps(outcome, by_value=is_stand_in, refer=refer)


def _pickled_result(result: Any) -> bytes:
    try:
        return _pickled(Outcome(apply_to_collection(result, torch.Tensor, _without_graph)))
    except Exception as error:
        raise RunError(
            f"The function has run, but its result cannot be sent back: {error}. Return tensors, "
            "arrays or plain values."
        ) from None


def _without_graph(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach() if tensor.grad_fn else tensor


def _pickled_error(error: BaseException, rank: int) -> bytes:
    frames = traceback.format_tb(error.__traceback__)[1:]
    note = f"It was raised on rank {rank}, and the run goes on.\n{''.join(frames)}".rstrip()
    with suppress(Exception):  # not every exception can be pickled, or be rebuilt from that
        if isinstance(error, Exception):
            error.add_note(note)
            loads(content := _pickled(Outcome(error=error)), device="cpu", resolve=str)
            return content
    return _pickled(Outcome(error=RunError(f"{type(error).__name__}: {error}\n{note}")))
