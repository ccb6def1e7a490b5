"""Following a run or a sweep with a progress bar, and showing what it prints."""

import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

from livefit.plots.numbers import score
from livefit.progress_bar import progress_bar
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.logs import LogReader
from livefit.runs.state import State
from livefit.watching import wording
from livefit.watching.handle import RunHandle
from livefit.watching.trials import ENDED, Standing, SweepHandle, Trial, parameters_text
from livefit.watching.watched_run import WatchedRun

_LINE_SECONDS = 10
_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.02, 0.25
# With disable=None, tqdm draws only on a terminal.
_BAR = {"bar_format": "{desc} {bar:16} {unit}", "unit": "", "dynamic_ncols": True, "disable": None}
_GREETING = re.compile(r"^Rank 0, attempt \d+: pid .*\n", re.MULTILINE)


def follow(
    run: RunHandle,
    on_poll: Callable[[], object] = lambda: None,
    *,
    progress: bool = True,
    output: bool = False,
) -> None:
    """Return once the run has ended. With `output`, print what rank 0 prints."""
    directory, began = RunDirectory(run.path), time.monotonic()
    log = LogReader(directory.log(0))
    with ExitStack() as stack:
        bar = _Bar(run, stack.enter_context(progress_bar(total=1, **_BAR))) if progress else None
        while True:
            on_poll()
            has_ended = run.state.has_ended
            text = _GREETING.sub("", log.read(is_last=has_ended)) if output else ""
            if text:
                outcome = directory.attempts()[-1].outcome
                if outcome and outcome.traceback:
                    text = text.partition("Traceback (most recent call last):")[0]  # it is raised
                with bar.tqdm.external_write_mode(sys.stdout) if bar else nullcontext():
                    print(text, end="", flush=True)
            if bar:
                bar.update(is_last=has_ended)
            if has_ended:
                return
            waited = time.monotonic() - began
            time.sleep(min(max(_FIRST_POLL_SECONDS, waited / 20), _POLL_SECONDS))


def follow_sweep(sweep: SweepHandle) -> None:
    """Print a line for each trial as it ends, and the best one's parameters at the end."""
    told: set[int] = set()
    with progress_bar(total=1, **_BAR) as bar:
        while True:
            now = sweep._standing()
            for trial in now.trials:
                if trial.is_settled and trial.state in ENDED and trial.number not in told:
                    told.add(trial.number)
                    bar.write(_describe_trial(trial, now), sys.stdout)
            bar.desc, bar.n = now.doing, now.status.fraction or 0
            bar.unit = " · ".join(filter(None, [now.progress, now.time, now.best_text]))
            bar.refresh()
            sys.stdout.flush()
            if now.status.state.has_ended:
                break
            time.sleep(2 * _POLL_SECONDS)
    if best := now.best:
        print(f"The best is {_describe_trial(best, now)} {now.remark}".strip())


def _describe_trial(trial: Trial, now: Standing) -> str:
    by, text = now.criterion, f"trial {trial.number}, {trial.state}"
    text += f" with {by.name} {score(trial.score)}" if by and trial.score is not None else ""
    cause = f". {wording.one_line(trial.cause)}" * (trial.state == "failed")
    return f"{text}: {parameters_text(trial.parameters)}{cause}"


class _Bar:
    """Where there is no terminal, it prints a line now and then."""

    def __init__(self, run: RunHandle, tqdm: Any) -> None:
        self._run, self.tqdm = WatchedRun(run), tqdm
        self._has_hinted, self._printed = False, time.monotonic()

    def update(self, *, is_last: bool) -> None:
        run, bar = self._run, self.tqdm
        run.refresh(whole=True)
        bar.desc, bar.unit, bar.n = run.doing, _describe(run), run.status.fraction or 0
        bar.refresh()
        if not self._has_hinted and (hint := wording.data_hint(run)):
            self._has_hinted = True
            bar.write(hint, sys.stderr)
        if bar.disable and (is_last or time.monotonic() > self._printed + _LINE_SECONDS):
            self._printed = time.monotonic()
            bar.write(f"{bar.desc} {bar.unit}", sys.stderr)


def _describe(run: WatchedRun) -> str:
    known = [fact for fact in wording.score_facts(run)[:2] if fact.value != "–"]
    scores = [f"{fact.label} {fact.value}" for fact in known[-1:]]
    is_waiting = run.status.state in (State.QUEUED, State.STARTING)
    more = [run.status.cause] if is_waiting else scores
    return " · ".join(filter(None, [wording.progress_text(run.status), *more]))
