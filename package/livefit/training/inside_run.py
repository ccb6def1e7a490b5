"""The methods of `Run` that look inside it and change it while it trains."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from livefit.arrays.numbers import plain
from livefit.errors import OptionError, RunError, WaitTimeoutError, warn
from livefit.files import read_json
from livefit.runs.changes import RATE, Change, all_changes, describe_values, pending_values
from livefit.runs.code import read_code
from livefit.runs.commands import checked_rate
from livefit.runs.directory import RunDirectory
from livefit.runs.history import History
from livefit.runs.layer_log import QUANTITIES, LayerLog
from livefit.runs.logs import last_lines
from livefit.runs.replies import Reply
from livefit.runs.saved import Saved
from livefit.runs.state import State, Status
from livefit.training.checked_values import check_paths, checked_values
from livefit.training.choosing import Which, choose
from livefit.training.results import Profile, Text

if TYPE_CHECKING:
    from livefit.watching.hints import Hint

OBEY_SECONDS = 10.0
_MOST_PROFILED = 200


class InsideRun(ABC):
    _directory: RunDirectory
    name: str

    @property
    @abstractmethod
    def status(self) -> Status: ...
    @abstractmethod
    def set_lr(self, rate: float | None, *, timeout: float = OBEY_SECONDS) -> None: ...
    @abstractmethod
    def _wait_until(self, condition: Callable[[Status], bool], timeout: float | None) -> bool: ...
    @abstractmethod
    def _keep_mirrored(self, *, wait: bool) -> None: ...
    @abstractmethod
    def _refuse_if_watched(self, action: str) -> None: ...

    @property
    def settable(self) -> dict[str, Any]:
        """The paths that `set` takes, with their values. It is empty before the first step."""
        self._keep_mirrored(wait=False)
        known = read_json(self._directory.settable) or {}
        pending = pending_values(self._directory)
        return {path: pending.get(path, value) for path, value in known.items()}

    @property
    def changes(self) -> list[Change]:
        """All that `set`, `set_lr` and rewinds have changed, as pairs of a `step` and `values`."""
        directory = self._directory
        (history := History(directory.events)).refresh()
        return all_changes(directory.manifest, history.control_events, directory.commands.since(0))

    @property
    def code(self) -> dict[str, str]:
        """The source of your own code that the run last started with, by name or by file."""
        record = read_code(self._directory.job)
        return record.files | {
            f"{name}.{part}".rstrip("."): member.source
            for name, members in record.definitions.items()
            for part, member in members.items()
        }

    @property
    def hints(self) -> list["Hint"]:
        """What looks wrong with the training, each with a `kind`, `evidence` and a `remedy`."""
        from livefit.watching.hints import find_hints, last_redefinition

        (history := History(self._directory.events)).refresh()
        since = last_redefinition(self._directory.manifest, history.control_events)
        return find_hints(history.series, LayerLog(self._directory.layers).refresh(), since)

    def logs(self, tail: int | None = 50, rank: int = 0) -> str:
        """Read what a rank has printed and warned, over all attempts.

        Args:
            tail: How many of the last lines to give. None gives all that are kept.
            rank: The rank's number.

        Returns:
            The text, which a notebook shows as lines.

        Example:
            >>> print(run.logs(tail=5))
        """
        if self._directory.manifest.front == "Watch":
            raise RunError(f"{self.name} printed to its own process, so livefit has no log of it.")
        tail, rank = plain(tail), plain(rank)
        if not (tail is None or (isinstance(tail, int) and tail >= 0)):
            raise OptionError(f"tail must be a number of lines, or None, but is {tail!r}.")
        ranks = max((len(each.request.ranks) for each in self._directory.attempts()), default=1)
        if rank not in range(ranks):
            raise OptionError(f"{self.name} has no rank {rank!r}. Choose from 0 to {ranks - 1}.")
        self._keep_mirrored(wait=True)
        return Text(last_lines(self._directory.log(rank), tail))

    def layers(self) -> Any:
        """Read each layer's norms, which rank 0 measures now and then.

        Returns:
            A DataFrame of `step`, `layer`, `gradient_norm`, `weight_norm` and `update_ratio`.

        Example:
            >>> run.layers().pivot(index="step", columns="layer", values="gradient_norm")
        """
        import pandas as pd

        self._keep_mirrored(wait=False)
        samples = LayerLog(self._directory.layers).refresh()
        rows = [(step, name, *norms) for step, layers in samples for name, norms in layers.items()]
        table = pd.DataFrame(rows, columns=["step", "layer", *QUANTITIES])
        return table.astype(dict.fromkeys(QUANTITIES, float))

    def set(self, values: Mapping[str, Any], *, timeout: float = OBEY_SECONDS) -> None:
        """Change settings on all ranks at one step. They hold through resumes and in forks.

        A wrong path or value raises an error, changes none of them, and the run trains on. An
        ended run takes them when it is resumed.

        Args:
            values: By paths such as "dropout.p", "hparams.beta", "optimizer.weight_decay",
                "trainer.gradient_clip_val" or "encoder.frozen". `settable` lists them.
            timeout: Seconds to wait for the ranks. After that, the command is obeyed later.

        Example:
            >>> live_run.set({"trainer.gradient_clip_val": 1.0}, timeout=60)
        """
        self._refuse_if_watched("change")
        others = checked_values(values)
        rates = [checked_rate(others.pop(RATE))] if RATE in others else []
        if others:
            self._keep_mirrored(wait=bool(timeout))
            if self.status.state.has_ended:
                check_paths(self._directory, others)
            number = self._directory.commands.add("set", json.dumps(others)) - 1
            if reply := self._await_reply(number, timeout):
                if reply.note:
                    warn(reply.note, stacklevel=2)
            elif timeout and not self.status.state.has_ended:
                warn(f"{self.name} has not answered yet, and takes these values later.", 2)
        for rate in rates:
            self.set_lr(rate, timeout=timeout)

    def call(self, function: Callable[[Any], Any], *, timeout: float | None = None) -> Any:
        """Call a function with the live module, on all ranks, between two steps.

        The module is in eval mode meanwhile, and training's random numbers are not touched. An
        exception is raised here, and the run goes on.

        Args:
            function: It takes the LightningModule. It may come from a cell, and may be a lambda.
            timeout: Seconds after which to raise a TimeoutError. None waits for the answer.

        Returns:
            What it returned on rank 0, with tensors on the CPU.

        Example:
            >>> live_run.call(lambda model: sum(each.numel() for each in model.parameters()))
        """
        from livefit.training.calling import describe_call, take_outcome

        number = self._send("call", describe_call(function), "call a function in")
        outcome = self._directory.replies.file(number, ".pkl")
        self._wait_until(lambda status: outcome.exists() or status.state.has_ended, timeout)
        self._raise_unless(outcome.exists())
        return take_outcome(outcome, self._directory.manifest.package)

    def profile(self, steps: int = 10, *, timeout: float | None = None) -> Profile:
        """Run torch's profiler on the next steps of a live run.

        Args:
            steps: How many optimizer steps to profile, 200 at most.
            timeout: Seconds after which to raise a TimeoutError. None waits for the steps.

        Returns:
            Rank 0's `table` of where the time goes, and its `trace`, a file that Perfetto opens.

        Example:
            >>> live_run.profile(steps=2).table.head()
        """
        if not (isinstance(steps := plain(steps), int) and 1 <= steps <= _MOST_PROFILED):
            raise OptionError(f"steps must be from 1 to {_MOST_PROFILED}, but is {steps!r}.")
        number = self._send("profile", steps, "profile")
        reply = self._await_reply(number, timeout, waits_in_queue=True)
        trace = self._directory.replies.trace(number)
        if reply:  # from another machine, the larger file comes later
            self._wait_until(lambda status: trace.exists() or status.state.has_ended, timeout)
        self._raise_unless(reply is not None)
        assert reply
        return Profile(reply.rows, trace, reply.note)

    def rewind(self, which: Which, *, timeout: float = 60) -> None:
        """Go back to a checkpoint, in place. Settings that were changed by hand still hold.

        A running run trains on from there, a paused one stays paused, and an ended one waits for
        `resume`. The later steps stay on the curves in grey, and count for nothing else.

        Args:
            which: "best", "last", a step, the name of a checkpoint, or 0 for the beginning.
            timeout: Seconds to wait for the ranks. After that, the command is obeyed later.

        Example:
            >>> live_run.rewind(0)
        """
        from livefit.training.continuing import rewind_ended

        self._refuse_if_watched("rewind")
        self._keep_mirrored(wait=True)
        is_beginning = type(plain(which)) is int and which == 0
        to = Saved(0) if is_beginning else choose(self._directory, which).saved
        step, attempts = to.step, len(self._directory.attempts())
        later: dict[str, Any] = {}
        for change in self.changes:
            later |= change.values if change.step > step else {}
        if later:
            warn(f"What was changed since step {step:,} still holds: {describe_values(later)}.", 2)
        if not self.status.state.has_ended:
            number = self._directory.commands.add("rewind", str(to) if to.version else step) - 1
            if self._await_reply(number, timeout) or not self.status.state.has_ended:
                return
        rewind_ended(self._directory, attempts, to)

    def debug(self, model: Any = None, *, use_gpu: bool | None = None) -> None:
        """Take the step that failed again, in this process, so that its error is raised here.

        `%debug` then opens in your code, and `breakpoint()` works. The run is left as it is. If
        the fault does not come back, a warning says so.

        Args:
            model: A model with mended code, to try on that step with the run's weights.
            use_gpu: None uses a GPU if the run did and this process has one.

        Example:
            >>> run.debug() if run.state == "failed" else None
        """
        from livefit.training.debugging import replay_failure

        self._refuse_if_watched("debug")
        self._keep_mirrored(wait=True)
        replay_failure(self._directory, self.changes, model, use_gpu)

    def _send(self, name: str, value: float | str, action: str) -> int:
        self._refuse_if_watched(action)
        self._keep_mirrored(wait=True)
        if (state := self.status.state).has_ended:
            remedy = "run.model() gives its model, and " * (name == "call")
            raise RunError(
                f"Cannot {action} {self.name}: it is {state}. {remedy}resume() continues it."
            )
        return self._directory.commands.add(name, value) - 1

    def _await_reply(
        self, number: int, timeout: float | None, *, waits_in_queue: bool = False
    ) -> Reply | None:
        """Return None if there is none yet. A refusal is raised."""
        replies = self._directory.replies

        def is_over(status: Status) -> bool:
            is_behind = status.state == State.QUEUED and bool(status.cause) and not waits_in_queue
            is_answered = status.commands_obeyed > number and replies.read(number) is not None
            return is_answered or is_behind or status.state.has_ended

        self._wait_until(is_over, timeout)
        if (reply := replies.read(number)) and reply.refusal:
            raise OptionError(reply.refusal)
        return reply

    def _raise_unless(self, has_answered: bool) -> None:
        if has_answered:
            return
        if (status := self.status).state.has_ended:
            raise RunError(
                f"{self.name} was {status.state} before it answered. {status.cause}".strip()
            )
        raise WaitTimeoutError(f"{self.name} has not answered yet. It still obeys the command.")
