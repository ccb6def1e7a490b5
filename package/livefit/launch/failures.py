"""Why a rank failed, in one line, with the remedy where one is known."""

import errno
import signal
import traceback

from livefit.errors import DivergedError, LivefitError
from livefit.runs.attempt import Attempt
from livefit.runs.state import Reason, State

_PLUMBING = ("livefit", "lightning", "torch")
_PEER_FAILURES = ("gloo", "nccl", "connection closed", "connection reset", "failed to recv")
_NCCL_CAUSE = "Last error:"
_ENLARGE_SHM = "enlarge it (in Docker, with --shm-size=1g)"
_REMEDIES = {
    ("out of memory", "allocate memory"): "Out of memory. Use a smaller batch_size or model.",
    # OneCycleLR, whose length a checkpoint restores.
    ("Tried to step",): "Its scheduler cannot be extended. Start a new run from run.model().",
    ("TrialPruned",): "Optuna cannot prune a run from inside it. lf.sweep() prunes its trials.",
    ("construction of the FixedTrial",): (
        "A trial can choose a new value only inside the function that makes it. Call suggest "
        "there, and pass the value to the model."
    ),
    ("/dev/shm/nccl",): (
        f"/dev/shm is too small for NCCL: {_ENLARGE_SHM}, or set NCCL_SHM_DISABLE=1, which is "
        "slower."
    ),
    ("shared memory", "/dev/shm"): f"/dev/shm is too small: {_ENLARGE_SHM}, or use num_workers=0.",
    ("CUDA in forked subprocess",): (
        "A loader's workers cannot use the GPU. Use num_workers=0, or keep the data on the CPU."
    ),
}
SIGNAL_ADVICE = {
    signal.SIGKILL: "If nobody killed it, memory ran out: use a smaller batch_size or model.",
    signal.SIGBUS: f"Either a data file was cut short, or /dev/shm is full: {_ENLARGE_SHM}.",
}


def explain_error(error: BaseException) -> str:
    text = _gist(error)
    if isinstance(error, LivefitError):
        return text.split(": ", 1)[-1]
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full ({error.strerror}). Free some space, then resume()."
    return f"{remedy} ({text})" if (remedy := _remedy(error)) else text


def from_users_code(error: BaseException) -> str:
    """Format the traceback from the user's code on. The rank's log has all of the frames."""
    entry = error.__traceback__
    while entry and str(entry.tb_frame.f_globals.get("__package__")).split(".")[0] in _PLUMBING:
        entry = entry.tb_next
    return "".join(traceback.format_exception(type(error), error, entry or error.__traceback__))


def may_follow_from_a_peer(error: BaseException) -> bool:
    """Whether this is the kind of error that a rank gets when another rank has died."""
    is_of_the_group = any(words in _gist(error).lower() for words in _PEER_FAILURES)
    return isinstance(error, RuntimeError) and is_of_the_group and not _remedy(error)


def _remedy(error: BaseException) -> str:
    text = "out of memory" if isinstance(error, MemoryError) else _gist(error)
    return next((say for signs, say in _REMEDIES.items() if any(s in text for s in signs)), "")


def _gist(error: BaseException) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()] or [""]
    if lines[0].startswith("Caught "):  # it holds a loader worker's traceback, with the cause last
        return lines[-1]
    if _NCCL_CAUSE in lines[:-1]:  # its first line only says "unhandled system error"
        return f"NCCL: {' '.join(lines[lines.index(_NCCL_CAUSE) + 1 :])}"
    return f"{type(error).__name__}: {lines[0]}"


def conclude_failed(attempt: Attempt, error: BaseException, rank: int | None = None) -> None:
    cause = explain_error(error) if rank is None else f"Rank {rank}: {explain_error(error)}"
    reason: Reason = "diverged" if isinstance(error, DivergedError) else None
    details = {"step": attempt.failed_step, "reason": reason, "rank": rank}
    attempt.conclude(State.FAILED, cause, from_users_code(error), **details)
