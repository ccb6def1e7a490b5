"""Ending an attempt whose ranks wait for each other in vain, each in another collective.

It goes by which collectives each rank has begun, so a slow or frozen rank is still waited for.
"""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from pydantic import Field
from torch.distributed import Store

from livefit.rank.compat.torch_internals import collectives_begun, unfinished_collectives
from livefit.records import Record
from livefit.runs.attempt import Attempt
from livefit.runs.state import State

_LOOK_SECONDS = 1.0
_REMEDY = (
    "Every rank needs the same number of training batches, so cut a stream's shares to one length, "
    "or set limit_train_batches. And every rank must make each call that involves the others, such "
    "as all_gather, or log with sync_dist=True in training."
)


class _Wait(Record):
    """What a rank says of itself while it makes no headway."""

    begun: dict[str, int] = Field(default_factory=dict)
    unfinished: list[tuple[str, int, str]] = Field(default_factory=list)
    place: str = ""
    stack: str = ""


def watch_for_deadlock(attempt: Attempt, rank: int, store: Store, place: Callable[[], str]) -> None:
    """`place` says how far this rank has come."""
    keys = [f"waiting/{each}" for each in range(len(attempt.request.ranks))]

    def watch() -> None:
        before, own, seen = collectives_begun(), _Wait(), None
        while True:
            time.sleep(_LOOK_SECONDS)
            if (begun := collectives_begun()) != before:
                before, own = begun, _Wait()
            elif not own.begun:  # the list is slow to get
                own = _Wait(begun=begun, unfinished=unfinished_collectives(), stack=_main_stack())
            store.set(keys[rank], own.changed(place=place()).model_dump_json())
            if own.unfinished and store.check(keys):
                waits = [_Wait.model_validate_json(store.get(key)) for key in keys]
                if waits == seen and _are_in_vain(waits):
                    _conclude(attempt, waits)
                seen = waits

    def watch_until_the_end() -> None:
        with suppress(RuntimeError):  # rank 0 has gone, and with it the store
            watch()

    threading.Thread(target=watch_until_the_end, name="livefit-deadlock", daemon=True).start()


def _are_in_vain(waits: list[_Wait]) -> bool:
    def is_unmet(group: str, number: int, name: str) -> bool:
        is_behind = (each.begun.get(group, number) < number for each in waits)
        others = (other for each in waits for other in each.unfinished)
        return any(is_behind) or any(e[:2] == (group, number) and e[2] != name for e in others)

    return all(each.unfinished and all(is_unmet(*e) for e in each.unfinished) for each in waits)


def _conclude(attempt: Attempt, waits: list[_Wait]) -> None:
    places = (f"rank {n} in {e.unfinished[0][2]}{e.place}" for n, e in enumerate(waits))
    stacks = (f"Rank {n} waits here:\n{each.stack}" for n, each in enumerate(waits))
    cause = f"The ranks wait for each other in vain: {'; '.join(places)}.\n{_REMEDY}"
    attempt.conclude(State.FAILED, cause, "\n".join(stacks))


def _main_stack() -> str:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    return "".join(traceback.format_stack(frame, 12))
