"""Telling whether a run's files hold what livefit writes, and what to do about one that doesn't."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from livefit.errors import FormatError
from livefit.records import validated
from livefit.runs.attempt_records import Outcome, RankClaim, Request
from livefit.runs.best import Scores
from livefit.runs.commands import Command
from livefit.runs.directory import MANIFEST, RunDirectory
from livefit.runs.facts import RunFacts
from livefit.runs.manifest import Manifest
from livefit.runs.mirror_link import MirrorLink
from livefit.runs.state import State, Status
from livefit.runs.tags import Tags
from livefit.runs.test_results import TestResult


def check_files(directory: RunDirectory) -> None:
    """Raise a FormatError that names the first damaged file and its remedy."""
    _check(directory.path / MANIFEST, Manifest)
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
