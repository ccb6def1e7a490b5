"""Commands and outcomes from before they had a sender or a reason."""

import pytest

from livefit.records import validated
from livefit.runs.attempt_records import Outcome
from livefit.runs.commands import Command


@pytest.mark.parametrize(
    ("name", "value", "sender"),
    [
        ("stop", "Pruned after validation 2, with val_loss 0.3.", "pruner"),
        ("stop", "Its sweep ended first. If that goes on, so does this trial.", "sweep"),
        ("pause", "sweep", "sweep"),
        ("stop", 1, None),
        ("checkpoint", "Pruned by hand", None),
    ],
)
def test_a_command_gets_its_sender(name, value, sender):
    assert validated({"name": name, "value": value, "time": 1}, Command).sender == sender


@pytest.mark.parametrize(
    ("cause", "reason", "rank"),
    [
        ("Rank 1: The loss became nan at step 3.", "diverged", 1),
        ("Rank 0: ValueError: no", None, 0),
        ("Pruned after validation 2.", "pruned", None),
    ],
)
def test_an_outcome_gets_its_reason_and_its_rank(cause, reason, rank):
    outcome = validated({"state": "failed", "cause": cause}, Outcome)
    assert (outcome.reason, outcome.rank) == (reason, rank)


def test_a_new_record_is_never_read_by_its_text():
    assert validated({"state": "failed", "cause": "Pruned", "reason": None}, Outcome).reason is None
