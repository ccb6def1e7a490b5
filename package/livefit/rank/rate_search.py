"""One rank's part of Lightning's range test for the learning rate."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LearningRateFinder
from lightning.pytorch.tuner import Tuner

from livefit.rank.attaching import attached
from livefit.rank.hand_back import write_result
from livefit.rank.model_setup import ModelSetup
from livefit.rank.session import Ending, Session
from livefit.rank.trainer_setup import listed
from livefit.runs.state import State

_DIVERGED = 100
"""Times the lowest loss. With Lightning's 4, one hard batch among the first would end the test."""


def search_rate(session: Session) -> Ending:
    job = session.job
    theirs = listed(job.options.get("callbacks"))
    job.options["callbacks"] = [each for each in theirs if not isinstance(each, LearningRateFinder)]
    session.choose_threads(None)
    setup = ModelSetup(session.recorder, session.settings.seed, False)
    trainer = session.trainer()
    data = session.loader(job.train_data, lambda: (trainer.current_epoch, 0))
    own_start = job.model.on_train_start

    def on_train_start() -> None:  # the test takes all callbacks away
        trainer.fit_loop.max_epochs = -1  # however short the epochs are, it takes its steps
        setup.on_train_start(trainer, job.model)
        own_start()

    job.model.on_train_start = on_train_start
    _keep_checkpoint_in_memory(trainer)
    session.take_callers_place(trainer, resumes=False)
    options: Any = job.arguments | {"update_attr": False, "early_stop_threshold": _DIVERGED}
    with attached(trainer, [setup], session.recorder):
        found: Any = Tuner(trainer).lr_find(job.model, data, **options)
    if session.group.rank == 0:
        rates, losses = (list(map(float, found.results[key])) for key in ("lr", "loss"))
        write_result(session.attempt.path, (rates, losses, found.suggestion()))
    return Ending(State.FINISHED)


def _keep_checkpoint_in_memory(trainer: Trainer) -> None:
    """The test saves the model to restore it, which would need a disk that all ranks share."""
    kept: list[dict[str, Any]] = []
    vars(trainer.strategy).update(
        save_checkpoint=lambda content, *args, **options: kept.append(content),
        load_checkpoint=lambda *args, **options: kept.pop(),
        remove_checkpoint=lambda *args: None,
    )
