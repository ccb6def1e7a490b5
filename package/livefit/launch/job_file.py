"""Writing a job to its run's folder, and reading it again."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from itertools import chain
from pathlib import Path
from types import FunctionType
from typing import Any

from lightning.pytorch import LightningDataModule

from livefit.errors import FormatError, LivefitError, OptionError
from livefit.files import appearing_whole
from livefit.launch.job_pickling import (
    References,
    code_of,
    definitions_of,
    job_pickler,
    job_unpickler,
)
from livefit.launch.new_code import redefine, take_place_of
from livefit.launch.sources import install_sources, save_sources
from livefit.models.modes import eval_layers
from livefit.pickling.compat import live_classes
from livefit.pickling.picklers import Pickler, Unpickler
from livefit.rank.checkpoint_file import read_checkpoint
from livefit.rank.compat.torch_internals import LAYER_CONTENTS, gradient_hooks
from livefit.rank.job import Job
from livefit.rank.stop_reason import RankTrainer
from livefit.rank.surroundings import torch_settings
from livefit.rank.trainer_setup import listed
from livefit.runs.code import save_code
from livefit.runs.data_files import note_data_files

OTHER_CALL = "livefit_call"
"""Among changed options, the key of fields that replace the job's, such as its `method`."""


_NEW_CODE = ".code.pkl"


class ChangedOptions:
    """Options that override a job's. They are pickled at once, so that a failure comes early."""

    _SUFFIX, _WHAT = ".pkl", "changed option"

    def __init__(self, options: dict[str, Any]) -> None:
        self._content = BytesIO()
        self.pickler = job_pickler(self._content)
        _dump(self.pickler, options, self._WHAT, [options.get("model")])

    def save(self, folder: Path) -> None:
        path = folder / f"changes-{len(list(folder.glob('changes-*.pkl'))):04d}{self._SUFFIX}"
        with appearing_whole(path) as draft:
            draft.write_bytes(self._content.getbuffer())
        save_sources(self.pickler.codes, folder)


class ChangedCode(ChangedOptions):
    """Newer classes and functions for a job, by their names, and perhaps a new model."""

    _SUFFIX, _WHAT = _NEW_CODE, "new code"

    def __init__(self, definitions: dict[str, Any], model: Any) -> None:
        content: dict[str, Any] = {"definitions": definitions}
        if model is not None:
            content |= {"model": model, "eval_layers": eval_layers(model)}
            content |= {"gradient_hooks": _hooks_of(model), "patches": _patches([*model.modules()])}
        super().__init__(content)


def save_job(job: Job, folder: Path, store: Path | None = None) -> list[Any]:
    """Return the classes and functions that the job uses. See `References` for `store`."""
    with appearing_whole(folder / "job.pkl") as draft, draft.open("wb") as file:
        # Two pickles with one memo: the model loads alone, yet callbacks may refer to it.
        pickler = job_pickler(file, references := References(folder, store))
        _dump(pickler, job.model, "model", [job.model])
        references.sets_arrays_aside, references.notes_paths_until = True, job.options
        rest = {"train_data": job.train_data, "val_data": job.val_data, "options": job.options}
        rest |= {name: getattr(job, name) for name in ("method", "arguments", "start", "shared")}
        rest |= {"eval_layers": eval_layers(job.model), "torch_settings": torch_settings()}
        rest["gradient_hooks"] = _hooks_of(job.model)
        parts = [job.train_data, job.val_data, *listed(job.options.get("callbacks"))]
        rest["patches"] = _patches([*job.model.modules(), *parts])
        _dump(pickler, rest, "data or a callback", parts)
    save_sources(pickler.codes, folder)
    save_code(code_of(pickler), folder)
    note_data_files(references.paths, folder)
    return definitions_of(pickler)


def load_job(folder: Path, *, gpu: bool = False, rename: Callable[[str], str] = str) -> Job:
    """Load the job. Tensors from any GPU come onto this one, or without `gpu` to the CPU."""
    install_sources(folder)
    trainer = object.__new__(RankTrainer)
    options = {"gpu": gpu, "trainer": trainer, "live": live_classes(), "rename": rename}
    with _reading(folder / "job.pkl", **options) as unpickler:
        model, rest = unpickler.load(), unpickler.load()
        _restore_hooks(rest)
        job = Job(model, **rest, definitions=unpickler.definitions, trainer=trainer)
    if "method" not in rest and job.train_data is None:  # format 1 told evaluations so
        job = replace(job, method="validate", arguments={"verbose": False})
    job = _with_changes(job, sorted(folder.glob("changes-*.pkl")), unpickler, options)
    if (call := job.options.pop(OTHER_CALL, None)) is None:
        return job
    if call["val_data"] is None and isinstance(job.train_data, LightningDataModule):
        call["val_data"] = job.train_data
    return replace(job, **call)


def load_job_model(folder: Path) -> Any:
    options = {"live": live_classes()}
    with _reading(folder / "job.pkl", **options) as unpickler:
        job = Job(unpickler.load(), None, None, {})
    return _with_changes(
        job, sorted(folder.glob(f"changes-*{_NEW_CODE}")), unpickler, options
    ).model


def _with_changes(job: Job, files: list[Path], first: Unpickler, options: dict[str, Any]) -> Job:
    earlier: list[Any] = [first]
    layers: list[Any] = []
    for file in files:
        with _reading(file, **options) as unpickler:
            content = unpickler.load()
            job.definitions.update(unpickler.definitions)
            if file.name.endswith(_NEW_CODE):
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


def _hooks_of(model: Any) -> list[tuple[Any, ...]]:
    return [(each, *hooks) for each in model.parameters() if any(hooks := gradient_hooks(each))]


def _restore_hooks(content: dict[str, Any]) -> None:
    for weight, before, after in content.pop("gradient_hooks", ()):
        list(map(weight.register_hook, before))
        list(map(weight.register_post_accumulate_grad_hook, after))
    for patch in content.pop("patches", ()):
        setattr(*patch)


def read_runs_checkpoint(file: Path, folder: Path, *, mapped: bool = False) -> dict[str, Any]:
    """The job in `folder` is loaded only if the checkpoint needs one of its classes."""
    return read_checkpoint(file, lambda: load_job(folder).definitions, mapped=mapped)


def check_job(folder: Path) -> None:
    """Refuse a job whose files are cut short, without unpickling them."""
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
        except Exception as error:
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
    except OSError:
        raise
    except Exception as error:
        if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
            raise OptionError(
                f"The {what} is nested too deeply to be sent to the training process. Keep long "
                "chains of objects in a list, or build them in a setup() method."
            ) from None
        raise OptionError(
            f"The {what} cannot be sent to the training process: {error}.{_culprit(parts)} "
            "Open files, locks, widgets and connections cannot be pickled, also not as globals "
            "that a class uses. Keep a path instead, and open it on first use."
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


def _culprit(parts: Sequence[Any]) -> str:
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        for part in parts:
            for name, value in getattr(part, "__dict__", {}).items():
                try:
                    job_pickler(nowhere).dump(value)
                except Exception:
                    where = "a layer" if name in LAYER_CONTENTS else f"the attribute {name}"
                    return f" It is in {where} of {type(part).__name__}."
    return ""
