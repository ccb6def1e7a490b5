"""Running one rank's part of an attempt: training, or an evaluation."""

import gc
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from lightning.pytorch import Callback

from livefit.errors import DataError
from livefit.hooks import call_hook
from livefit.loading.seeding import seed_all
from livefit.rank.callback_states import CallbackStates
from livefit.rank.clock import Clock
from livefit.rank.commands import CommandHandler
from livefit.rank.compat.epoch_loop import Hooks, ResumingEpochLoop
from livefit.rank.debuggers import Debugger
from livefit.rank.evaluating import evaluate
from livefit.rank.failed_step import FailedStepKeeper
from livefit.rank.group import Group
from livefit.rank.hand_back import write_result
from livefit.rank.held import Held, HeldAtStart, Wishes, read_wishes
from livefit.rank.job import Job
from livefit.rank.layer_norms import LayerNorms
from livefit.rank.loggers import LoggerKeeper
from livefit.rank.model_setup import ModelSetup
from livefit.rank.previews import PreviewWriter, TracelessPreviewWriter
from livefit.rank.rate_search import search_rate
from livefit.rank.recorder import Recorder
from livefit.rank.remarks import StartRemarks
from livefit.rank.restorer import Restorer
from livefit.rank.rewinding import Carried, Rewound, Stopped, describe_rescues, rescues
from livefit.rank.session import Session
from livefit.rank.sharing import NeedsOneRank
from livefit.rank.spinning import yielding_to_other_processes
from livefit.rank.step_metrics import StepMetrics
from livefit.rank.surroundings import adopt_torch_settings
from livefit.rank.trainer_setup import DDP_OPTIONS, listed
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory
from livefit.runs.state import State


def train(
    directory: RunDirectory,
    attempt: Attempt,
    rank: int,
    load_job: Callable[[], Job],
    debugger: Debugger | None = None,
) -> None:
    """Train or evaluate to the end or to a stop. With a `debugger`, this is the caller's process.

    Errors are the caller's to record. They carry the step that failed as `livefit_step`.
    """
    job, carried = load_job(), Carried(attempt.request.first_command)
    group = Group(attempt, rank, always_meets=DDP_OPTIONS in job.options)
    while True:
        try:
            state, cause = _work(directory, attempt, group, job, carried, debugger)
            break
        except NeedsOneRank as reason:
            attempt.conclude(State.STOPPED, str(reason))
            return
        except Rewound as rewound:
            rewound.carry_out(directory, group)
            carried = rewound.carried
        del job
        gc.collect()  # or a GPU would have to hold two models
        job = load_job()
    group.gather(None)  # every rank has closed its loggers
    attempt.conclude(state, cause)


def _work(
    directory: RunDirectory,
    attempt: Attempt,
    group: Group,
    job: Job,
    carried: Carried,
    debugger: Debugger | None,
) -> tuple[State, str]:
    settings = directory.manifest.settings
    if not debugger:
        job.install_definitions()
    adopt_torch_settings(job.torch_settings)
    seed_all(settings.seed, "set-up")
    clock = Clock(job.options.pop("max_time", None))
    recorder = Recorder(directory, attempt, group.rank, clock)
    session = Session(directory, attempt, settings, job, group, clock, recorder, carried, debugger)
    try:
        with closing(recorder):
            state, cause = {"fit": _fit, "find_lr": search_rate}.get(job.method, evaluate)(session)
    except (NeedsOneRank, Rewound):
        raise
    except BaseException as error:
        if job.shared and group.rank == 0:
            with suppress(Exception):
                write_result(attempt.path, error)
        with suppress(AttributeError):  # there is no trainer yet
            error.livefit_step = recorder.diverged_at or recorder.trainer.global_step  # type: ignore[attr-defined]
        raise
    return state, " ".join(filter(None, [cause, cause and recorder.notice]))


