"""`livefit debug`."""

import livefit as lf
from livefit.cli.arguments import RunPath


def debug(path: RunPath) -> None:
    """Take the step in which a run failed again, and open Python's debugger where it raises."""
    import pdb
    import traceback

    from livefit.errors import NotFiniteError

    try:
        lf.open_run(path).debug()
    except Exception as error:
        if isinstance(error, lf.LivefitError) and not isinstance(error, NotFiniteError):
            raise
        traceback.print_exception(error)
        pdb.post_mortem(error.__traceback__)
