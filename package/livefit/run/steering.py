"""The caller's side of a command: sending it, and waiting for the answer."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from livefit.arrays.numbers import plain
from livefit.errors import OptionError, RunError, WaitTimeoutError, warn
from livefit.run.choosing import Which, choose
from livefit.run.results import Profile
from livefit.runs.changes import RATE, Change, describe_values
from livefit.runs.commands import Name, Reply, checked_rate
from livefit.runs.directory import RunDirectory
from livefit.runs.manifest import WATCHED_ONLY
from livefit.runs.saved import Saved
from livefit.runs.settable import check_paths, checked_values
from livefit.runs.state import State, Status
from livefit.runs.status import read_status
from livefit.watching.handle import poll_until

OBEY_SECONDS = 10.0
_MOST_PROFILED = 200
_IF_STOP_FAILS = (
    "It stops with a checkpoint once its step ends. If it hangs, stop(force=True) or "
    "`livefit stop --force` ends it without one."
)
_IF_WATCHED_STOP_FAILS = (
    "It stops once its step ends. livefit did not start its process, and cannot force it to end."
)
_IF_FORCE_FAILS = (
    "Its Dask worker is out of reach or frozen, and ends it once it is back. "
    "`livefit cluster stop --force` ends a local cluster."
)


class Steering:
    """Its warnings point at the line that called a method of `Run`."""

    def __init__(self, directory: RunDirectory) -> None:
        self._directory, self._commands = directory, directory.commands
        self._name = directory.manifest.name

    def status(self) -> Status:
        return read_status(self.up_to_date(wait=False))

    def up_to_date(self, *, wait: bool = True) -> RunDirectory:
        """Return the run's directory, which is kept current if the run trains out of its sight."""
        if self._directory.is_fetched:
            from livefit.cluster.mirror.fetching import keep_mirrored

            keep_mirrored(self._directory, wait=wait)
        return self._directory

    def warn_if_behind(self) -> None:
        if self._directory.is_fetched and (status := self.status()).stalled:
            warn(f"This may be out of date. {status.cause}", stacklevel=3)

    def prepare_to(self, action: str, *, wait: bool = True) -> None:
        """For an action that needs the run's job or its checkpoints."""
        if self._directory.manifest.is_watched:
            raise RunError(f"Cannot {action} {self._name}. {WATCHED_ONLY}")
        self.up_to_date(wait=wait)

    def command(self, name: Name, timeout: float, value: float | None = None) -> None:
        self._check_live(name, timeout)
        self._await_obeyed(name, self._commands.add(name, value), timeout)

    def checkpoint(self, name: str | None, timeout: float, *, is_kept: bool = True) -> None:
        step = self._check_live("checkpoint", timeout).step
        count = self._commands.checkpoint(name, is_kept=is_kept)
        status = self._await_obeyed("checkpoint", count, timeout)
        if timeout and is_kept and status.state.has_ended and status.commands_obeyed < count:
            warn(f"{self._name} was {status.state} before it answered checkpoint().", stacklevel=3)
        if self._directory.is_fetched:  # the file is fetched later than the status
            self._wait_for(lambda _: (self._directory.checkpoints.last() or 0) >= step, timeout)

    def stop(self, force: bool, timeout: float) -> None:
        directory = self._directory
        if self.status().state.has_ended:
            return
        force = force and not directory.manifest.is_watched
        self._commands.stop(force=force)
        for attempt in directory.attempts()[-1:] if force else ():
            if attempt.was_submitted and not (attempt.rank(0) or directory.is_fetched):
                attempt.conclude(State.STOPPED, "Stopped before a worker took it up.")
        status = self._wait_for(lambda _: False, timeout)
        if timeout and status.stop_unanswered:
            remedy = _IF_FORCE_FAILS if force else _IF_STOP_FAILS
            if directory.manifest.is_watched or (
                force and directory.attempts()[-1].request.in_caller
            ):
                remedy = _IF_WATCHED_STOP_FAILS
            cause = f" {status.cause}" if status.stalled else ""
            warn(f"{self._name} has not answered the stop.{cause} {remedy}", stacklevel=3)

    def await_asked_stop(self) -> None:
        attempts = self._directory.attempts()
        if attempts and self._commands.has_stop(attempts[-1].request.first_command):
            if not self._wait_for(lambda status: status.stop_unanswered, None).state.has_ended:
                warn(f"Waiting for {self._name} to stop. {_IF_STOP_FAILS}", stacklevel=3)
            self._wait_for(lambda _: False, None)

    def set(self, values: Mapping[str, Any], timeout: float) -> None:
        self.prepare_to("change", wait=bool(timeout))
        others = checked_values(values)
        rates = [checked_rate(others.pop(RATE))] if RATE in others else []
        if others:
            if self.status().state.has_ended:
                check_paths(self._directory.settable, others)
            reply = self._await_reply(self._commands.add("set", json.dumps(others)) - 1, timeout)
            if reply and reply.note:
                warn(reply.note, stacklevel=3)
            elif timeout and not (reply or self.status().state.has_ended):
                warn(f"{self._name} has not answered yet, and takes these values later.", 3)
        for rate in rates:
            self.command("set_lr", timeout, rate)

    def call(self, function: Callable[[Any], Any], timeout: float | None) -> Any:
        from livefit.run.calling import describe_call, take_outcome

        number = self._send("call", describe_call(function), "call a function in")
        outcome = self._directory.replies.file(number, ".pkl")
        self._wait_for(lambda _: outcome.exists(), timeout)
        if not outcome.exists():
            raise self._unanswered()
        return take_outcome(outcome, self._directory.manifest.package)

    def profile(self, steps: int, timeout: float | None) -> Profile:
        if not (isinstance(steps, int) and 1 <= steps <= _MOST_PROFILED):
            raise OptionError(f"steps must be from 1 to {_MOST_PROFILED}, but is {steps!r}.")
        number = self._send("profile", steps, "profile")
        if not (reply := self._await_reply(number, timeout, waits_in_queue=True)):
            raise self._unanswered()
        trace = self._directory.replies.trace(number)
        self._wait_for(lambda _: trace.exists(), timeout)  # from another machine it comes later
        return Profile(reply.rows, trace, reply.note)

    def rewind(self, which: Which, changes: list[Change], timeout: float) -> None:
        from livefit.run.continuing import rewind_ended

        is_beginning = type(plain(which)) is int and which == 0
        to = Saved(0) if is_beginning else choose(self._directory, which).saved
        attempts = len(self._directory.attempts())
        later = {k: v for each in changes if each.step > to.step for k, v in each.values.items()}
        if later:
            held = describe_values(later)
            warn(f"What was changed since step {to.step:,} still holds: {held}.", stacklevel=3)
        if not self.status().state.has_ended:
            number = self._commands.add("rewind", str(to) if to.version else to.step) - 1
            if self._await_reply(number, timeout) or not self.status().state.has_ended:
                return
        rewind_ended(self._directory, attempts, to)

    def _check_live(self, name: Name, timeout: float) -> Status:
        """An ended run takes only what it can obey when it is resumed."""
        self.up_to_date(wait=bool(timeout))
        status = self.status()
        if status.state.has_ended:
            self.prepare_to("steer the ended run", wait=False)
        if status.state.has_ended and name in ("pause", "checkpoint"):
            raise RunError(
                f"Cannot {name} {self._name}: it is {status.state}. resume() continues it."
            )
        return status

    def _await_obeyed(self, name: Name, count: int, timeout: float) -> Status:
        status = self._wait_for(lambda s: s.commands_obeyed >= count or _is_behind(s), timeout)
        if timeout and status.commands_obeyed < count and not status.state.has_ended:
            warn(f"{self._name} has not answered {name}() yet, and obeys it later.", stacklevel=4)
        return status

    def _send(self, name: Name, value: float | str, action: str) -> int:
        self.prepare_to(action)
        if (state := self.status().state).has_ended:
            remedy = "run.model() gives its model, and " * (name == "call")
            raise RunError(
                f"Cannot {action} {self._name}: it is {state}. {remedy}resume() continues it."
            )
        return self._commands.add(name, value) - 1

    def _await_reply(
        self, number: int, timeout: float | None, *, waits_in_queue: bool = False
    ) -> Reply | None:
        """Return None if there is none yet. A refusal is raised."""
        replies = self._directory.replies

        def is_over(status: Status) -> bool:
            is_answered = status.commands_obeyed > number and replies.read(number) is not None
            return is_answered or (_is_behind(status) and not waits_in_queue)

        self._wait_for(is_over, timeout)
        reply = replies.read(number)
        if reply and reply.refusal:
            raise OptionError(reply.refusal)
        return reply

    def _unanswered(self) -> Exception:
        if (status := self.status()).state.has_ended:
            said = f"{self._name} was {status.state} before it answered. {status.cause}"
            return RunError(said.strip())
        return WaitTimeoutError(f"{self._name} has not answered yet. It still obeys the command.")

    def _wait_for(self, condition: Callable[[Status], bool], timeout: float | None) -> Status:
        """The run's end also ends the wait."""
        return poll_until(self.status, lambda s: s.state.has_ended or condition(s), timeout)


def _is_behind(status: Status) -> bool:
    """Every new run is queued for a moment, but only one that is behind another has a cause."""
    return status.state == State.QUEUED and bool(status.cause)
