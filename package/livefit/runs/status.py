"""Deriving a run's status from its files and its heartbeats. The status is never stored."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from livefit.errors import FormatError
from livefit.records import validated
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import SILENT_SECONDS, MirrorLink, Outcome, RankClaim, Request
from livefit.runs.best import Scores
from livefit.runs.commands import Command
from livefit.runs.directory import MANIFEST, RunDirectory, attempts_in
from livefit.runs.facts import RunFacts, Tags
from livefit.runs.manifest import Manifest
from livefit.runs.processes import is_alive
from livefit.runs.state import State, Status
from livefit.runs.test_results import TestResult

_UNCLAIMED_SECONDS, _SLOW_WORKER_SECONDS = 120, 3600
_UNANSWERED_SECONDS = 5
NOTIFY_SECONDS = 60


def read_status(directory: RunDirectory) -> Status:
    """Raise FormatError if a file that decides the status is damaged."""
    try:
        status = _derive(directory)
        if status.state != State.LOST:
            return replace(status, stop_unanswered=_stop_is_unanswered(directory, status))
    except (LookupError, ValueError, OSError):
        if gone := _gone_or_damaged(directory):
            return gone
        raise
    return _gone_or_damaged(directory) or status  # a damaged outcome looks like a missing one


def find_loss(attempt: Attempt) -> str | None:
    """Return why a rank can no longer be training, if one cannot. An outcome overrules this."""
    for number, planned in enumerate(attempt.request.ranks):
        claim = attempt.rank(number)
        if claim is None:
            alive = is_alive(planned.worker)
            is_only_slow = alive and attempt.was_submitted
            if alive is False or attempt.age > (
                _SLOW_WORKER_SECONDS if is_only_slow else _UNCLAIMED_SECONDS
            ):
                return f"No Dask worker took up rank {number}."
        elif not _is_supervised(attempt, number, claim):
            if attempt.request.in_caller:
                return (
                    f"The process that trained (pid {claim.pid} on {planned.host}) was killed, or "
                    "could no longer write to this folder."
                )
            if _has_moved(attempt, claim):
                return (
                    f"Its folder was moved or copied from {claim.folder} before it had ended. "
                    "resume() goes on from its last checkpoint."
                )
            if planned.cluster and is_alive(planned.cluster) is False:
                return f"The cluster's host process (pid {planned.cluster.pid}) died."
            if is_alive(claim.worker):
                return (
                    f"The Dask worker of rank {number} has let go of it, as it does when the "
                    "run's folder is away for a moment. resume() goes on from its last checkpoint."
                )
            return (
                f"The Dask worker of rank {number} (pid {claim.worker.pid} on {planned.host}) "
                "died or fell silent."
            )
    return None


def is_occupied(attempt: Attempt) -> bool:
    """Whether any of the attempt's ranks may still have a process."""
    return any(_is_supervised(attempt, *each) for each in enumerate(attempt.ranks()))


def _gone_or_damaged(directory: RunDirectory) -> Status | None:
    if (directory.path / MANIFEST).exists():
        _check(directory.path / MANIFEST, Manifest)
        check_files(directory)
        return None
    cause = (
        f"Its folder {directory.path} was renamed or deleted, which ends a run. If it was "
        "renamed, open_run(new_path).resume() goes on from its last checkpoint."
    )
    return Status(State.LOST, cause=cause)


def _derive(directory: RunDirectory) -> Status:
    if link := directory.mirror_link:
        return link.as_last_heard()
    attempts = directory.attempts()
    if not attempts and directory.manifest.trial and _is_driven(directory.path.parent):
        return Status(State.QUEUED, cause="Its sweep starts it once a worker is free.")
    if not attempts:
        return Status(State.LOST, cause="The run was never handed to a cluster.")
    attempt = attempts[-1]
    # A rank reports, then concludes, and then is signed off, so these are read in reverse.
    claims = attempt.ranks()
    supervised = [_is_supervised(attempt, *each) for each in enumerate(claims)]
    loss = None if all(supervised) else find_loss(attempt)
    outcome = attempt.outcome or (Outcome(state=State.LOST, cause=loss) if loss else None)

    if (status := attempt.progress) is None:
        is_queued = not all(claim and claim.phase != "waiting" for claim in claims)
        state = State.QUEUED if is_queued else State.STARTING
        earlier = next(filter(None, (each.progress for each in reversed(attempts))), Status(state))
        status = replace(earlier, state=state, cause="", seconds_left=None)

    if outcome is None and status.state == State.QUEUED:
        status = replace(status, cause=_run_ahead(claims))
    if outcome is None or any(supervised):
        return _with_stalls(status, claims)
    # A replica is deleted once it has ended, and `notify` must have been called in it by then.
    silence = None if directory.last_attempt else attempt.silence("notify")
    if silence is not None and silence < NOTIFY_SECONDS + SILENT_SECONDS:
        return replace(status, cause="Training has ended, and notify is being called.")
    restarter_silence = attempt.silence("keeper")
    restarts = restarter_silence is not None and restarter_silence < SILENT_SECONDS
    if outcome.state == State.LOST and restarts and not _has_moved(attempt, claims[0]):
        return replace(status, state=State.STARTING, cause=f"Restarting. {outcome.cause}")
    if len(directory.attempts()) > len(attempts):  # it restarted while this was being read
        return _derive(directory)
    return replace(
        status,
        state=outcome.state,
        step=outcome.step or status.step,
        cause=outcome.cause or status.cause,
        traceback=outcome.traceback,
        reason=outcome.reason,
        failed_rank=outcome.rank,
        seconds_left=None,
    )


