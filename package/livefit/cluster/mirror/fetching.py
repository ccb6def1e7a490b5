"""Keeping the user's run directory in step with rank 0's replica, from a background thread."""

import fcntl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from distributed import Client

from livefit.cluster.calls import call, if_reachable
from livefit.cluster.mirror import copying
from livefit.cluster.mirror.replicas import remove_replica, shared_files
from livefit.cluster.remote import known_backend
from livefit.errors import FormatError
from livefit.runs.attempt_records import SILENT_SECONDS, MirrorLink, Placement
from livefit.runs.checkpoints import UNSYNCED
from livefit.runs.commands import Command
from livefit.runs.directory import INBOX, MANIFEST, RunDirectory
from livefit.runs.state import State, Status
from livefit.runs.status import read_status

_POLL_SECONDS = 0.15
_RETRY_SECONDS = 2
_ANSWER_SECONDS = 8
_GIVE_UP_SECONDS = 300
_UPLOAD_ONLY = (MANIFEST, "job/", "commands/", f"{INBOX}/")  # these only ever travel to the workers

_lock = threading.Lock()
_fetchers: dict[Path, "_Fetcher"] = {}


def start_mirror(directory: RunDirectory, target: str, rank: Placement, path: str) -> None:
    status, now = read_status(directory), time.time()
    link = MirrorLink(
        target=target, host=rank.host, ip=rank.ip, path=path, status=status, contact=now
    )
    with _locked(directory):
        link.write(directory.mirror)
    keep_mirrored(directory)


def drop_mirror(directory: RunDirectory) -> None:
    """Stop mirroring before a new attempt, giving up what an unreachable replica still holds."""
    if directory.mirror.exists():
        with _locked(directory):
            directory.mirror.unlink(missing_ok=True)


def keep_mirrored(directory: RunDirectory, *, wait: bool = False) -> None:
    """Have this process fetch the run until it ends. With `wait`, await its first try."""
    with _lock:
        if not (fetcher := _fetchers.get(directory.path)) or not fetcher.is_alive():
            _fetchers[directory.path] = fetcher = _Fetcher(directory)
            fetcher.start()
    if wait and not ((link := directory.mirror_link) and link.lost):
        fetcher.has_tried.wait(_ANSWER_SECONDS)


