"""An attempt is one stretch of a run, from a start or a resume to its end."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from livefit.errors import FormatError, on_failure
from livefit.files import write_json
from livefit.records import Record, read_record
from livefit.runs.attempt_records import Outcome, Placement, Ports, RankClaim, Request
from livefit.runs.state import State, Status

# Freed when the attempt ends, so that there is room to say that the disk is full.
_RESERVE_BYTES = 128 * 1024
# The fields of a status that no rank reports.
_DERIVED = ("stalled", "traceback", "stop_unanswered", "reason", "failed_rank")


class Attempt:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.number = int(path.name)
        self._request: Request | None = None
        self.failed_step: int | None = None
        """In the process that trains, the step at which an error was raised."""

    def open(self, request: Request) -> bool:
        """Create this attempt. Return False if another process created it first."""
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / "reserve").write_bytes(bytes(_RESERVE_BYTES))
        return self._write_once("request.json", request)

    def moved_to(self, ranks: list[Placement]) -> "Attempt":
        """Give a queued attempt to other workers. To those that had it, it is then gone."""
        self.renew()
        for rank in range(len(ranks)):
            (self.path / f"rank-{rank}.json").unlink(missing_ok=True)
        self.request.changed(ranks=ranks).write(self.path / "request.json", sync=True)
        return Attempt(self.path)

    def find_request(self) -> Request | None:
        """It is read only until it has been found. After a move, this object `is_gone`."""
        self._request = self._request or read_record(self.path / "request.json", Request)
        return self._request

    @property
    def request(self) -> Request:
        if (request := self.find_request()) is None:
            raise FormatError(f"{self.path / 'request.json'} is missing or damaged.")
        return request

    @property
    def is_gone(self) -> bool:
        """Whether its folder was renamed or deleted. Another run's may be there by now."""
        known = self.find_request()
        return not known or read_record(self.path / "request.json", Request) != known

    def renew(self) -> None:
        """Reset the attempt's age, to show that it is still being sent to the workers."""
        (self.path / "request.json").touch()

    def note_submitted(self) -> None:
        (self.path / "submitted").touch()

    @property
    def was_submitted(self) -> bool:
        """Whether the scheduler has been given its tasks, and no worker took them up at once."""
        return (self.path / "submitted").exists()

    @property
    def age(self) -> float:
        return _seconds_since_change(self.path / "request.json")

    def failing_visibly(self) -> AbstractContextManager[None]:
        """Fail the attempt if the block raises, so that no run stays queued for ever."""

        def fail(error: BaseException) -> None:
            if self.rank(0) is None:
                reason = str(error) or "It was interrupted."
                self.conclude(State.FAILED, f"The run could not be handed to the cluster. {reason}")

        return on_failure(fail)

    def claim(self, rank: int, record: RankClaim) -> bool:
        """Take a rank. Dask may run a task twice, and only the first may train."""
        if self.rank(rank) is not None:
            return False
        self.beat(f"rank-{rank}")
        return self._write_once(f"rank-{rank}.json", record)

    def update_rank(self, rank: int, **changes: Any) -> None:
        if claim := self.rank(rank):
            self.put_rank(rank, claim.changed(**changes))

    def put_rank(self, rank: int, claim: RankClaim) -> None:
        if not self.is_gone:
            claim.write(self.path / f"rank-{rank}.json")

    def rank(self, rank: int) -> RankClaim | None:
        return read_record(self.path / f"rank-{rank}.json", RankClaim)

    def ranks(self) -> list[RankClaim | None]:
        return [self.rank(number) for number in range(len(self.request.ranks))]

    def beat(self, name: str) -> None:
        (self.path / f"{name}.alive").touch()

    @contextmanager
    def beating(self, *names: str, also: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Keep up a heartbeat while a call blocks, and call `also` with each beat."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(1):
                with suppress(OSError, FormatError):  # whoever waits for it will notice
                    if not self.is_gone:
                        for name in names:
                            self.beat(name)
                        also()

        (thread := threading.Thread(target=beat, name="livefit-beat", daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def sign_off(self, name: str) -> None:
        if not self.is_gone:
            (self.path / f"{name}.alive").unlink(missing_ok=True)

    def silence(self, name: str) -> float | None:
        """Seconds since the last heartbeat, or None after signing off."""
        with suppress(FileNotFoundError):
            return _seconds_since_change(self.path / f"{name}.alive")
        return None

    def announce_ports(self, ports: Ports) -> None:
        ports.write(self.path / "meeting.json")

    @property
    def ports(self) -> Ports | None:
        return read_record(self.path / "meeting.json", Ports)

    def report(self, progress: Status) -> None:
        content = {name: each for name, each in vars(progress).items() if name not in _DERIVED}
        write_json(self.path / "progress.json", content)

    @property
    def progress(self) -> Status | None:
        return read_record(self.path / "progress.json", Status)

    def conclude(self, state: State, cause: str = "", traceback: str = "", **details: Any) -> None:
        """Record how the attempt ended, with any other fields of an `Outcome`.

        Only the first call counts, since later failures follow from it.
        """
        if not self.is_gone:
            (self.path / "reserve").unlink(missing_ok=True)
            details = {"reason": None, "time": time.time()} | details
            outcome = Outcome(state=state, cause=cause, traceback=traceback[-30_000:], **details)
            self._write_once("outcome.json", outcome)

    @property
    def outcome(self) -> Outcome | None:
        return read_record(self.path / "outcome.json", Outcome)

    def _write_once(self, name: str, record: Record) -> bool:
        try:
            record.write(self.path / name, sync=True, exclusive=True)
        except FileExistsError:
            return False
        return True


def _seconds_since_change(path: Path) -> float:
    with path.open("rb") as file:  # NFS answers a plain stat() from its cache
        return time.time() - os.fstat(file.fileno()).st_mtime
