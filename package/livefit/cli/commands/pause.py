"""`livefit pause`."""

import livefit as lf
from livefit.cli.arguments import RunPath


def pause(path: RunPath) -> None:
    """Pause a run at its next step."""
    run = lf.open_run(path)
    run.pause()
    print(run)
