"""Looking into the live module between two steps: a caller's function, and torch's profiler."""

import os
import re
import traceback
import warnings
from base64 import b64decode
from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.profilers import PassThroughProfiler
from lightning_utilities.core.apply_func import apply_to_collection
from torch.profiler import ProfilerActivity, profile, record_function

from livefit.errors import RunError
from livefit.files import appearing_whole
from livefit.lightning_packages import classes
from livefit.loading.seeding import own_randomness
from livefit.models.modes import evaluating
from livefit.pickling.picklers import CANNOT_PICKLE, dumps, dumps_error, loads
from livefit.pickling.spawning import is_stand_in
from livefit.rank.group import Group
from livefit.runs.commands import ProfileRow, Replies, Reply

_MOST_ROWS = 300
_HOOK = re.compile(r"^\[(\w+)\](?:\w+(?:\{.*\})?\.)?", re.DOTALL)


def call_on_module(trainer: Trainer, group: Group, pickled: str) -> bytes:
    """Pickle a list of rank 0's result, or the error of the first rank on which there was one."""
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


def _pickled_result(result: Any) -> bytes:
    trainers = classes("Trainer")
    result = apply_to_collection(result, torch.Tensor, _without_graph)
    try:
        return dumps(
            [result],
            by_value=is_stand_in,
            refer=lambda item: "trainer" if isinstance(item, trainers) else None,
        )
    except CANNOT_PICKLE as error:
        raise RunError(
            f"The function has run, but its result cannot be sent back: {error}. Return tensors, "
            "arrays or plain values."
        ) from None


def _without_graph(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach() if tensor.grad_fn else tensor


def _pickled_error(error: BaseException, rank: int) -> bytes:
    frames = traceback.format_tb(error.__traceback__)[1:]
    note = f"It was raised on rank {rank}, and the run goes on.\n{''.join(frames)}".rstrip()
    error.add_note(note)
    content = isinstance(error, Exception) and dumps_error(error, by_value=is_stand_in)
    return content or dumps(RunError(f"{type(error).__name__}: {error}\n{note}"))


class _NamedHooks(PassThroughProfiler):
    """Without these names, all Python code in a step would count as the optimizer's."""

    def profile(self, action_name: str) -> Any:
        is_callback = action_name.startswith("[Callback]")
        name = re.sub(r"\{.*\}", "", action_name).removeprefix("[Callback]")
        return record_function(name if is_callback else _HOOK.sub("", name))


class Profiling:
    def __init__(self, trainer: Trainer, replies: Replies, number: int, steps: int) -> None:
        self._trainer, self._replies, self._number = trainer, replies, number
        self._first, self._last = trainer.global_step, trainer.global_step + steps
        self._gpu = trainer.strategy.root_device.type == "cuda"
        activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * self._gpu]
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints a line at each start and stop
        self._profile = profile(activities=activities)
        with warnings.catch_warnings(action="ignore"):  # that it keeps only one cycle
            self._profile.start()
        self._own, trainer.profiler = trainer.profiler, _NamedHooks()  # type: ignore[attr-defined]

    @property
    def is_done(self) -> bool:
        return self._trainer.global_step >= self._last

    def finish(self) -> None:
        trainer, steps = self._trainer, self._trainer.global_step - self._first
        trainer.profiler = self._own  # type: ignore[attr-defined]
        if self._gpu:
            torch.cuda.synchronize()
        self._profile.stop()
        reply = Reply(step=self._first, refusal="The run took no step before it paused or ended.")
        if steps:
            trace = self._replies.trace(self._number, trainer.global_rank)
            with appearing_whole(trace, sync=False) as draft:
                self._profile.export_chrome_trace(str(draft))
            note = f"steps {self._first + 1:,} to {trainer.global_step:,}"
            reply = Reply(step=self._first, note=note, rows=self._rows(steps))
        if trainer.is_global_zero:
            self._replies.write(self._number, reply)

    def _rows(self, steps: int) -> list[ProfileRow]:
        """Each row has its own time, without that of what it calls, so the shares add up to 1."""
        events, rows = self._profile.key_averages(), []
        total = sum(each.self_cpu_time_total for each in events) or 1
        for each in events:
            row = ProfileRow(
                name=each.key,
                calls_per_step=each.count / steps,
                cpu_ms_per_step=each.self_cpu_time_total / steps / 1e3,
                cpu_share=each.self_cpu_time_total / total,
            )
            if self._gpu:
                row["gpu_ms_per_step"] = each.self_device_time_total / steps / 1e3
            rows.append(row)
        rows.sort(key=lambda row: -max(row["cpu_ms_per_step"], row.get("gpu_ms_per_step", 0)))
        return rows[:_MOST_ROWS]
