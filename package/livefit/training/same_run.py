"""For `resume=True`: telling whether a stored run is the one that a program describes."""

import re
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

from torch.nn.parameter import is_lazy

from livefit.errors import OptionError
from livefit.launch.job_file import load_job
from livefit.loading.identity import identify_data
from livefit.models.knobs import module_knobs
from livefit.models.model_file import describe_model
from livefit.rank.job import Job
from livefit.run.hyperparameters import describe_hyperparameters
from livefit.run.options import summarise
from livefit.runs.code import find_edits, listed_edits, read_code
from livefit.runs.data_files import changed_data_files
from livefit.runs.directory import RunDirectory
from livefit.runs.settings import Settings

FREE_SETTINGS = (
    *("use_gpu", "threads", "num_workers", "tensorboard", "max_restarts"),
    *("checkpoint_seconds", "max_pause_seconds", "keep_checkpoints"),
)
"""Each job may choose these anew."""
_FREE = (*FREE_SETTINGS, "default_root_dir", "logger", "log_every_n_steps", "enable_progress_bar")
_MOST_NAMED = 8
_layers: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()
"""Each model as it was first seen, since training may build layers and change attributes."""


def identity_of(job: Job, train_data: Any) -> dict[str, str]:
    """Describe what the rest of a manifest leaves out. `train_data` is as it was before a plan."""
    if (model := job.model) not in _layers:
        weights = [*model.named_parameters(), *model.named_buffers()]
        _layers[model] = {n: str(tuple(e.shape)) for n, e in weights if not is_lazy(e)}
        _layers[model] |= {name: repr(each.value) for name, each in module_knobs(model).items()}
    data = {"the training data": train_data, "the validation data": job.val_data}
    return {n: identify_data(e).name for n, e in data.items() if e is not None} | _layers[model]


def refuse_another(
    directory: RunDirectory,
    job: Job,
    settings: Settings,
    identity: dict[str, str],
    rate: float | None,
) -> None:
    """`rate` is a learning rate that was typed into the dashboard."""
    manifest, name = directory.manifest, directory.path.name
    if not (known := manifest.identity):  # it began without resume=True
        known = identity_of(stored := load_job(directory.job), stored.train_data)
    old = known | _texts(manifest.model.as_json(), manifest.hyperparameters)
    old |= _texts(asdict(manifest.settings), manifest.options)
    typed = {} if rate is None else {"learning_rate": rate}
    new = identity | _texts(describe_model(job.model), describe_hyperparameters(job.model), typed)
    new |= _texts(asdict(settings), summarise(job.options))
    if manifest.plan and manifest.plan.batch_size and job.plan and job.plan.batch_size:
        new["batch_size"] = old["batch_size"]  # it was planned for another machine
    differences = [
        f"{key} was {old.get(key, 'absent')}, and is now {new.get(key, 'absent')}."
        for key in old | new
        if old.get(key) != new.get(key)
    ][:_MOST_NAMED]
    edits = find_edits(read_code(directory.job))
    differences += [f"{listed_edits(each)} been edited." for each in edits if each]
    differences += filter(None, [changed_data_files(directory.job)])
    if differences:
        raise OptionError(
            "\n  ".join([f"resume=True cannot go on with {name}, which differs:", *differences])
            + "\nUndo that, or choose another name. To change the run itself, pass the changes, "
            f"such as max_epochs or new_code=True, to open_run({str(directory.path)!r}).resume()."
        )


def _texts(*parts: Any) -> dict[str, str]:
    """A value's text must not depend on its address, or on whether it has been through JSON."""
    values: dict[str, Any] = {}
    for part in parts:
        values |= {**(part.get("arguments") or {}), **part} if "class" in part else part
    kept = {name: each for name, each in values.items() if name not in (*_FREE, "arguments")}
    return {name: re.sub(r" at 0x\w+", "", repr(each)) for name, each in summarise(kept).items()}
