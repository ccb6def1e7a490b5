"""Running torch's profiler for a few steps of a live run."""

import os
import re
import warnings
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.profilers import PassThroughProfiler
from torch.profiler import ProfilerActivity, profile, record_function

from livefit.files import appearing_whole
from livefit.runs.replies import Replies, Reply

_MOST_ROWS = 300
_HOOK = re.compile(r"^\[(\w+)\](?:\w+(?:\{.*\})?\.)?", re.DOTALL)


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

    def _rows(self, steps: int) -> list[dict[str, Any]]:
        """Each row has its own time, without that of what it calls, so the shares add up to 1."""
        events, rows = self._profile.key_averages(), []
        total = sum(each.self_cpu_time_total for each in events) or 1
        for each in events:
            row = {"name": each.key, "calls_per_step": each.count / steps}
            row["cpu_ms_per_step"] = each.self_cpu_time_total / steps / 1e3
            row["cpu_share"] = each.self_cpu_time_total / total
            if self._gpu:
                row["gpu_ms_per_step"] = each.self_device_time_total / steps / 1e3
            rows.append(row)
        rows.sort(key=lambda row: -max(row["cpu_ms_per_step"], row.get("gpu_ms_per_step", 0)))
        return rows[:_MOST_ROWS]
