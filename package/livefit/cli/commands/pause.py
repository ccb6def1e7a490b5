"""`livefit pause`."""

from livefit.cli.arguments import RunOrSweepPath
from livefit.cli.following import open_run_or_sweep


def pause(path: RunOrSweepPath) -> None:
    """Pause a run or a sweep at its next step."""
    run = open_run_or_sweep(path)
    run.pause()
    print(run)
