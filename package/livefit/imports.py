"""What another process needs in order to import the same code as this one."""

import os
import sys
import traceback
from pathlib import Path

from livefit.errors import RunError

_is_rank = False
_trial_folder: Path | None = None


def environment() -> dict[str, str]:
    """This process's environment, such that a child imports this very livefit."""
    variables = dict(os.environ)
    home = Path(__file__).parents[1]
    paths = [path for path in variables.get("PYTHONPATH", "").split(os.pathsep) if path]
    if not home.name.endswith("-packages") and str(home) not in paths:
        variables["PYTHONPATH"] = os.pathsep.join([str(home), *paths])
    return variables


def mark_as_rank() -> None:
    global _is_rank
    _is_rank = True


def is_rank() -> bool:
    return _is_rank


def mark_as_making(trial: Path) -> None:
    """This process calls a sweep's `make`, for the trial in that folder."""
    global _trial_folder
    _trial_folder = trial


def trial_folder() -> Path | None:
    return _trial_folder


def refuse_in_make(what: str) -> None:
    if _trial_folder:
        raise RunError(
            f"A sweep's make() must not {what}. It only returns (trainer, train, val), and the "
            "sweep trains that on its own cluster."
        )


def refuse_start_by_import() -> None:
    """Refuse a run that a rank starts by importing a module. It would wait for that rank."""
    refuse_in_make("start a run")
    for frame, line in traceback.walk_stack(None) if _is_rank else ():
        if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] != "__main__":
            raise RunError(
                f"Importing {frame.f_code.co_filename} starts training, at line {line}, and each "
                'rank imports it. Put that code under `if __name__ == "__main__":`.'
            )


def is_findable(module: str) -> bool:
    """Return False for a module that was loaded from a file which no import would find."""
    package = module.partition(".")[0]
    return any(finder.find_spec(package, None) for finder in sys.meta_path)
