"""The errors that livefit raises on purpose. Each message names a cause and a remedy."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class LivefitError(Exception):
    """The base of every error that livefit raises on purpose. Its message names the remedy.

    Example:
        >>> try:
        ...     lf.open_run("nowhere")
        ... except lf.LivefitError as error:
        ...     print(error)
    """


class DataError(LivefitError, ValueError):
    """A file, array or dataset cannot be used as it is."""


class MissingFileError(LivefitError, FileNotFoundError):
    """A path names nothing."""


class ExistingFileError(LivefitError, FileExistsError):
    """Writing would replace a file."""


class DiskFullError(LivefitError, OSError):
    """There is no room to write a run."""


class OptionError(LivefitError, ValueError):
    """An argument is unknown or out of range."""


class FormatError(LivefitError, ValueError):
    """A run directory or model file is damaged, foreign, or from a newer livefit."""


class GpuError(LivefitError, RuntimeError):
    """A GPU was asked for, and none works."""


class ClusterError(LivefitError, RuntimeError):
    """A cluster cannot be started or reached, or cannot hold a run."""


class RunError(LivefitError, RuntimeError):
    """A run failed or was lost, or cannot do what was asked in its present state."""


class DivergedError(RunError):
    """A run's loss or weights are no longer finite."""


class NotFiniteError(LivefitError, FloatingPointError):
    """`run.debug()` has found where a loss or a gradient stops being finite.

    Attributes:
        layer: The layer's name, or None if it arises outside the layers.
        rows: The places in the batch of the samples that give it.
        indices: Their indices in the dataset, if livefit's own loader made the batch.
        batch: The batch.
    """

    def __init__(self, message: str, **found: object) -> None:
        super().__init__(message)
        vars(self).update(found)


class WaitTimeoutError(LivefitError, TimeoutError):
    """The waiting ended before the run did."""


class OldCodeWarning(UserWarning):
    """A run trains with code that has been edited since."""


warnings_wanted_in: ContextVar[list[Warning] | None] = ContextVar("warnings", default=None)
"""A view sets this, since a warning from its thread would land under any cell."""


def warn(text: str, stacklevel: int, category: type[Warning] = UserWarning) -> None:
    if (wanted := warnings_wanted_in.get()) is None:
        warnings.warn(text, category, stacklevel=stacklevel + 1)
    else:
        wanted.append(category(text))


@contextmanager
def on_failure(note: Callable[[BaseException], object]) -> Iterator[None]:
    """Call `note` with whatever ends the block early, and then let that go on its way."""
    try:
        yield
    except BaseException as error:  # an interrupt needs the same clean-up
        note(error)
        raise
