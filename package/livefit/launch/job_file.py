"""Writing a job to its run's folder, and reading it again."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from io import BytesIO
from itertools import chain
from pathlib import Path
from types import FunctionType
from typing import Any

from livefit.errors import FormatError, LivefitError, OptionError, RunError
from livefit.files import appearing_whole
from livefit.launch.array_store import ArrayStore
from livefit.launch.job_code import install_sources, redefine, save_sources, take_place_of
from livefit.launch.job_pickling import (
    References,
    code_of,
    definitions_of,
    job_pickler,
    job_unpickler,
    name_culprit,
)
from livefit.launch.surroundings.carrying import describe_surroundings
from livefit.launch.surroundings.logging_setup import refuse_lost_handlers
from livefit.lightning_packages import is_a
from livefit.models.modes import eval_layers
from livefit.pickling.compat import compiled_parts, live_classes
from livefit.pickling.picklers import Pickler, Unpickler
from livefit.rank.compat.torch_internals import gradient_hooks
from livefit.rank.job import Job
from livefit.rank.resume_state import Checkpoint
from livefit.rank.resuming.checkpoint_file import read_checkpoint
from livefit.rank.resuming.frozen_weights import note_frozen
from livefit.rank.setup.stop_reason import RunTrainer
from livefit.rank.setup.trainer import listed
from livefit.rank.surroundings import torch_settings
from livefit.runs.code import NEW_CODE, code_changes, save_code
from livefit.runs.data_files import note_data_files
from livefit.runs.upgrade import upgraded_job

OTHER_CALL = "livefit_call"
"""Among changed options, the key of fields that replace the job's, such as its `method`."""
_UNSENT = "unsent.txt"
"""It says why the job could not be pickled. `job.pkl` may then still hold the model."""


class UnsendableError(OptionError):
    """A part of a job cannot be pickled."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason, remedy)
        self.reason = reason

    def __str__(self) -> str:
        return " ".join(self.args)


class ChangedOptions:
    """Options that override a job's. They are pickled at once, so that a failure comes early."""

    _SUFFIX, _WHAT = ".pkl", "changed option"

    def __init__(self, options: dict[str, Any]) -> None:
        self._content = BytesIO()
        self.pickler = job_pickler(self._content)
        _dump(self.pickler, options, self._WHAT, [options])

    def save(self, folder: Path) -> None:
        numbers = (int(file.name[8:].partition(".")[0]) for file in folder.glob("changes-*.pkl"))
        path = folder / f"changes-{max(numbers, default=-1) + 1:04d}{self._SUFFIX}"
        with appearing_whole(path) as draft:
            draft.write_bytes(self._content.getbuffer())
        save_sources(self.pickler.codes, folder)


class ChangedCode(ChangedOptions):
    """Newer classes and functions for a job, by their names, and perhaps a new model."""

    _SUFFIX, _WHAT = NEW_CODE, "new code"

    def __init__(self, definitions: dict[str, object], model: Any) -> None:
        content: dict[str, Any] = {"definitions": definitions}
        if model is not None:
            content |= {"model": model, "eval_layers": eval_layers(model)}
            content |= {"gradient_hooks": _hooks_of(model), "patches": _patches([*model.modules()])}
            content["compiled"] = compiled_parts(model)
        super().__init__(content)


def save_job(
    job: Job, folder: Path, root: Path | None = None, *, stays_here: bool = False
) -> list[Any]:
    """Return the classes and functions that the job uses. It shares arrays with `root`'s runs.

    If only the model can be pickled, that is kept, and the error is raised all the same. A job
    that `stays_here`, on this machine, refers to the files that its data maps.
    """
    failure = None
    with (
        closing(ArrayStore(folder, root)) as store,
        appearing_whole(folder / "job.pkl") as draft,
        draft.open("wb") as file,
    ):
        # Several pickles with one memo: the model loads alone, yet callbacks may refer to it.
        pickler = job_pickler(file, references := References(store))
        references.note_trained(job.model)
        _dump(pickler, job.model, "model", [job.model])
        store.end_pack()
        note_frozen(references.frozen_weights(job.model), folder)
        references.maps_arrays, references.notes_paths_until = True, job.options
        references.names_files, end_of_model = stays_here, file.tell()
        try:
            _dump_rest(pickler, job)
            dump_surroundings(pickler, stays_here=stays_here)
        except UnsendableError as error:
            file.truncate(end_of_model)
            failure = error
    if failure:
        raise failure
    save_sources(pickler.codes, folder)
    save_code(code_of(pickler), folder)
    note_data_files(references.paths, folder)
    return definitions_of(pickler)


