"""The figures and the notices of the painting widget."""

from livefit.annotation.learner import Learner
from livefit.annotation.scores import FEWEST_STROKES, Foresight, Score
from livefit.labels.volume import Labels
from livefit.runs.state import State, Status


def facts(status: Status | None, score: Score | None, foresight: Foresight) -> list[list[str]]:
    """Each has a heading, a value and a remark."""
    held = [
        "–",
        "too few held-out labels",
    ]
    if score:
        held = [f"{score.mean_iou:.3f}", f"on {score.samples:,} samples"]
    new = ["–", f"fewer than {FEWEST_STROKES} strokes so far"]
    if (accuracy := foresight.accuracy) is not None:
        new = [f"{accuracy:.0%}", f"of the last {len(foresight.shares)}"]
    return [
        ["step", f"{status.step:,}" if status else "–", ""],
        ["held-out mean IoU", *held],
        ["new strokes foreseen", *new],
    ]


def run_notices(learner: Learner, status: Status | None, labels: Labels) -> list[tuple[str, str]]:
    if not (status and learner.feed):
        return []
    notices = []
    if status.state in (State.FAILED, State.LOST):
        notices.append(("failure", f"The run has ended, and the labels are safe. {status.cause}"))
    elif status.state == State.FINISHED:
        notices.append(
            ("note", "Training has ended for want of new labels. Start goes on with it.")
        )
    elif status.state != State.STOPPED:
        notices.append(("note", status.cause))
    if (share := learner.feed.share) < 1:
        text = f"Training takes the sections that hold {int(100 * share)}% of the labelled traces."
        notices.append(("note", f"{text} For all of them, train on a PairedDataset."))
    if (extra := labels.classes[learner.classes :]) and not learner.is_outgrown:
        notices.append(("note", f"Your model has no output for {', '.join(extra)}."))
    return notices
