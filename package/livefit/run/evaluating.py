"""Validating, testing and predicting on the cluster, each in a run that lasts only for the call."""

import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from livefit.arrays.images.masks import check_one_mapping
from livefit.caller import Caller
from livefit.cluster.choosing import backend_for
from livefit.cluster.cluster import Cluster
from livefit.errors import OptionError, RunError
from livefit.files import link_or_copy
from livefit.launch.job_file import OTHER_CALL, ChangedOptions, check_job, load_job_model
from livefit.lightning_packages import package_of
from livefit.rank.hand_back import read_result
from livefit.rank.job import SCORED_DATA
from livefit.rank.session import TESTED_DATA, WEIGHTS
from livefit.rank.setup.trainer import DDP_OPTIONS
from livefit.records import read_record
from livefit.run.choosing import Chosen
from livefit.run.data_checks import as_scored, check_dataset, mappings_of
from livefit.run.starting import Plan, new_directory
from livefit.run.weights import has_outdated_files, later_code
from livefit.runs.attempt_records import Request
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.media import Media
from livefit.runs.settings import Settings
from livefit.runs.state import State
from livefit.runs.status import read_status
from livefit.runs.test_results import TestedData, TestResult
from livefit.tasks.surveys import all_answers
from livefit.watching.handle import RunHandle
from livefit.watching.terminal import follow


class Evaluation(NamedTuple):
    result: Any
    folder: Path
    """Where rank 0 has left its files."""
    weights: Path
    """For a stored run, a link to the checkpoint, which outlasts its deletion by that run."""
    media: Media


@contextmanager
def evaluated(run: RunHandle, *, output: bool = False) -> Iterator[Evaluation]:
    """Wait for a started evaluation. Its folder is then deleted, unless it has failed."""
    directory = RunDirectory(run.path)
    try:
        follow(run, progress=False, output=output)
        if run.status.reason == "needs one rank":
            _repeat_on_one_rank(directory)
            follow(run, progress=False, output=output)
    except KeyboardInterrupt:
        run.stop(force=True)
        shutil.rmtree(run.path, ignore_errors=True)
        raise
    run.wait()
    try:
        if run.state != State.FINISHED:
            raise RunError(f"{directory.path.name} was stopped, so it has no result.")
        folder = directory.attempts()[-1].path
        result = read_result(folder, directory.manifest.package)
        yield Evaluation(result, folder, directory.job / WEIGHTS, directory.media)
    finally:
        shutil.rmtree(directory.path)


def start_evaluation(
    run: RunDirectory, method: str, data: Any, weights: Path, cluster: Cluster | None
) -> RunDirectory:
    """Start "test", "predict" or "score" with a stored run's job and one of its checkpoints."""
    with new_directory(run.path.parent, f"{run.manifest.name}-{method}") as directory:
        link_or_copy(weights, directory.job / WEIGHTS)  # first, as a live run may delete it
        plan = _write_evaluation(directory, run, method, data, cluster)
    plan.launch(directory)
    return directory


def _write_evaluation(
    directory: RunDirectory, run: RunDirectory, method: str, data: Any, cluster: Cluster | None
) -> Plan:
    manifest = run.manifest
    if data is not None:
        check_dataset(data, "data")
        check_one_mapping([manifest.mapping, *mappings_of(data)])
    if package_of(data) not in (None, manifest.package):
        raise OptionError(
            f"{type(data).__name__} comes from {package_of(data)}, but the run's model from "
            f"{manifest.package}. Import them from the same package."
        )
    check_job(run.job)
    if method != "predict" and all_answers(data, "axes"):
        with suppress(ImportError, AttributeError):  # only the ranks can import the model
            data = as_scored(load_job_model(run.job), data)
    arguments = {"verbose": False} if method == "test" else {}
    call = {"method": method, "val_data": data, "arguments": arguments, "shared": None}
    has_ended = read_status(run).state.has_ended  # or its loggers are still in use
    options: dict[str, Any] = {OTHER_CALL: call} | ({} if has_ended else {"logger": False})
    settings = replace(manifest.settings, tensorboard=False, max_restarts=0)
    backend = cluster.backend if cluster else backend_for(manifest.cluster)
    if method == "score":
        had_group = any(len(each.request.ranks) > 1 for each in run.attempts())
        options = {SCORED_DATA: data, "logger": False, "use_distributed_sampler": False}
        options |= {DDP_OPTIONS: {}} if had_group else {}
        plan = Plan.make(backend, _on_one_rank(settings), None)
        plan = plan if has_ended else _beside(run.attempts()[-1].request, plan)
    else:
        plan = Plan.make(backend, settings, None)
    for file in set(run.job.iterdir()) - set(later_code(run, directory.job / WEIGHTS)):
        link_or_copy(file, directory.job / file.name)
    ChangedOptions(options).save(directory.job)
    directory.facts.update(loggers=run.facts.read().loggers)
    caller = manifest.caller.with_path_of(Caller.here())
    directory.publish(
        **manifest.changed(name=f"{manifest.name}-{method}", parent=None, caller=caller).as_json()
    )
    return plan


def merged_scores(results: list[dict[str, float]]) -> dict[str, float]:
    """Join the results of several loaders, whose names Lightning has made to differ."""
    return {name: float(value) for each in results for name, value in each.items()}


def keep_test_scores(
    run: RunDirectory,
    tested: Chosen,
    data: TestedData,
    results: list[dict[str, float]],
    media: Media,
) -> None:
    result = TestResult(
        **tested.saved._asdict(),
        is_final=tested.file == run.checkpoints.final_file(tested.saved.step),
        data=data,
        scores=merged_scores(results),
        time=time.time(),
        newest=run.checkpoints.newest(),
    )
    run.tests.add(result)
    run.media.take_from(media, tested.saved.step, f" (test on {data.name})")


def tested_data(folder: Path) -> TestedData:
    """Return what rank 0 has noted of the data of an evaluation, in its `folder`."""
    return read_record(folder / TESTED_DATA, TestedData) or TestedData()


def described(data: TestedData, name: str | None, run: RunDirectory, weights: Path) -> TestedData:
    """A test with edited files is kept apart, since `model()` gives the code as it was."""
    if name is not None:  # two sets may differ only in samples that were not looked at
        data = TestedData(digest=f"{data.digest}-{zlib.crc32(name.encode()):08x}", name=name)
    if has_outdated_files(run, weights):
        name = f"{data.name}, with edited code"
        return TestedData(digest=f"{data.digest}-edited", name=name, is_with_edits=True)
    return data


def _beside(live: Request, plan: Plan) -> Plan:
    """If no device is idle, share one with the live run, whose end may be days away."""
    host = live.ranks[0]
    if not plan.ranks[0].runs or host.address not in {e.address for e in plan.cluster.placements()}:
        return plan
    return replace(plan, gpu=live.gpu, ranks=[host.changed(beside=live.time)])


def _on_one_rank(settings: Settings) -> Settings:
    first = settings.devices[:1] if isinstance(settings.devices, list) else 1
    return replace(settings, devices=first, num_nodes=1)


def _repeat_on_one_rank(directory: RunDirectory) -> None:
    manifest = directory.manifest
    settings = _on_one_rank(manifest.settings)
    # The user's code may count on a process group.
    ChangedOptions({DDP_OPTIONS: {}, "use_distributed_sampler": False}).save(directory.job)
    directory.log(0).write_bytes(b"")
    Plan.make(backend_for(manifest.cluster), settings, None).launch(directory, 2)