def _dump_rest(pickler: Pickler, job: Job) -> None:
    rest = {"train_data": job.train_data, "val_data": job.val_data, "options": job.options}
    rest |= {name: getattr(job, name) for name in ("method", "arguments", "start")}
    rest |= {"eval_layers": eval_layers(job.model), "torch_settings": torch_settings()}
    rest |= {"gradient_hooks": _hooks_of(job.model), "compiled": compiled_parts(job.model)}
    parts = [job.train_data, job.val_data, *listed(job.options.get("callbacks"))]
    rest["patches"] = _patches([*job.model.modules(), *parts])
    # A model that is stored as its constructor's call has other layers once it is loaded.
    paths = {id(part): path for path, part in _parts_of(job.model).items()}
    rest["shared"] = job.shared and [paths.get(id(each), each) for each in job.shared]
    _dump(pickler, rest | {"surroundings": None}, "data or a callback", [*parts, rest])


def dump_surroundings(pickler: Pickler, *, stays_here: bool = False) -> None:
    """A fit that `stays_here` has all its handlers, and none of them should forbid its resume."""
    surroundings = describe_surroundings(pickler)
    if not stays_here:
        refuse_lost_handlers(surroundings["logging"])
    for module, place, value, _ in surroundings["values"]:
        if not isinstance(value, int | float | str):  # tried alone, so that an error can name it
            _dump(job_pickler(BytesIO()), value, f"variable {'.'.join([module, *place])}", [value])
    pickler.dump({"surroundings": surroundings})


def note_unsent(folder: Path, reason: str) -> str:
    """Keep, and return, what the run is to say in place of going on."""
    if not (folder / "job.pkl").exists():
        for file in folder.iterdir():
            file.unlink()
    said = (
        f"{reason} So this run cannot be resumed, forked or tested from its folder. Its weights "
        "are in run.checkpoint_path(). To go on, run your program again with "
        "fit(..., ckpt_path=run.checkpoint_path('last'))."
    )
    (folder / _UNSENT).write_text(said, encoding="utf-8")
    return said


def load_job(folder: Path, *, gpu: bool = False) -> Job:
    """Load the job. Tensors from any GPU come onto this one, or without `gpu` to the CPU."""
    _refuse_if_unsent(folder)
    install_sources(folder)
    trainer = object.__new__(RunTrainer)
    options = {"gpu": gpu, "trainer": trainer, "live": live_classes()}
    with _reading(folder / "job.pkl", **options) as unpickler:
        model, rest = unpickler.load(), unpickler.load()
        if "surroundings" in rest:
            rest |= unpickler.load()
        _restore_hooks(rest)
        if shared := rest.get("shared"):
            parts = _parts_of(model)
            rest["shared"] = [parts[each] if isinstance(each, str) else each for each in shared]
        loaded = {"definitions": unpickler.definitions, "functions": unpickler.functions}
        job = Job(model, **upgraded_job(rest), **loaded, trainer=trainer)  # type: ignore[arg-type]
    job = _with_changes(job, sorted(folder.glob("changes-*.pkl")), unpickler, options)
    if (call := job.options.pop(OTHER_CALL, None)) is None:
        return job
    if call["val_data"] is None and is_a(job.train_data, "LightningDataModule"):
        call["val_data"] = job.train_data
    return replace(job, **call)


def load_job_model(folder: Path, changes: int | None = None) -> Any:
    """With `changes`, it has only so many of the job's changes of code."""
    if not (folder / "job.pkl").exists():
        _refuse_if_unsent(folder)
    options = {"live": live_classes()}
    with _reading(folder / "job.pkl", **options) as unpickler:
        job = Job(unpickler.load(), None, None, {})
    return _with_changes(job, code_changes(folder)[:changes], unpickler, options).model


