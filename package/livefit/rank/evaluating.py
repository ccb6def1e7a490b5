"""One rank's part of a validation, a test, a prediction, or a range test of the rate."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateFinder
from lightning.pytorch.tuner import Tuner

from livefit.loading.identity import identify_data
from livefit.models.knobs import put_into
from livefit.pickling.compat import named_as_in
from livefit.rank.attaching import attached
from livefit.rank.compat.epoch_loop import count_from
from livefit.rank.compat.logged_results import combining_by_name
from livefit.rank.compat.replaced_methods import Replaced, in_range_test, loading_by
from livefit.rank.hand_back import write_result
from livefit.rank.recording.logbook import Logbook
from livefit.rank.recording.step_metrics import StepMetrics
from livefit.rank.resume_state import Checkpoint, ResumeState
from livefit.rank.resuming.checkpoint_file import read_checkpoint
from livefit.rank.resuming.loggers import LoggerKeeper
from livefit.rank.session import TESTED_DATA, WEIGHTS, Ending, Session
from livefit.rank.setup.crowding import yielding_to_other_processes
from livefit.rank.setup.model import ModelSetup
from livefit.rank.setup.strategy import RankStrategy
from livefit.rank.setup.trainer import listed
from livefit.rank.sharing import NeedsOneRank, SharingChecks, SharingStrategy
from livefit.runs.state import State
from livefit.runs.upgrade import attributes_in

_ALL_BATCHES: Any = SimpleNamespace(rank=0, size=1)
_DIVERGED = 100
"""Times the lowest loss. With Lightning's 4, one hard batch among the first would end the test."""


def evaluate(session: Session) -> Ending:
    job, group, recorder = session.job, session.group, session.recorder
    is_shared = group.size > 1
    if is_shared and not job.options.get("use_distributed_sampler", True):
        raise NeedsOneRank("its data is divided by the user's own code")
    job.options["use_distributed_sampler"] = False
    loggers, checks = LoggerKeeper(session, None), SharingChecks(group, job.method)
    logbook = Logbook(session.directory, group.rank)
    ours: list[Callback] = [ModelSetup(recorder, session.settings.seed, True), loggers, logbook]
    ours += [StepMetrics(recorder, session.seed), session.clock, *[checks] * is_shared]
    session.choose_threads(None)
    trainer = session.trainer(SharingStrategy if is_shared else RankStrategy)
    data, arguments = session.loader(job.val_data, ranks=_ALL_BATCHES), dict(job.arguments)
    weights = session.directory.job / WEIGHTS
    loading: Replaced = nullcontext()
    if weights.exists():
        arguments["ckpt_path"] = weights
        loading = stored_weights(session, trainer)
    trainer.strategy.connect(job.model)  # for a call without a model, which loads the best one
    arguments.setdefault("model", job.model)

    hand_back = session.take_callers_place(trainer, resumes=weights.exists())
    loop, is_scored = getattr(trainer, f"{job.method}_loop"), job.method != "predict"
    with (
        loading,
        attached(trainer, ours, recorder),
        logbook.kept(trainer),
        combining_by_name(trainer, loop, group.gather)
        if is_shared and is_scored
        else nullcontext(),
        loggers.keeping(trainer, NeedsOneRank),
        yielding_to_other_processes(),
    ):
        result = getattr(trainer, job.method)(dataloaders=data, **arguments)
    result = checks.combine(trainer, result) if is_shared else result
    group.gather(None)  # any rank may still find that one rank is needed
    if group.rank == 0 and job.method == "test":
        identify_data(trainer.test_dataloaders).write(session.attempt.path / TESTED_DATA)
    if group.rank == 0:
        write_result(session.attempt.path, result)
    if hand_back:
        hand_back.write(session.attempt.path)
    return Ending(State.FINISHED)


def stored_weights(session: Session, trainer: Trainer) -> Replaced:
    """Within it, the trainer can load the checkpoint of a stored run that is to be evaluated."""
    content = read_checkpoint(session.directory.job / WEIGHTS, lambda: session.job.definitions)
    put_into(session.job.model, attributes_in(content))
    content.pop("loops", None)
    if "position" in content.get("livefit", {}):
        count_from(trainer, ResumeState(**content["livefit"]).position)

    def load(*args: Any, **options: Any) -> Checkpoint:
        module = trainer.lightning_module  # which has been set up by now
        return content | {"state_dict": named_as_in(module, content["state_dict"])}

    return loading_by(trainer, load)


def search_rate(session: Session) -> Ending:
    job = session.job
    theirs = listed(job.options.get("callbacks"))
    job.options["callbacks"] = [each for each in theirs if not isinstance(each, LearningRateFinder)]
    session.choose_threads(None)
    setup = ModelSetup(session.recorder, session.settings.seed, False)
    trainer = session.trainer()
    data = session.loader(job.train_data, lambda: (trainer.current_epoch, 0))

    def on_start() -> None:
        trainer.fit_loop.max_epochs = -1  # however short the epochs are, it takes its steps
        setup.on_train_start(trainer, job.model)

    session.take_callers_place(trainer, resumes=False)
    options: Any = job.arguments | {"update_attr": False, "early_stop_threshold": _DIVERGED}
    with attached(trainer, [setup], session.recorder), in_range_test(trainer, job.model, on_start):
        found: Any = Tuner(trainer).lr_find(job.model, data, **options)
    if session.group.rank == 0:
        rates, losses = (list(map(float, found.results[key])) for key in ("lr", "loss"))
        write_result(session.attempt.path, (rates, losses, found.suggestion()))
    return Ending(State.FINISHED)
