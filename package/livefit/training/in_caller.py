"""A fit on the user's own objects, in their own process, as a run."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import torch

from livefit.errors import RunError, on_failure
from livefit.launch.notifying import notifying
from livefit.models.modes import eval_layers, set_eval_layers
from livefit.rank.compat.replaced_methods import replacing
from livefit.rank.compat.torch_internals import keeping_calls
from livefit.rank.fitting import Fit
from livefit.rank.job import Job
from livefit.rank.session import Ending, Session
from livefit.rank.setup.trainer import compile_if_asked
from livefit.rank.working import work_to_the_end
from livefit.run.own_attempt import alive, conclude_with
from livefit.run.own_process import set_variables
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.logs import LogWriter
from livefit.training.beginning import Beginning
from livefit.training.interrupts import Interrupts


def fit_in_caller(
    trainer: Any,
    call: Callable[..., object],
    job: Job,
    directory: RunDirectory,
    attempt: Attempt,
    showing: Callable[[ExitStack], Callable[[], object]],
) -> None:
    """`call` is Lightning's `fit` with its arguments. `showing` gives what each poll is to call."""
    interrupts = Interrupts(directory, attempt)

    def work(session: Session) -> Ending:
        session.on_poll, session.why_no_beginning = on_poll, beginning.hindrance
        fit = Fit(session)
        if session.carried.is_rewound:
            beginning.restore(with_weights=not fit.resumes)
        with keeping_calls(job.model):
            compile_if_asked(job, session.recorder, gpu=attempt.request.gpu)
            return fit.run(trainer, train)

    def train(**checkpoint: Any) -> None:
        with interrupts.while_training():
            call(**checkpoint)

    def each_second() -> None:
        log.save_newest()
        interrupts.force_if_asked()

    def conclude(error: BaseException) -> None:
        conclude_with(attempt, error)
        if isinstance(error, OSError) and attempt.is_gone:
            raise RunError(f"The folder {directory.path} was renamed or deleted.") from error

    with ExitStack() as shown, interrupts.handled(), ExitStack() as undo:
        undo.enter_context(notifying(attempt))
        log = undo.enter_context(copying_output(directory.log(0)))
        undo.enter_context(alive(attempt, each_second))
        undo.enter_context(on_failure(conclude))
        if directory.manifest.settings.threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(set_variables, {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS")})
        set_eval_layers(job.model, eval_layers(job.model))
        beginning, on_poll = Beginning(trainer, job, directory.job), showing(shown)
        work_to_the_end(directory, attempt, 0, lambda: job, work)


@contextmanager
def copying_output(path: Path) -> Iterator[LogWriter]:
    """The streams stay the same objects, since handlers of `logging` and debuggers hold them."""
    is_open = True

    def copying(write: Callable[[str], Any]) -> Callable[[str], Any]:
        def write_both(text: str) -> Any:
            count = write(text)
            if is_open:  # a library may have kept this function
                log.write(text.encode(errors="replace"))
            return count

        return write_both

    with closing(LogWriter(path)) as log, ExitStack() as undo:
        for stream in {id(each): each for each in (sys.stdout, sys.stderr)}.values():
            if hasattr(stream, "__dict__"):
                undo.enter_context(replacing(stream, "write", copying(stream.write)))
        try:
            yield log
        finally:
            is_open = False
            log.save_newest()
