"""One process's part of an attempt: working through any rewinds to the end, or to a stop."""

import gc
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from livefit.errors import on_failure
from livefit.hooks import call_hook
from livefit.loading.seeding import seed_all
from livefit.rank.clock import Clock
from livefit.rank.compat.epoch_loop import batches_done, epoch_loop
from livefit.rank.debugging.deadlock import watch_for_deadlock
from livefit.rank.debugging.debuggers import Debugger
from livefit.rank.evaluating import evaluate, search_rate
from livefit.rank.fitting import Fit
from livefit.rank.group import Group
from livefit.rank.hand_back import write_error
from livefit.rank.job import SCORED_DATA, Job
from livefit.rank.recorder import Recorder
from livefit.rank.rewinding import Carried, Rewound
from livefit.rank.session import Ending, Session
from livefit.rank.setup.trainer import DDP_OPTIONS
from livefit.rank.sharing import NeedsOneRank
from livefit.rank.surroundings import adopt_torch_settings
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory
from livefit.runs.state import State


def work_to_the_end(
    directory: RunDirectory,
    attempt: Attempt,
    rank: int,
    job_as_given: Callable[[], Job],
    work: Callable[[Session], Ending],
    debugger: Debugger | None = None,
) -> None:
    """Errors are the caller's to record. The attempt then knows the step that failed."""
    settings = directory.manifest.settings
    job, carried = job_as_given(), Carried(attempt.request.first_command)
    meets = DDP_OPTIONS in job.options and not attempt.request.in_caller
    group = Group(attempt, rank, always_meets=meets)

    def place() -> str:
        with suppress(NameError, AttributeError):  # there is no trainer yet
            trainer = recorder.trainer
            return f", after {batches_done(trainer)} batches of epoch {trainer.current_epoch + 1}"
        return ""

    if group.size > 1:
        watch_for_deadlock(attempt, rank, group.store, place)
    while True:
        clock = Clock(job.options.get("max_time"), is_lightnings=job.manner.adds_nothing)
        recorder = Recorder(directory, attempt, rank, clock)
        session = Session(
            directory, attempt, settings, job, group, clock, recorder, carried, debugger
        )
        try:
            with closing(recorder):
                state, cause, reason = work(session)
            break
        except NeedsOneRank as need:
            attempt.conclude(State.STOPPED, str(need), reason="needs one rank")
            return
        except Rewound as rewound:
            rewound.carry_out(directory, group)
            carried = rewound.carried
        finally:
            with suppress(AttributeError):  # there is no trainer yet
                attempt.failed_step = recorder.diverged_at or recorder.trainer.global_step
        del job, session, recorder
        gc.collect()  # or a GPU would have to hold two models
        job = job_as_given()
    group.gather(None)  # every rank has closed its loggers
    attempt.conclude(
        state, " ".join(filter(None, [cause, cause and recorder.notice])), reason=reason
    )


def work_on_a_copy(session: Session) -> Ending:
    """Train or evaluate a job that was loaded from its file, with a trainer made for it."""
    job = session.job
    if not session.debugger:
        job.install_definitions()
    adopt_torch_settings(job.torch_settings)
    seed_all(session.settings.seed, "set-up")

    def hand_back(error: BaseException) -> None:
        is_awaited = job.shared and job.manner.hands_back_trainer and session.group.rank == 0
        if is_awaited and isinstance(error, Exception):
            write_error(session.attempt.path, error)

    if SCORED_DATA in job.options:
        from livefit.rank.scoring import score_samples  # which loads pandas

        return score_samples(session)
    with on_failure(hand_back):
        return {"fit": _fit, "find_lr": search_rate}.get(job.method, evaluate)(session)


def _fit(session: Session) -> Ending:
    job, fit = session.job, Fit(session)
    trainer = session.trainer()
    call_hook(job.train_data, "inbox", session.directory.inbox)
    train_data = session.loader(job.train_data, lambda: epoch_loop(trainer).place())
    call = partial(
        trainer.fit, job.model, train_data, session.loader(job.val_data), **job.arguments
    )
    hand_back = session.take_callers_place(trainer, resumes=fit.resumes)
    ending = fit.run(trainer, call)
    if hand_back:
        session.recorder.remark("attributes", hand_back.write(session.attempt.path))
    return ending