def _fit(session: Session) -> tuple[State, str]:
    directory, recorder, job, group = (
        session.directory,
        session.recorder,
        session.job,
        session.group,
    )
    restorer = Restorer(directory, group, job.definitions)
    if debugger := session.debugger:
        restorer.stored = debugger.begin(restorer.stored)
    resumes, is_leader = restorer.path is not None, group.rank == 0
    recorder.notice = " ".join(filter(None, [restorer.notice, directory.manifest.changed_data]))
    held, gpu = Held(restorer.stored), session.attempt.request.gpu
    wishes = _take_up(session, restorer)
    is_paused = session.carried.is_paused
    commands = CommandHandler(
        directory, session.settings, group, recorder, session.clock, held, is_paused
    )
    commands.saver.threads = session.choose_threads(restorer.stored.threads)
    commands.saver.origin = restorer.origin
    metrics = StepMetrics(recorder, session.seed, gpu=gpu)
    commands.on_delay, metrics.rate_factor = metrics.discount, held.rate.factor_within_step
    writer = TracelessPreviewWriter if job.is_like_lightning else PreviewWriter
    previews = writer(directory.previews, metrics.discount)
    has_previews = is_leader and not debugger  # they would stop at the user's breakpoints
    loggers = LoggerKeeper(directory, restorer.stored)
    ours: list[Callback] = [
        restorer,
        loggers,
        HeldAtStart(directory, recorder, held, wishes),
        commands,
    ]
    ours.append(ModelSetup(recorder, session.settings.seed, resumes))
    if is_leader:
        ours.append(StartRemarks(directory, recorder))
    if has_previews:
        ours += [previews, LayerNorms(directory.layers, held.values, metrics.discount)]
    ours += [metrics, session.clock]
    if debugger:
        ours += debugger.callbacks(held)
    else:
        keeps_random = job.is_like_lightning
        ours.append(
            FailedStepKeeper(session.attempt.path, recorder, keeps_random=keeps_random, gpu=gpu)
        )
    takes_callbacks_back = is_leader and not job.is_like_lightning
    states = CallbackStates(listed(job.options.get("callbacks")) * takes_callbacks_back, job.model)
    trainer = session.trainer(ours)
    restorer.connect(trainer)
    hooks = Hooks(
        restorer.undo_epoch_start,
        metrics.on_batch_done,
        commands.after_batch,
        metrics.before_fetch,
        metrics.after_fetch,
    )
    start = restorer.stored.position
    loop = commands.loop = ResumingEpochLoop(trainer, start, hooks, replays=job.is_like_lightning)
    recorder.batches_done = loop.batches_done

    call_hook(job.train_data, "inbox", directory.inbox)
    data = session.loader(job.train_data, loop.place), session.loader(job.val_data)
    arguments: dict[str, Any] = job.arguments | ({"ckpt_path": restorer.path} if resumes else {})
    hand_back = session.take_callers_place(trainer, resumes=resumes)
    try:
        with (
            loggers.keeping(trainer, Stopped),
            closing(commands.saver),
            yielding_to_other_processes(),
        ):
            trainer.fit(job.model, *data, **arguments)
    except Rewound:
        raise
    except Stopped as stop:
        state, cause = State.STOPPED, str(stop)
        if has_previews:
            previews.take(trainer)
    else:
        if not (trainer.num_training_batches or job.is_like_lightning):
            raise DataError(
                "The training loader gives no batch. Check that its dataset is not empty and, with "
                "drop_last=True, that it holds at least one whole batch for each rank."
            )
        state, cause = State.FINISHED, trainer.why_it_ended()
        commands.saver.save_final(trainer, job.definitions)
    states.save(session.attempt.path)
    if hand_back:
        recorder.remark("attributes", hand_back.write(session.attempt.path))
    recorder.report(now=True, finished=state == State.FINISHED)
    return state, cause


def _take_up(session: Session, restorer: Restorer) -> Wishes:
    """Go on with what came before. Rank 0 reads that for all, since a replica may lack it."""
    directory, recorder, carried = session.directory, session.recorder, session.carried
    recorder.commands_obeyed = carried.commands_obeyed
    recorder.state = State.PAUSED if carried.is_paused else State.RUNNING
    recorder.at_start |= {"rewound": carried.is_rewound, "code": restorer.origin()["code"]}
    found = None
    if session.group.rank == 0:
        found = read_wishes(directory, restorer.stored, carried.commands_obeyed), rescues(directory)
    wishes, earlier = session.group.gather(found)[0]
    recorder.outlives_nan = len(earlier) < session.settings.max_rewinds
    if earlier:
        recorder.remark("rewinds", describe_rescues(earlier, session.settings.max_rewinds))
    return wishes
