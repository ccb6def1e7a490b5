"""From a run's checkpoints back to models and files."""

import mimetypes
import pickle
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from livefit.arrays.writing.destination import check_replaceable
from livefit.errors import ExistingFileError, LivefitError, OptionError, RunError
from livefit.files import PathLike, absolute, appearing_whole
from livefit.hooks import call_hook
from livefit.launch.job_file import load_job, load_job_model, read_runs_checkpoint
from livefit.launch.stored_modules import edited_since, importing_as_stored, outdated_files
from livefit.lightning_packages import overrides
from livefit.models.description import is_model_file
from livefit.models.knobs import put_into
from livefit.models.model_file import build_model, save_model
from livefit.models.modes import ready_to_predict
from livefit.models.onnx_file import check_onnx, save_onnx
from livefit.models.stored_loss import MissingLoss
from livefit.pickling.compat import named_as_in
from livefit.rank.resume_state import Checkpoint
from livefit.rank.resuming import checkpoint_file, frozen_weights
from livefit.run.choosing import Which, choose
from livefit.runs.code import code_changes, code_versions, edited_files, read_code
from livefit.runs.directory import RunDirectory
from livefit.runs.settable import Setting
from livefit.runs.upgrade import attributes_in, hides_hyperparameters

_SCRIPT = "run.model().to_torchscript(path)"
_OTHER_FORMATS = {
    ".ort": "onnxruntime's converter on a .onnx file",
    **dict.fromkeys((".torchscript", ".ts", ".jit"), _SCRIPT),
    ".pt2": "torch.export",
    **dict.fromkeys((".h5", ".hdf5", ".keras", ".pb", ".tflite", ".npz", ".npy", ".pkl"), ""),
    **dict.fromkeys((".engine", ".plan", ".trt", ".mlmodel", ".mlpackage", ".gguf", ".zip"), ""),
    **dict.fromkeys((".sgy", ".segy", ".zarr", ".zgy", ".ipynb", ".yaml", ".toml", ".md"), ""),
}
_TORCH_FILES = (".pt", ".pth", ".ckpt")


class Restored(NamedTuple):
    model: Any
    step: int
    attributes: dict[str, Setting]
    """Those that were changed in training."""


def restore_model(directory: RunDirectory, which: Which) -> Restored:
    """The model has the code and the attributes that it had when the checkpoint was taken."""
    step, content = _read(directory, which)
    description, attributes = directory.manifest.model, attributes_in(content)
    changes = _code_changes_in(content)
    if description.arguments is None or changes not in (None, len(code_changes(directory.job))):
        with importing_as_stored(outdated_files(directory.job, _code_version_in(content))):
            _load(model := load_job_model(directory.job, changes), content)
        return Restored(ready_to_predict(model), step, attributes)
    built: Any = build_model(description.as_json(), content["state_dict"])
    if isinstance(built.loss_fn, MissingLoss):
        # Predicting needs no loss, and training says what is missing.
        with suppress(ImportError, OSError, RuntimeError, LivefitError):
            built.loss_fn = _own_loss(directory, content["state_dict"])
    put_into(built, attributes)
    return Restored(built, step, attributes)


def later_code(directory: RunDirectory, checkpoint: Path) -> list[Path]:
    """Return the job's files with code that came after this checkpoint."""
    if not (files := code_changes(directory.job)):
        return []
    changes = _code_changes_in(read_runs_checkpoint(checkpoint, directory.job, mapped=True))
    return [] if changes is None else files[changes:]


def has_outdated_files(directory: RunDirectory, checkpoint: Path) -> bool:
    """Whether a rank, which imports files as they are now, has other code than this checkpoint."""
    if not (edited_files(read_code(directory.job)) or code_versions(directory.job)[1:]):
        return False
    content = read_runs_checkpoint(checkpoint, directory.job, mapped=True)
    return bool(edited_since(directory.job, _code_version_in(content)))


def _code_version_in(content: Checkpoint) -> int:
    return (content.get("livefit") or {}).get("code", 0)


def _code_changes_in(content: Checkpoint) -> int | None:
    return (content.get("livefit") or {}).get("code_changes")


def load_last_into(model: Any, directory: RunDirectory) -> None:
    _load(model, _read(directory, "last")[1])


def export_model(directory: RunDirectory, path: PathLike, which: Which) -> None:
    file = absolute(path)
    is_taken = (suffix := file.suffix.lower()) in _OTHER_FORMATS or _names_a_document(suffix)
    if is_taken:
        other = _OTHER_FORMATS.get(suffix) or "that format's own tools on run.model()"
        raise OptionError(
            f"export writes safetensors or ONNX, and {file.name} names another format. End the "
            f"name in .safetensors or .onnx, or use {other}."
        )
    check_replaceable(file, ())
    if file.exists() and suffix not in (".onnx", ".safetensors") and not is_model_file(file):
        raise ExistingFileError(f"{file} is no model file, so it is not replaced. Name another.")
    if suffix == ".onnx":
        check_onnx()
        model = restore_model(directory, which).model
        save_onnx(model, _sample_input(directory, model), file)
        return
    if suffix in _TORCH_FILES:
        warnings.warn(
            f"{file.name} will hold safetensors, which load_model reads and torch.load does not. "
            "Lightning's own file is at run.checkpoint_path().",
            stacklevel=3,
        )
    model, step, attributes = restore_model(directory, which)
    manifest = directory.manifest
    details = {"axes": manifest.axes, "run": manifest.name, "step": step}
    optional = {"attributes": attributes, "mapping": manifest.mapping}
    save_model(model, file, details | {name: each for name, each in optional.items() if each})


