"""Relay heartbeats, outcome, log and commands between rank 0 and a rank on another machine."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from distributed import get_client

from livefit.cluster.calls import call
from livefit.cluster.mirror.copying import Listing, copy, list_files, read_pieces, write_pieces
from livefit.cluster.mirror.replicas import RankFolder, remove_replica
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Outcome, Ports, RankClaim, Request
from livefit.runs.commands import Command
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.logs import newest_part
from livefit.runs.state import State

_POLL_SECONDS = 0.2
_ANSWER_SECONDS = 5
_FRESH_SECONDS = 2
_log = logging.getLogger(__name__)


class _Update(NamedTuple):
    """What one machine knows of an attempt, for another."""

    ranks: list[tuple[int, RankClaim | None, float | None]]
    """Each rank's number, its claim, and the seconds since its last heartbeat."""
    outcome: Outcome | None
    ports: Ports | None


@contextmanager
def relaying(folders: list[RankFolder], number: int, rank: int) -> Iterator[None]:
    """Relay in a thread, so that a broken link shows as missing heartbeats and blocks nothing."""
    if folders[rank].owner == folders[0].owner:
        yield
        return
    relay = _Relay(folders, number, rank)
    relay.start()
    try:
        yield
    finally:
        relay.is_over.set()
        relay.join(2 * _ANSWER_SECONDS)
        neighbours = (n for n, folder in enumerate(folders) if folder.owner == folders[rank].owner)
        if all(relay.attempt.silence(f"rank-{n}") is None for n in neighbours):
            remove_replica(folders[rank].path)


class _Relay(threading.Thread):
    def __init__(self, folders: list[RankFolder], number: int, rank: int) -> None:
        super().__init__(name="livefit-relay", daemon=True)
        self.is_over = threading.Event()
        self._directory = RunDirectory(Path(folders[rank].path))
        self.attempt = self._directory.attempt(number)
        self._home, self._rank = folders[0], rank
        self._ask_home = partial(call, get_client(), self._home.address, seconds=_ANSWER_SECONDS)
        self._remote_ranks = [
            n for n, folder in enumerate(folders) if folder.owner != folders[rank].owner
        ]
        self._commands = self.attempt.request.first_command
        self._sent = self._list_logs()  # earlier attempts' lines

    def run(self) -> None:
        is_last, reported = False, set()
        while not is_last:
            is_last = self.is_over.wait(_POLL_SECONDS)
            for send in (self._send_logs, self._exchange):  # a rank's last lines before its end
                try:
                    send()
                except Exception as error:
                    # The link may come back. If it does not, the silence ends the run.
                    if repr(error) not in reported:
                        reported.add(repr(error))
                        self._report(error)

    def _report(self, error: Exception) -> None:
        text = f"Rank {self._rank} cannot reach rank 0's worker {self._home.address}: {error!r}"
        _log.warning(text, exc_info=error)
        # The run's log gets this line once the link works again.
        with suppress(OSError), self._directory.log(self._rank).open("a") as log:
            print(f"[livefit: {text}]", file=log)

    def _list_logs(self) -> Listing:
        log = self._directory.log(self._rank)
        files = list_files(str(log.parent))
        ours = files.keys() & {log.name, newest_part(log).name}
        return {f"{log.parent.name}/{name}": files[name] for name in ours}

    def _send_logs(self) -> None:
        logs = self._list_logs()
        read = partial(read_pieces, str(self._directory.path))
        copy(logs, self._sent, read, partial(self._ask_home, write_pieces, self._home.path))
        self._sent = logs

    def _exchange(self) -> None:
        where = self._home.path, self.attempt.number, self.attempt.request
        ours = _read_update(self.attempt, [self._rank])
        answer = self._ask_home(_swap_updates, *where, ours, self._remote_ranks, self._commands)
        if answer is None:
            self.attempt.conclude(State.LOST, "The run's folder was renamed or deleted.")
            return
        theirs, commands = answer
        _apply_update(self.attempt, theirs)
        for command in commands:
            self._directory.commands.put(self._commands, command)
            self._commands += 1


def _swap_updates(
    path: str, number: int, request: Request, update: _Update, wanted: list[int], commands: int
) -> tuple[_Update, list[Command]] | None:
    """Exchange updates on rank 0's machine. Return None if the run is no longer at `path`."""
    directory = RunDirectory(Path(path))
    if (attempt := directory.attempt(number)).find_request() != request:
        return None
    _apply_update(attempt, update)
    return _read_update(attempt, wanted), directory.commands.since(commands)


def _read_update(attempt: Attempt, ranks: list[int]) -> _Update:
    # The outcome is read last, because a rank concludes before it is signed off.
    states = [(rank, attempt.rank(rank), attempt.silence(f"rank-{rank}")) for rank in ranks]
    return _Update(states, attempt.outcome, attempt.ports)


def _apply_update(attempt: Attempt, update: _Update) -> None:
    ranks, outcome, ports = update
    if outcome and attempt.outcome is None:
        attempt.conclude(**dict(outcome))
    if ports and not attempt.ports:
        attempt.announce_ports(ports)
    for rank, claim, silence in ranks:
        if claim is None:
            continue
        claim = claim.changed(folder=None)  # that was a path on another machine
        if silence is None:
            attempt.sign_off(f"rank-{rank}")
        elif silence < _FRESH_SECONDS:
            attempt.beat(f"rank-{rank}")
        if claim != attempt.rank(rank):
            attempt.put_rank(rank, claim)
