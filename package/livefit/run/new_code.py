"""Going on with edited code and the old weights, and saying so when edits are left out."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from livefit.errors import OldCodeWarning, OptionError, warn
from livefit.files import appearing_whole
from livefit.launch.job_file import ChangedCode, load_job_model, read_runs_checkpoint
from livefit.launch.job_pickling import code_of, definitions_of
from livefit.lightning_packages import common_package
from livefit.models.knobs import module_knobs
from livefit.models.model_file import describe_model
from livefit.pickling.picklers import dumps, loads
from livefit.rank.resume_state import Checkpoint
from livefit.rank.resuming.checkpoint_file import write_checkpoint
from livefit.records import validated
from livefit.run.hyperparameters import describe_hyperparameters
from livefit.run.weights import prepare_for
from livefit.runs import code
from livefit.runs.changes import RATE, all_changes, pending_values
from livefit.runs.directory import RunDirectory
from livefit.runs.manifest import ModelSummary
from livefit.runs.recorded.history import History
from livefit.runs.saved import Saved
from livefit.runs.settable import Setting

_KEYS_LISTED = 12
_OLD_OBJECTS = "Its objects still have what the old __init__ gave them."


class Misfits(NamedTuple):
    new: list[str]
    gone: list[str]
    reshaped: dict[str, str]

    def __str__(self) -> str:
        shapes = [f"{name} {change}" for name, change in self.reshaped.items()]
        kinds = {"Not in the checkpoint": self.new, "Not in the model": self.gone}
        lines = []
        for kind, names in (kinds | {"Of another shape": shapes}).items():
            more = f" and {len(names) - _KEYS_LISTED} more" * (len(names) > _KEYS_LISTED)
            lines += [f"{kind}: {', '.join(names[:_KEYS_LISTED])}{more}"] * bool(names)
        return "\n".join(lines)


class NewCode:
    """What a resume or a fork does about edits, checked before anything is written."""

    def __init__(
        self,
        directory: RunDirectory,
        saved: Saved | None,
        model: Any,
        *,
        is_wanted: bool,
        strict: bool,
    ) -> None:
        self._model = model
        self._pickled: ChangedCode | None = None
        self.refitted: Checkpoint = {}
        """The checkpoint for a fork, if the old one does not fit its model."""
        old = code.read_code(directory.job)
        edits, name = code.find_edits(old), directory.path.name
        self._record = old.changed(files=old.files | code.read_files(edits.files))
        self._is_new = bool(edits.files)
        if model is not None:
            _check_package(model, directory.manifest.package)
            if saved:
                self._fit_weights(directory, saved, strict=strict)
        if model is not None or (is_wanted and old.definitions):
            self._take_definitions(old)
            absent = old.definitions.keys() - code.current_definitions(old.definitions).keys()
            if absent and model is None:
                warn(
                    f"This process does not define {', '.join(sorted(absent))}, so {name} keeps "
                    "what it had for that. Run the cells that define your classes first.",
                    stacklevel=5,
                )
            made = [each for each in edits.definitions if each.endswith(".__init__")]
            if made and model is None:
                warn(
                    f"{code.listed_edits(made)} changed, but the objects of {name} were made "
                    "before. For a model, pass a new one as model=.",
                    stacklevel=5,
                )
        elif edits.definitions:
            warn(
                f"{code.listed_edits(edits.definitions)} changed since {name} started, and it goes "
                "on with the old code. To take the new code, pass new_code=True.",
                stacklevel=5,
                category=OldCodeWarning,
            )
        if edits.files and model is None:
            warn(
                f"{code.listed_edits(edits.files)} changed since {name} last trained, and it goes "
                f"on with the new code. {_OLD_OBJECTS}",
                stacklevel=5,
            )

    def apply(self, directory: RunDirectory) -> None:
        if self._pickled:
            self._pickled.save(directory.job)
        if self._is_new:
            code.save_code(self._record, directory.job)
        if (model := self._model) is not None:
            summary = validated(describe_model(model), ModelSummary)
            directory.amend(
                model=summary, hyperparameters=describe_hyperparameters(model), typed_rate=None
            )

    def write_refitted(self, file: Path) -> None:
        is_ours = describe_model(self._model)["arguments"] is not None
        with appearing_whole(file) as draft, draft.open("wb") as content:
            write_checkpoint(self.refitted, content, weights_only=is_ours)

    def _take_definitions(self, old: code.CodeRecord) -> None:
        self._pickled = ChangedCode(code.current_definitions(old.definitions), self._model)
        new = code_of(self._pickled.pickler)
        definitions = old.definitions | new.definitions
        self._record = code.CodeRecord(
            definitions=definitions, files=self._record.files | new.files
        )
        self._is_new = True
        warn_of_stale_objects(definitions_of(self._pickled.pickler), new, stacklevel=6)

    def _fit_weights(self, directory: RunDirectory, saved: Saved, *, strict: bool) -> None:
        content = read_runs_checkpoint(directory.checkpoints.file(saved), directory.job)
        probe = loads(dumps(self._model), device="cpu")
        stored = dict(content["state_dict"])
        seen = content | {"state_dict": stored}
        is_complete = prepare_for(probe, seen)
        own, stored = probe.state_dict(), seen["state_dict"]
        misfits = _compare(own, stored, is_complete=is_complete)
        if not any(misfits) or not (probe.strict_loading or misfits.reshaped):
            return
        if strict:
            raise OptionError(
                f"The weights of step {saved.step:,} do not fit the new {type(probe).__name__}.\n"
                f"{misfits}\nTo go on with those that fit, and the new model's own for the rest, "
                "use fork(model=..., strict=False)."
            )
        warn(f"The fork has the old weights, except for these.\n{misfits}", stacklevel=6)
        kept = {k: v for k, v in stored.items() if k not in {*misfits.gone, *misfits.reshaped}}
        state = content["livefit"] | {"layers": None, "adopted": [], "attributes": {}}
        state["code_changes"] = len(code.code_changes(directory.job)) + 1  # with the new model
        self.refitted = content | {"state_dict": own | kept, "livefit": state}
        self.refitted |= {"optimizer_states": [], "lr_schedulers": []}
        self.refitted.pop("hyper_parameters", None)  # these describe the old model
        self.refitted.pop("livefit_loss", None)


def overruled_by(model: Any, directory: RunDirectory) -> dict[str, Setting]:
    """Return what must replace held values where a new model was given other ones than the old."""
    history = History.read(directory.events)
    manifest, commands = directory.manifest, directory.commands.since(0)
    held = pending_values(directory)
    for change in reversed(all_changes(manifest, history.control_events, commands)):
        held = change.values | held
    rate = describe_hyperparameters(model).get("learning_rate")
    is_rate_new = rate != manifest.hyperparameters.get("learning_rate")
    values: dict[str, Setting] = {RATE: None} if is_rate_new and held.get(RATE) is not None else {}
    new = {path: knob.value for path, knob in module_knobs(model).items() if path in held}
    old = module_knobs(load_job_model(directory.job)) if new else {}
    return values | {
        path: each for path, each in new.items() if path in old and each != old[path].value
    }


def warn_of_stale_objects(
    used: list[Any], record: code.CodeRecord, stacklevel: int, *, runs_here: bool = False
) -> None:
    """Say where the code that a rank will run is not that which this process has now."""
    if stale := code.find_edits(record).definitions:
        warn(
            f"{code.listed_edits(stale)} changed since the object was made, so the run has the "
            "old code. Make the model, the data and the trainer again to use the new code.",
            stacklevel + 1,
            OldCodeWarning,
        )
    if (edited := code.edited_since_import(used)) and runs_here:
        warn(
            f"{code.listed_edits(edited)} changed since it was imported here, so these steps take "
            "the old code. Restart the kernel to import the new.",
            stacklevel + 1,
            OldCodeWarning,
        )
    elif edited:
        warn(
            f"{code.listed_edits(edited)} changed since it was imported here, and the run has "
            f"the new code. {_OLD_OBJECTS} Restart the kernel to make them anew.",
            stacklevel + 1,
        )


def _compare(
    own: dict[str, torch.Tensor], stored: dict[str, torch.Tensor], *, is_complete: bool
) -> Misfits:
    reshaped = {}
    for name in [each for each in own if each in stored]:
        new, old = own[name], stored[name]
        is_sized = torch.is_tensor(new) and not torch.nn.parameter.is_lazy(new)
        if is_sized and torch.is_tensor(old) and new.shape != old.shape:
            reshaped[name] = f"{tuple(old.shape)} → {tuple(new.shape)}"
    gone = [name for name in stored if name not in own and is_complete]
    return Misfits([name for name in own if name not in stored], gone, reshaped)


def _check_package(model: Any, package: str) -> None:
    if (own := common_package([model])) != package:
        raise OptionError(
            f"The new model comes from {own}, but the run from {package}. Use the same."
        )
