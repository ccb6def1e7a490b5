"""One rank's part of a validation, a test or a prediction."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from lightning.pytorch import Callback, Trainer

from livefit.loading.identity import identify_data
from livefit.models.knobs import put_into
from livefit.pickling.compat import named_as_in
from livefit.rank.attaching import attached
from livefit.rank.checkpoint_file import attributes_in, read_checkpoint
from livefit.rank.compat.epoch_loop import count_from
from livefit.rank.compat.logged_results import combining_by_name
from livefit.rank.hand_back import write_result
from livefit.rank.loggers import LoggerKeeper
from livefit.rank.model_setup import ModelSetup
from livefit.rank.resume_state import ResumeState
from livefit.rank.session import TESTED_DATA, WEIGHTS, Ending, Session
from livefit.rank.sharing import NeedsOneRank, SharingChecks, SharingStrategy
from livefit.rank.spinning import yielding_to_other_processes
from livefit.rank.step_metrics import StepMetrics
from livefit.rank.strategy import RankStrategy
from livefit.runs.state import State

_ALL_BATCHES: Any = SimpleNamespace(rank=0, size=1)


def evaluate(session: Session) -> Ending:
    job, group, recorder = session.job, session.group, session.recorder
    is_shared = group.size > 1
    if is_shared and not job.options.get("use_distributed_sampler", True):
        raise NeedsOneRank("its data is divided by the user's own code")
    job.options["use_distributed_sampler"] = False
    loggers, checks = LoggerKeeper(session, None), SharingChecks(group, job.method)
    ours: list[Callback] = [ModelSetup(recorder, session.settings.seed, True), loggers]
    ours += [StepMetrics(recorder, session.seed), session.clock, *[checks] * is_shared]
    session.choose_threads(None)
    trainer = session.trainer(SharingStrategy if is_shared else RankStrategy)
    data, arguments = session.loader(job.val_data, ranks=_ALL_BATCHES), dict(job.arguments)
    if (weights := session.directory.job / WEIGHTS).exists():
        arguments["ckpt_path"] = weights
        _load_instead(trainer, content := read_checkpoint(weights, lambda: job.definitions))
        put_into(job.model, attributes_in(content))
    trainer.strategy.connect(job.model)  # for a call without a model, which loads the best one
    arguments.setdefault("model", job.model)

    hand_back = session.take_callers_place(trainer, resumes=weights.exists())
    loop, is_scored = getattr(trainer, f"{job.method}_loop"), job.method != "predict"
    with (
        attached(trainer, ours, recorder),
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


def _load_instead(trainer: Trainer, content: dict[str, Any]) -> None:
    content.pop("loops", None)
    if "position" in content.get("livefit", {}):
        count_from(trainer, ResumeState(**content["livefit"]).position)

    def load(*args: Any, **options: Any) -> dict[str, Any]:
        module = trainer.lightning_module  # which has been set up by now
        return content | {"state_dict": named_as_in(module, content["state_dict"])}

    trainer.strategy.load_checkpoint = load  # type: ignore[method-assign]