def _is_driven(sweep: Path) -> bool:
    return any(map(is_occupied, attempts_in(sweep)[-1:]))


def _stop_is_unanswered(directory: RunDirectory, status: Status) -> bool:
    if status.state.has_ended or not directory.attempts():
        return False
    # The last obeyed command is included, because a rank can also hang on its way out.
    commands = directory.commands.since(first := max(0, status.commands_obeyed - 1))
    if not any(command.name == "stop" for command in commands):
        return False
    attempt = directory.attempts()[-1]
    current = commands[max(0, attempt.request.first_command - first) :]
    asked = [command.time for command in current if command.name == "stop"]
    claim = attempt.rank(0)
    if not asked or (claim and claim.phase == "holding"):  # its worker is still importing torch
        return False
    return time.time() > max(asked[0], claim.began if claim else 0) + _UNANSWERED_SECONDS


def _run_ahead(claims: list[RankClaim | None]) -> str:
    for claim in claims:
        if claim and claim.phase == "waiting" and claim.behind:
            return (
                f"It is behind {claim.behind}, which keeps its worker until it is stopped or ends."
            )
    return ""


def _is_supervised(attempt: Attempt, number: int, claim: RankClaim | None) -> bool:
    if claim is None or (silence := attempt.silence(f"rank-{number}")) is None:
        return False
    alive = is_alive(claim.thread or claim.worker)
    if alive is None or (alive and _has_moved(attempt, claim)):
        return silence < SILENT_SECONDS
    return alive


def _has_moved(attempt: Attempt, claim: RankClaim | None) -> bool:
    """Whether this is another folder than the one that the rank was started in."""
    if not (claim and claim.folder):
        return False
    with suppress(OSError):
        return not Path(claim.folder).samefile(attempt.path.parents[1])
    return True


def _with_stalls(status: Status, claims: list[RankClaim | None]) -> Status:
    for number, claim in enumerate(claims):
        if claim and claim.stalled:
            cause = f"Rank {number} (pid {claim.pid}) is stalled: a signal has frozen it."
            return replace(status, stalled=True, cause=cause)
    return status


def check_files(directory: RunDirectory) -> None:
    """Raise a FormatError that names the first damaged file, the manifest aside, and its remedy."""
    # A power cut can leave these files empty, and that must not hinder a resume.
    unsynced: list[tuple[Path, Any, str]] = [
        (directory.checkpoints.path / "scores.json", Scores, "which checkpoint is the best"),
        (directory.facts.path, RunFacts, "what the ranks noted"),
        *((file, TestResult, "the scores of that test") for file in directory.tests.files()),
        (directory.tags_file, Tags, "its tags and notes"),
        (directory.mirror, MirrorLink, "what has not been fetched from the workers"),
    ]
    was_cut_off = True
    for attempt in directory.attempts()[-1:]:
        folder = attempt.path
        _check(folder / "request.json", Request, f"delete {folder} to forget that attempt")
        _check(folder / "outcome.json", Outcome, "delete it, and the run counts as lost")
        was_cut_off = not (outcome := attempt.outcome) or outcome.state == State.LOST
        for file in folder.glob("rank-*.json"):
            _check(file, RankClaim, "delete it", may_be_empty=was_cut_off)
        unsynced.insert(0, (folder / "progress.json", Status, "the step shown"))
    for file, kind, loss in unsynced:
        _check(file, kind, f"delete it, which loses {loss}", may_be_empty=was_cut_off)
    for file in directory.commands.path.glob("[0-9]*.json"):
        _check(file, Command, "empty it to drop that command", may_be_empty=True)
    try:  # a line that does not parse is no damage, since any kill can leave one
        directory.events.open("rb").close()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise unreadable(directory.events, error) from error


def unreadable(file: Path, error: OSError) -> FormatError:
    return FormatError(
        f"{file} cannot be read ({error.strerror}). Check its permissions, or restore it."
    )


def _check(file: Path, kind: type, remedy: str = "", *, may_be_empty: bool = False) -> None:
    try:
        if not (content := file.read_bytes()):
            if may_be_empty:
                return
            time.sleep(0.1)  # without hard links, a file is empty just before it appears
            content = file.read_bytes()
        stored = json.loads(content)
        fault = "it does not hold what livefit writes there"
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            Scores.from_json(stored) if kind is Scores else validated(stored, kind)
            return
    except FileNotFoundError:
        return
    except OSError as error:
        raise unreadable(file, error) from error
    except (ValueError, RecursionError):
        fault = "it is cut short, or is not JSON"
    remedy = f"Restore it from a copy{f', or {remedy}' if remedy else ''}."
    raise FormatError(f"{file} is damaged: {fault}. {remedy}")