@contextmanager
def _locked(directory: RunDirectory) -> Iterator[None]:
    """Lock the mirror with flock, because a FileLock would recreate a deleted folder."""
    with (directory.path / ".mirror.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class _NoWorkerError(OSError):
    pass


class _Fetcher(threading.Thread):
    def __init__(self, directory: RunDirectory) -> None:
        super().__init__(name="livefit-mirror", daemon=True)
        self.has_tried = threading.Event()
        self._directory = directory
        self._client: Client | None = None  # not shared, so it can be closed at any time
        self._address = ""
        self._link = directory.mirror_link
        self._first = directory.attempt(1)
        self._first.find_request()  # to tell this run from another that takes its name

    def run(self) -> None:
        with suppress(OSError, FormatError):  # the run was deleted, or its disk is full
            while link := self._poll():
                self._link = link
                self.has_tried.set()
                time.sleep(_RETRY_SECONDS if link.trouble else _POLL_SECONDS)
                if link.lost:
                    break
        self.has_tried.set()
        if self._link and self._is_gone():
            with if_reachable():
                address = self._find_worker(self._link)
                call(self._client, address, _abandon, self._link.path, seconds=_ANSWER_SECONDS)
        self._disconnect()

    def _is_gone(self) -> bool:
        return bool(self._first.find_request()) and self._first.is_gone

    def _poll(self) -> MirrorLink | None:
        """Fetch once and return the updated link, or None if there is nothing more to fetch."""
        directory = self._directory
        if not directory.mirror.exists() or self._is_gone():
            return None
        with _locked(directory):
            if not (link := directory.mirror_link):
                return None
            try:
                status = self._fetch(link)
            except Exception as error:  # a broken link shows as errors of many kinds
                self._disconnect()
                link = _with_trouble(link, error)
            else:
                if status is None:
                    return None
                place = link.model_dump(include={"target", "host", "ip", "path"})
                link = MirrorLink(**place, status=status, contact=time.time())
            if self._is_gone():
                return None
            link.write(directory.mirror)
        return link

    def _fetch(self, link: MirrorLink) -> Status | None:
        directory, root = self._directory, str(self._directory.path)
        address = self._find_worker(link)
        ask = partial(call, self._client, address)
        obeyed = link.status.commands_obeyed
        commands = directory.commands.since(obeyed)
        status, theirs = ask(_poll_replica, link.path, obeyed, commands, seconds=_ANSWER_SECONDS)
        ours = copying.list_files(root)
        read = partial(ask, copying.read_pieces, link.path)
        if (inbox := _in_inbox(shared_files(ours))) and not status.state.has_ended:
            there = _in_inbox(ask(copying.list_files, link.path))
            send = partial(ask, copying.write_pieces, link.path)
            copying.copy(inbox, there, partial(copying.read_pieces, root), send, seconds=1)

        def write(pieces: list[copying.Piece]) -> None:
            if self._is_gone():
                raise FileNotFoundError(root)
            copying.write_pieces(root, pieces)

        has_ended = status.state.has_ended
        if not copying.copy(theirs, ours, read, write, seconds=1):
            cause = "Fetching the run's last files."
            return replace(status, state=link.status.state, cause=cause) if has_ended else status
        for name in ours.keys() - theirs.keys():
            is_pruned = name.startswith(("checkpoints/step-", "previews/step-", "media/"))
            if is_pruned or name.endswith((".part", UNSYNCED)):
                Path(root, name).unlink(missing_ok=True)
        if not has_ended:
            return status
        details = {"step": status.step, "reason": status.reason, "rank": status.failed_rank}
        directory.attempts()[-1].conclude(status.state, status.cause, status.traceback, **details)
        with if_reachable():
            ask(remove_replica, link.path, seconds=_ANSWER_SECONDS)
        directory.mirror.unlink()
        return None

    def _find_worker(self, link: MirrorLink) -> str:
        """Find any worker on the replica's machine, since the one that trained may have died."""
        if not self._client:
            self._client, self._address = known_backend(link.target).new_client(), ""
        if not self._address:
            machine = self._client.nthreads(callback_timeout=_ANSWER_SECONDS)
            nearby = [address for address in machine if link.ip in address]
            answers = self._client.run(
                _has_replica,
                link.path,
                workers=nearby,
                on_error="ignore",
                callback_timeout=_ANSWER_SECONDS,
            )
            self._address = next((address for address, has in answers.items() if has), "")
        if not self._address:
            raise _NoWorkerError(f"no Dask worker is left on {link.host}, which has its files")
        return self._address

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        with if_reachable():
            if client:
                client.close(timeout=2)


def _with_trouble(link: MirrorLink, error: Exception) -> MirrorLink:
    """Record a failed fetch. A silent scheduler gets much longer, as a tunnel may just be down."""
    now, is_gone = time.time(), isinstance(error, _NoWorkerError)
    since = (link.is_gone == is_gone and link.trouble_since) or now
    lost = now - since > (SILENT_SECONDS if is_gone else _GIVE_UP_SECONDS)
    trouble = str(error) or "no answer"
    return link.changed(trouble=trouble, trouble_since=since, is_gone=is_gone, lost=lost)


def _in_inbox(files: copying.Listing) -> copying.Listing:
    return {name: stamp for name, stamp in files.items() if name.startswith(f"{INBOX}/")}


def _has_replica(path: str) -> bool:
    return Path(path, MANIFEST).exists()


def _abandon(path: str) -> None:
    """Fail the attempt but keep the replica, since a folder that was only renamed can fetch it."""
    cause = "Its folder was moved while it was live. resume() goes on from its last checkpoint."
    RunDirectory(Path(path)).attempts()[-1].conclude(State.FAILED, cause)  # a lost one may restart


def _poll_replica(path: str, first: int, commands: list[Command]) -> tuple[Status, copying.Listing]:
    """Deliver the commands, and return the replica's status and files.

    The status is read first, so that a run is never seen as ended without its last checkpoint.
    """
    replica = RunDirectory(Path(path))
    for number, command in enumerate(commands, first):
        replica.commands.put(number, command)
    status = read_status(replica)
    listing = shared_files(copying.list_files(path))
    theirs = {name: stamp for name, stamp in listing.items() if not name.startswith(_UPLOAD_ONLY)}
    return status, theirs
