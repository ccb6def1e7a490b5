"""The Dask task that starts one rank's process, and watches it to its end."""

import signal
import time
import traceback
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from pathlib import Path

from distributed import secede

from livefit.cluster.children import Child
from livefit.cluster.mirror.relay import relaying
from livefit.cluster.mirror.replicas import RankFolder
from livefit.cluster.queues import QueueEntry
from livefit.cluster.usage import Meter
from livefit.cluster.worker_info import LOOK_SECONDS
from livefit.launch.failures import SIGNAL_ADVICE
from livefit.launch.notifying import notifying
from livefit.launch.output import Output
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import RankClaim
from livefit.runs.directory import NOTIFY, RunDirectory
from livefit.runs.processes import identify, identify_thread
from livefit.runs.state import State
from livefit.runs.status import find_loss

_EXIT_SECONDS = 10  # for a rank that has concluded well, to close its loggers
_THAW_SECONDS = 5
_FORCE_SECONDS = 2.5  # a forced stop may take 5 s, and the news needs the rest to travel

Mover = Callable[[RunDirectory, Attempt, Callable[[], bool]], None]


def supervise(
    folders: list[RankFolder],
    number: int,
    rank: int,
    variables: dict[str, str],
    move: Mover | None = None,
) -> None:
    secede()  # the worker's thread stays free for other tasks, and this one ends with the task
    supervisor = _Supervisor(RunDirectory(Path(folders[rank].path)), number, rank, move)
    attempt = supervisor.attempt
    # A replica has another path by design, so only the run's own folder can be found to have moved.
    folder = None if folders[rank].owner else folders[rank].path
    claim = RankClaim(worker=identify(), thread=identify_thread(), folder=folder, phase="waiting")
    try:
        if rank == 0:  # join before claiming, since the claim lets the caller start another run
            supervisor.entry.join()
        if attempt.claim(rank, claim):
            news = nullcontext() if rank else notifying(attempt, variables)
            if not (rank or folder) and (supervisor.directory.path / NOTIFY).exists():
                supervisor.beats.append("notify")  # which keeps the replica for that call
            with news, relaying(folders, number, rank):
                supervisor.run(variables)
    finally:
        supervisor.entry.leave()