def _with_changes(job: Job, files: list[Path], first: Unpickler, options: dict[str, Any]) -> Job:
    earlier: list[Any] = [first]
    layers: list[Any] = []
    for file in files:
        with _reading(file, **options) as unpickler:
            content = unpickler.load()
            job.definitions.update(unpickler.definitions)
            if file.name.endswith(NEW_CODE):
                memos = (each.memo.copy().values() for each in (*earlier, unpickler))
                loaded = chain.from_iterable(memos)
                redefine(loaded, content.pop("definitions"))
                _restore_hooks(content)
                if "model" in content:
                    layers += job.model.named_modules()
                    take_place_of(layers, content["model"])
                job = replace(job, **content)
            else:
                job.options.update(content)
        earlier.append(unpickler)
    return job


def _parts_of(model: Any) -> dict[str, object]:
    return dict(chain(model.named_modules(), model.named_parameters()))


def _refuse_if_unsent(folder: Path) -> None:
    if (folder / _UNSENT).exists():
        raise RunError((folder / _UNSENT).read_text(encoding="utf-8"))


def _hooks_of(model: Any) -> list[tuple[Any, ...]]:
    return [(each, *hooks) for each in model.parameters() if any(hooks := gradient_hooks(each))]


def _restore_hooks(content: dict[str, Any]) -> None:
    for weight, before, after in content.pop("gradient_hooks", ()):
        list(map(weight.register_hook, before))
        list(map(weight.register_post_accumulate_grad_hook, after))
    for patch in content.pop("patches", ()):
        setattr(*patch)


def read_runs_checkpoint(file: Path, folder: Path, *, mapped: bool = False) -> Checkpoint:
    """The job in `folder` is loaded only if the checkpoint needs one of its classes."""
    return read_checkpoint(file, lambda: load_job(folder).definitions, mapped=mapped)


def check_job(folder: Path) -> None:
    """Refuse a job whose files are cut short, without unpickling them."""
    _refuse_if_unsent(folder)
    for path in (folder / "job.pkl", *folder.glob("changes-*.pkl")):
        if not path.is_file() or not path.stat().st_size:
            raise _damaged(path)
        with path.open("rb") as file:
            file.seek(-1, 2)
            if file.read() != pickle.STOP:
                raise _damaged(path)


@contextmanager
def _reading(path: Path, **options: Any) -> Iterator[Unpickler]:
    if not path.is_file():
        raise _damaged(path)
    with path.open("rb") as file:
        try:
            yield job_unpickler(file, path.parent, **options)
        except (EOFError, pickle.UnpicklingError) as error:
            raise _damaged(path, str(error)) from error
        except (ImportError, OSError, LivefitError):
            raise  # these say what is missing
        except Exception as error:  # an object's own code may raise anything
            raise OptionError(
                "An object of the job was pickled, but cannot be rebuilt from that "
                f"({type(error).__name__}: {error}). The traceback shows whose code fails. Make "
                "that object in a setup() method instead, or keep your own trainer and add "
                "livefit.Watch() to it."
            ) from error


def _damaged(path: Path, detail: str = "") -> FormatError:
    return FormatError(
        f"The job file {path} is missing, cut short or damaged{detail and f' ({detail})'}. Restore "
        "it from a copy, or load run.checkpoint_path() into your model and start a new run."
    )


def _dump(pickler: Pickler, content: Any, what: str, parts: Sequence[Any] = ()) -> None:
    try:
        pickler.dump(content)
    except pickle.PicklingError as error:
        if isinstance(error.__cause__, RecursionError):
            raise UnsendableError(
                f"The {what} is nested too deeply to be sent to the training process.",
                "Keep long chains of objects in a list, or build them in a setup() method.",
            ) from None
        raise UnsendableError(
            f"The {what} cannot be sent to another process: {error}.{name_culprit(list(parts))}",
            "Open files, locks, widgets and connections cannot be pickled, also not as globals "
            "that a class uses. Keep a path instead, and open it on first use.",
        ) from error


def _patches(parts: Sequence[Any]) -> list[tuple[type, str, Any]]:
    """Find the methods that the script or notebook has put on classes that a rank imports anew."""
    return patches_of(dict.fromkeys(kind for each in parts for kind in type(each).__mro__))


def patches_of(kinds: Iterable[type]) -> list[tuple[type, str, Any]]:
    return [
        (kind, name, value)
        for kind in kinds
        if kind.__module__ != "__main__"
        for name, value in vars(kind).items()
        if isinstance(value, FunctionType) and value.__module__ == "__main__"
    ]
