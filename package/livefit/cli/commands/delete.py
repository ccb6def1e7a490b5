"""`livefit delete`."""

from livefit.cli.arguments import RunOrSweepPath
from livefit.cli.following import open_run_or_sweep


def delete(path: RunOrSweepPath) -> None:
    """Delete the folder of an ended run or sweep. Forks stay whole."""
    (work := open_run_or_sweep(path)).delete()
    print(f"Deleted {work.path}")