class _Supervisor:
    def __init__(
        self, directory: RunDirectory, attempt: int, rank: int, move: Mover | None
    ) -> None:
        self.directory, self.attempt, self.rank = directory, directory.attempt(attempt), rank
        self.request = self.attempt.request
        self.gpu: str = self.request.ranks[rank].gpu if self.request.gpu else ""
        self.entry = QueueEntry(self.attempt, self.gpu)
        self.entry.needs = len(self.request.ranks) if move else None
        self.beats = [f"rank-{rank}"]
        self._move, self._looked_around = move, time.monotonic()
        self._behind: QueueEntry | None = None
        self._commands_read: int = self.request.first_command
        self._stop_is_asked = False
        self._forced_since: float | None = None

    def run(self, variables: dict[str, str]) -> None:
        attempt = self.attempt
        try:
            if not self._wait_for(lambda: self._have_turn(range(self.rank))):
                return
            self.entry.join()
            if not self._wait_for(self._is_first):
                return
            attempt.update_rank(self.rank, phase="holding")
            if self._wait_for(lambda: self._have_turn(range(len(self.request.ranks)))):
                self._train(variables)
        except Exception as error:  # nobody waits for this task, so the run must say it
            cause = f"The worker could not run rank {self.rank}: {error}"
            attempt.conclude(State.FAILED, cause, traceback.format_exc())
        finally:
            self.entry.leave()
            attempt.sign_off(f"rank-{self.rank}")

    def _is_first(self) -> bool:
        """Whether this run is first in its queue. If not, note which run it waits for."""
        first = self.entry.behind()
        if first and first is not self._behind:
            self._behind, folder = first, str(first.folder or "")
            self.attempt.update_rank(self.rank, behind=first.name, behind_folder=folder)
        if first:
            self._move_if_others_are_idle()
        return first is None

    def _move_if_others_are_idle(self) -> None:
        """After a move the attempt is gone from here, which ends the wait of all its ranks."""
        gap = LOOK_SECONDS[self.request.ranks[0].cluster is not None]
        is_due = time.monotonic() > self._looked_around + gap
        if self._move and is_due and self.entry.is_next_to_move() and all(self.attempt.ranks()):
            self._move(self.directory, self.attempt, self._is_still_waiting)
            self._looked_around = time.monotonic()

    def _is_still_waiting(self) -> bool:
        return bool(self.entry.behind()) and not (self._is_over() or self._stop_is_asked)

    def _have_turn(self, ranks: range) -> bool:
        records = map(self.attempt.rank, ranks)
        return all(record and record.phase != "waiting" for record in records)

    def _wait_for(self, condition: Callable[[], bool]) -> bool:
        """Wait for `condition`. Return False if the attempt ends first."""
        start = time.monotonic()
        while not self._is_over():
            # A stop right after the start still gets its checkpoint, if the ranks are free.
            if self._stop_is_asked and time.monotonic() - start > 0.25:
                self.attempt.conclude(State.STOPPED, "Stopped while it was queued.")
            elif condition():
                return True
            else:
                self.entry.sleep()
        return False

    def _is_over(self) -> bool:
        """Poll the run's files once, send a heartbeat, and return whether the attempt has ended."""
        attempt = self.attempt
        if attempt.is_gone:
            return True
        for name in self.beats:
            attempt.beat(name)
        for command in self.directory.commands.since(self._commands_read):
            self._commands_read += 1
            if command.name == "stop":
                self._stop_is_asked = True
                if command.is_forced:
                    self._forced_since = self._forced_since or time.monotonic()
        has_peers = len(self.request.ranks) > 1
        if has_peers and (loss := find_loss(attempt)) and attempt.outcome is None:
            attempt.conclude(State.LOST, loss)
        return attempt.outcome is not None

    def _force_is_due(self) -> bool:
        since = self._forced_since
        return since is not None and time.monotonic() > since + _FORCE_SECONDS

    def _force_if_due(self, child: Child) -> bool:
        """Rank 0's supervisor decides, since only it is sure to see the checkpoints."""
        if self.rank or not self._force_is_due():
            return False
        child.signal_group(signal.SIGSTOP)  # no checkpoint may appear after the one that is named
        step = self.directory.checkpoints.last()
        origin = "the beginning" if step is None else f"the checkpoint of step {step}"
        cause = f"It did not answer, and was stopped by force. resume() goes on from {origin}."
        reported = progress.step if (progress := self.attempt.progress) else 0
        self.attempt.conclude(State.STOPPED, cause, step=max(reported, step or 0))
        return True

    def _train(self, variables: dict[str, str]) -> None:
        own = {"CUDA_VISIBLE_DEVICES": self.gpu, "MPLBACKEND": "agg"}
        where = {"path": str(self.directory.path), "number": self.attempt.number, "rank": self.rank}
        with closing(Output(self.attempt, self.directory.log(self.rank))) as output:
            child = Child("livefit.launch.entry:run_rank", own, output.pipe, variables, **where)
            with closing(child):
                code = self._watch(child) if self._await_start(child) else None
        if code is not None and self.attempt.outcome is None:
            self._explain_exit(child, code, output.last_lines())

    def _await_start(self, child: Child) -> bool:
        while child.wait(0.02) is None and child.pid is None:
            if self._is_over() or self._force_if_due(child):
                return False
        self.attempt.update_rank(self.rank, phase="training", pid=child.pid, began=time.time())
        return True

    def _watch(self, child: Child) -> int | None:
        """Return the child's exit status, or None if the attempt ended first."""
        stalled, thawing_since = False, None
        meter = Meter(child.pid, self.gpu)
        while (code := child.wait(0.2)) is None:
            if self._is_over():
                outcome = self.attempt.outcome
                if outcome and outcome.state in (State.FINISHED, State.STOPPED) and not stalled:
                    self._await_exit(child)
                return None
            if self._force_if_due(child):
                return None
            if usage := meter.read_if_due():
                with suppress(OSError):  # the rank's own writes report a full disk
                    self.attempt.update_rank(self.rank, usage=usage)
            if child.is_frozen != stalled:
                stalled = not stalled
                self.attempt.update_rank(self.rank, stalled=stalled)
            if stalled and self._stop_is_asked:
                child.signal_group(signal.SIGCONT)  # once woken, it can still save a checkpoint
                thawing_since = thawing_since or time.monotonic()
                if time.monotonic() - thawing_since > _THAW_SECONDS:
                    cause = f"Rank {self.rank} stayed frozen, and was ended without a checkpoint."
                    self.attempt.conclude(State.STOPPED, cause)
        return code

    def _await_exit(self, child: Child) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while time.monotonic() < deadline and not self._force_is_due() and child.wait(0.2) is None:
            self._is_over()

    def _explain_exit(self, child: Child, code: int, last_lines: str) -> None:
        who, log = f"Rank {self.rank} (pid {child.pid})", self.directory.log(self.rank)
        if child.is_orphaned:
            cause = f"{who} lost its parent, a helper process of its Dask worker (status {code})."
            self.attempt.conclude(State.LOST, cause)
            return
        advice = f"See {log}." + (f" Its last output was:\n{last_lines}" if last_lines else "")
        if code >= 0:
            self.attempt.conclude(State.FAILED, f"{who} exited with status {code}. {advice}")
            return
        advice = SIGNAL_ADVICE.get(signal.Signals(-code), advice)
        self.attempt.conclude(
            State.LOST, f"{who} was ended by {signal.Signals(-code).name}. {advice}"
        )
