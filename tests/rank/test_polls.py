from itertools import pairwise
from types import SimpleNamespace

import pytest

from livefit.rank.steering import command_loop as poll_schedule


@pytest.mark.parametrize(("seconds", "gap"), [(5, 1), (0.15, 1), (0.045, 4), (1e-3, 16)])
def test_polls_keep_pace_with_the_steps(monkeypatch, seconds, gap):
    monkeypatch.setattr(poll_schedule, "time", SimpleNamespace(monotonic=lambda: step * seconds))
    schedule, polled = poll_schedule.PollSchedule(), []
    for step in range(100):
        if schedule.is_due():
            polled.append(step)
            schedule.agree(schedule.propose_gap())
    gaps = [later - earlier for earlier, later in pairwise(polled)]
    assert (polled[:2], gaps[-1], max(gaps)) == ([0, 1], gap, gap)
    schedule.start_over()
    assert schedule.is_due()