def _names_a_document(suffix: str) -> bool:
    """Python's own table is the same on every machine."""
    kind = mimetypes.MimeTypes().types_map[True].get(suffix)
    return kind not in (None, "application/octet-stream")


def _sample_input(directory: RunDirectory, model: Any) -> torch.Tensor:
    """The run's data is read only if the model does not say what it takes."""
    if geometry := call_hook(model, "geometry"):
        cells = geometry.alignment or [1] * geometry.dims
        return torch.ones(geometry.channels or 1, *(4 * cell + 3 for cell in cells))
    data = load_job(directory.job).train_data
    try:
        sample = next(iter(data)) if isinstance(data, DataLoader) else data[0]
        inputs = torch.as_tensor(sample[0] if isinstance(sample, tuple | list) else sample)
    except (TypeError, RuntimeError, NotImplementedError) as error:
        raise OptionError(
            "ONNX needs a sample input, and this run's data does not begin with one. Call "
            "run.model().to_onnx(path, sample) instead."
        ) from error
    axis = directory.manifest.settings.unsqueeze_dim
    inputs = inputs[0] if isinstance(data, DataLoader) else inputs
    return inputs if axis is None else inputs.unsqueeze(axis)


def lightning_file(directory: RunDirectory, which: Which) -> Path:
    """A checkpoint that Lightning could not read as it is stored is written out again, whole."""
    file, arguments = choose(directory, which).file, directory.manifest.model.arguments
    checkpoint_file.allow_plain_data()
    try:
        content = checkpoint_file.read_plain_values(file, mapped=True)
    except pickle.UnpicklingError:  # it holds the user's objects, as Lightning's would
        if not frozen_weights.are_left_out(file):
            return file
        content = read_runs_checkpoint(file, directory.job, mapped=True)
    else:
        hides = hides_hyperparameters(content, arguments)
        if not (hides or frozen_weights.KEY in content):
            return file
        if hides and arguments is None:
            content = read_runs_checkpoint(file, directory.job)
        if hides:
            content = {"hyper_parameters": arguments or {}, **content}
        content = frozen_weights.put_back(content, file)
    (whole := directory.path / "converted" / file.name).parent.mkdir(exist_ok=True)
    with appearing_whole(whole) as draft, draft.open("wb") as output:
        checkpoint_file.write_checkpoint(content, output, weights_only=False)
    return whole


def _own_loss(directory: RunDirectory, weights: dict[str, torch.Tensor]) -> Any:
    model = load_job_model(directory.job)
    model.load_state_dict(weights)  # a loss may have learned, too
    return ready_to_predict(model).loss_fn


def _read(directory: RunDirectory, which: Which) -> tuple[int, Checkpoint]:
    while True:
        (step, _), file = choose(directory, which)
        try:
            if directory.manifest.model.arguments is None or code_changes(directory.job):
                return step, read_runs_checkpoint(file, directory.job)
            return step, frozen_weights.put_back(checkpoint_file.read_plain_values(file), file)
        except FileNotFoundError:
            if file.exists():  # otherwise the live run has just deleted it
                raise


def prepare_for(model: Any, content: Checkpoint) -> bool:
    """Call the hooks that come before a checkpoint's weights. Return False if `setup` failed."""
    is_complete = True
    if content["state_dict"].keys() - model.state_dict().keys() and overrides(model, "setup"):
        try:
            model.setup("fit")
        except RuntimeError:  # it needs a trainer
            is_complete = False
    if overrides(model, "configure_model"):
        model.configure_model()
    model.on_load_checkpoint(content)
    return is_complete


def _load(model: Any, content: Checkpoint) -> None:
    """Load weights as `load_from_checkpoint` does, also into layers that only `setup` makes."""
    prepare_for(model, content)
    put_into(model, attributes_in(content))
    for name, own in model.state_dict(keep_vars=True).items():
        stored = content["state_dict"].get(name)
        if torch.is_tensor(own) and torch.is_tensor(stored) and stored.dtype == torch.float64:
            own.data = own.data.double()  # precision="64-true" has converted it
    try:
        model.load_state_dict(
            named_as_in(model, content["state_dict"]), strict=model.strict_loading
        )
    except RuntimeError as error:
        raise RunError(
            f"The trained weights do not fit a new {type(model).__name__}, because training "
            "changed its layers. Make them in __init__ or configure_model, or take the weights "
            f"from run.checkpoint_path(). {error}"
        ) from error
