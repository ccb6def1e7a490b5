"""A fit as a run: livefit's callbacks on a Lightning trainer, in a rank or in the caller."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from lightning.pytorch import Callback, Trainer

from livefit.errors import DataError
from livefit.rank.attaching import attached
from livefit.rank.compat.epoch_loop import Hooks, resuming
from livefit.rank.compat.logged_results import combining_by_name
from livefit.rank.debugging.failed_step import FailedStepKeeper
from livefit.rank.graphs.replaying import Replaying
from livefit.rank.held import Held
from livefit.rank.recording.best_metric import BestTracker
from livefit.rank.recording.layer_norms import LayerNorms
from livefit.rank.recording.logbook import Logbook
from livefit.rank.recording.previews import PreviewWriter
from livefit.rank.recording.remarks import StartRemarks
from livefit.rank.recording.step_metrics import StepMetrics
from livefit.rank.recording.tensorboard import TensorBoard
from livefit.rank.resuming.failure_checkpoint import FailureCheckpoint
from livefit.rank.resuming.gathered import Gathered
from livefit.rank.resuming.loggers import LoggerKeeper
from livefit.rank.resuming.restorer import Restorer
from livefit.rank.resuming.saver import CheckpointSaver
from livefit.rank.rewinding import Rewound, Stopped, describe_rescues, rescues
from livefit.rank.session import Ending, Session
from livefit.rank.setup.crowding import FollowingLoad, can_tell_load, yielding_to_other_processes
from livefit.rank.setup.model import ModelSetup
from livefit.rank.steering.commands import RunCommands
from livefit.rank.steering.wishes import HeldAtStart, Wishes, read_wishes
from livefit.runs.state import State


class Fit:
    """One pass through Lightning's `fit`, from the run's last checkpoint or from its beginning."""

    def __init__(self, session: Session) -> None:
        self._session = session
        directory, recorder, job = session.directory, session.recorder, session.job
        debugger, gpu = session.debugger, session.attempt.request.gpu
        is_leader = session.group.rank == 0

        self._restorer = restorer = Restorer(directory, session.group, job, session.clock)
        if debugger:
            restorer.stored = debugger.begin(restorer.stored)
        self.resumes = restorer.path is not None
        threads = session.choose_threads(restorer.stored.threads)
        self._held = held = Held(restorer.stored)
        self._metrics = metrics = StepMetrics(recorder, session.seed, held.rate, gpu=gpu)
        best = BestTracker(directory, session.settings)
        self._gathered = Gathered(restorer.stored.gathered, held.values.values, recorder.remark)
        self._saver = saver = CheckpointSaver(
            session, held, best, self._gathered, threads, restorer.origin
        )
        self._failure = failure = FailureCheckpoint(session.group, saver)
        self._commands = RunCommands(session, held, best, saver, failure.forget, metrics.discount)
        self._loggers = LoggerKeeper(session, restorer.stored)
        first_step = restorer.stored.position.step
        self._logbook = Logbook(directory, session.group.rank, recorder, metrics, first_step)
        self._previews = self._replaying = norms = None

        self._callbacks: list[Callback] = [
            restorer,
            self._gathered,
            self._loggers,
            self._logbook,
            HeldAtStart(directory, recorder, held, self._take_up()),
            self._commands,
            held,
            ModelSetup(recorder, session.settings.seed, self.resumes),
        ]
        if is_leader:
            self._callbacks.append(StartRemarks(directory, recorder))
        if is_leader and not debugger:  # previews would stop at the user's breakpoints
            self._previews = PreviewWriter(
                directory.previews, metrics.discount, is_quiet=job.manner.adds_nothing
            )
            norms = LayerNorms(directory.layers, held.values, metrics.discount)
            self._callbacks += [self._previews, norms]
        if session.may_change_threads and can_tell_load():
            self._callbacks.append(FollowingLoad())
        if gpu and job.options.get("compile") in (True, "graph"):
            self._replaying = Replaying(session, held, norms.is_due if norms else lambda _: False)
            self._callbacks.append(self._replaying)
        self._callbacks += [metrics, session.clock]
        if debugger:
            self._callbacks += debugger.callbacks(held)
        else:
            folder, keeps_random = session.attempt.path, not job.manner.seeds_each_batch
            self._callbacks += [
                FailedStepKeeper(folder, recorder, keeps_random=keeps_random, gpu=gpu),
                failure,
            ]

    def run(self, trainer: Any, call: Callable[..., object]) -> Ending:
        """`call` is the trainer's `fit` with its arguments. Nothing stays on the trainer."""
        session, restorer, metrics = self._session, self._restorer, self._metrics
        hooks = Hooks(
            metrics.on_batch_done,
            metrics.before_fetch,
            metrics.after_fetch,
            self._commands.after_batch,
            self._undo_epoch_start,
            self._before_batches,
            self._after_batches,
            self._failure.mark,
        )
        replays = not session.job.manner.seeds_each_batch
        with ExitStack() as undo:
            session.recorder.trainer = trainer
            if session.settings.tensorboard:
                board = TensorBoard(session.directory.path)
                undo.enter_context(
                    board.recording(trainer, session.recorder, self._logbook.overheard)
                )
                self._callbacks.append(board)
            undo.enter_context(attached(trainer, self._callbacks, session.recorder))
            undo.enter_context(self._logbook.kept(trainer))
            undo.enter_context(resuming(trainer, restorer.stored.position, hooks, replays=replays))
            undo.enter_context(restorer.loading_for(trainer))
            if session.group.size > 1:
                loop = trainer.fit_loop.epoch_loop.val_loop
                undo.enter_context(combining_by_name(trainer, loop, session.group.gather))
            if self._replaying:
                undo.enter_context(self._replaying.undo)
            undo.callback(self._held.rate.release_optimizers)
            ending = self._train(trainer, call)
            session.recorder.report(now=True, finished=ending.state == State.FINISHED)
        return ending

    def _undo_epoch_start(self, trainer: Trainer) -> None:
        self._restorer.undo_epoch_start(trainer)
        self._gathered.restore(trainer)

    def _before_batches(self, trainer: Trainer) -> None:
        self._gathered.before_batches(trainer)
        self._failure.before_batches(trainer)

    def _after_batches(self, trainer: Trainer) -> None:
        # A rank with more batches must not take the collectives of an epoch's end for its step's.
        self._session.group.gather(None)
        self._gathered.after_batches(trainer)
        self._commands.after_batches(trainer)
        self._failure.after_batches(trainer)

    def _train(self, trainer: Any, call: Callable[..., object]) -> Ending:
        job = self._session.job
        checkpoint = {"ckpt_path": self._restorer.path} if self.resumes else {}
        try:
            with (
                self._loggers.keeping(trainer, Stopped),
                closing(self._saver),
                yielding_to_other_processes(),
            ):
                call(**checkpoint)
        except Rewound:
            raise
        except Stopped as stop:
            if self._previews:
                self._previews.take(trainer)
            return Ending(State.STOPPED, *stop.args)
        if job.manner.makes_loaders and not trainer.num_training_batches:
            raise DataError(
                "The training loader gives no batch. Check that its dataset is not empty and, with "
                "drop_last=True, that it holds at least one whole batch for each rank."
            )
        self._saver.save_final(trainer)
        return Ending(State.FINISHED, trainer._why_it_ended())

    def _take_up(self) -> Wishes:
        """Go on with what came before. Rank 0 reads that for all, since a replica may lack it."""
        session, restorer = self._session, self._restorer
        directory, recorder, carried = session.directory, session.recorder, session.carried
        recorder.notice = " ".join(filter(None, [restorer.notice, directory.manifest.changed_data]))
        recorder.commands_obeyed = carried.commands_obeyed
        recorder.show(State.PAUSED if carried.is_paused else State.RUNNING)
        recorder.at_start |= {"rewound": carried.is_rewound, "code": restorer.origin()["code"]}
        found = None
        if session.group.rank == 0:
            wishes = read_wishes(directory, restorer.stored, carried.commands_obeyed)
            found = wishes, rescues(directory)
        wishes, earlier = session.group.gather(found)[0]
        recorder.outlives_nan = len(earlier) < session.settings.max_rewinds
        if earlier:
            recorder.remark("rewinds", describe_rescues(earlier, session.settings.max_rewinds))
        return wishes
