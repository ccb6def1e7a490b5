"""The run that trains on the labels: finding it again, starting it, and its latest weights."""

import copy
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from safetensors import SafetensorError
from safetensors.torch import load
from torch import nn

from livefit.annotation.feed import PURPOSE, Feed, Purpose
from livefit.annotation.label_map import LabelMap
from livefit.annotation.overlay import SharedGpu
from livefit.annotation.patches import PaintedPatches
from livefit.annotation.publishing import WEIGHTS, WeightPublisher
from livefit.annotation.slices import Slices
from livefit.errors import DataError, LivefitError, OptionError
from livefit.files import absolute
from livefit.hooks import call_hook
from livefit.labels.volume import Labels
from livefit.models.model_file import load_model
from livefit.models.modes import evaluating
from livefit.models.rebuilding import build_blank
from livefit.models.supervised import Supervised
from livefit.models.unet import UNet
from livefit.rank.setup.cores import usable_cores
from livefit.rank.setup.trainer import listed
from livefit.records import read_record
from livefit.run.run import Run
from livefit.runs.directory import INBOX, RunDirectory
from livefit.runs.state import State
from livefit.training.trainer import LightningTrainer

_TRACES, _SQUARE = 32, 96
# A stroke shows sooner than with the usual ones. A few strokes cannot tell whether gain matters.
_QUICK = {"growth": 1.5, "learning_rate": 0.03, "scaling": "standard"}
_STOP_SECONDS = 60
_OWN_OPTIONS = ("devices", "num_nodes", "max_epochs")


class Learner:
    def __init__(
        self, slices: Slices, labels: Labels, model: Any, idle_seconds: float, options: Any
    ) -> None:
        if own := [name for name in _OWN_OPTIONS if name in options]:
            raise OptionError(f"annotate trains on one device, until Stop. Leave {own[0]} out.")
        self._slices, self._labels, self._idle_seconds = slices, labels, idle_seconds
        self._given = _checked(model, labels, slices)
        self._options = {
            "batch_size": 4,
            "threads": max(1, usable_cores() - 1),  # one is left for the overlay and the browser
            "name": labels.path.stem,
            "logger": False,
            "keep_checkpoints": 2,
        } | options
        self._options["root"] = absolute(options.get("root", "runs"))
        self._trainer(self._blank(len(labels.classes)))  # to refuse a wrong option now
        self.map = LabelMap(slices, labels)
        self.run: Run | None = None
        self.feed: Feed | None = None
        self.network: nn.Module | None = None
        """The model with the latest weights. It is replaced, and never changed."""
        self.classes, self.gpu = 0, SharedGpu()
        self._stamp: object = None
        self._purpose = Purpose(
            labels=labels._folder.description.id,
            survey=slices.fingerprint(),
            recipe=_recipe(self._given, options),
            classes=0,
        )
        for run, purpose in self._earlier_runs():
            if purpose.changed(classes=0) == self._purpose:
                self.run, self.classes = run, purpose.classes
                self.feed = Feed(run.path / INBOX, slices, labels, self.map, self.classes)
                break

    @property
    def is_outgrown(self) -> bool:
        """Whether a class was added that a new run would learn."""
        return self._given is None and 0 < self.classes < len(self._labels.classes)

    def keep_up(self) -> None:
        """Pass new labels to the run, and take its new weights."""
        self.map.refresh()
        if self.run and not self.run.path.exists():
            self.run = self.feed = None
        if self.run and self.feed:
            if not self.run.state.has_ended:
                self.feed.update()
            self._take_weights(self.run.path / WEIGHTS)
        self.gpu.follow(self.run)

    def start(self) -> Run:
        self.keep_up()
        if not (self.map.labelled & ~self.map.held_out).any():
            raise DataError("There are no labels to train on. Paint a stroke of each class first.")
        for earlier, _ in self._earlier_runs():
            if earlier != self.run or self.is_outgrown:
                earlier.stop(timeout=_STOP_SECONDS)
        run, state = self.run, self.run and self.run.state
        if not (run and self.feed) or self.is_outgrown or state == State.FAILED:
            return self._start_anew(goes_on=state != State.FAILED)
        self.feed.update()
        return run.resume(**({"max_epochs": -1} if state == State.FINISHED else {}))

    def _start_anew(self, goes_on: bool) -> Run:
        model = self._blank(len(self._labels.classes))
        classes, feeds = len(call_hook(model, "classes")), []
        goes_on = goes_on and self.network is not None
        if goes_on:
            _inherit(model, self.network)

        def fill(inbox: Path) -> None:
            inbox.mkdir()
            feed = Feed(inbox, self._slices, self._labels, self.map, classes)
            feeds.append(feed)
            if goes_on and self.feed:
                feed.seen = self.feed.seen
            feed.update()
            self._purpose.changed(classes=classes).write(inbox / PURPOSE)

        trainer, patches = self._trainer(model)
        patches.fill = fill
        self.run = trainer.start(patches)
        self.feed, self.classes, self._stamp = feeds[0], classes, None
        return self.run

    def _trainer(self, model: LightningModule) -> tuple[LightningTrainer, PaintedPatches]:
        slices, geometry = self._slices, call_hook(model, "geometry")
        height, width = slices.size(0)
        size = min(height, _SQUARE), min(width, _SQUARE)
        if geometry and geometry.spans_traces:
            size = height, min(width, _TRACES)
        patches = PaintedPatches(size, slices.channels, time_is_last=slices.time == 2)
        publisher = WeightPublisher(patches, self._idle_seconds)
        callbacks = [*listed(self._options.get("callbacks")), publisher]
        options = self._options | {"callbacks": callbacks}
        if isinstance(model, UNet):
            model._left_open = frozenset()  # the first strokes are no ground for a plan
        return LightningTrainer(model, max_epochs=-1, devices=1, **options), patches

    def _blank(self, classes: int) -> Any:
        if self._given is not None:
            return copy.deepcopy(self._given)
        names = self._labels.classes[:classes]
        arguments = {"n_channels": self._slices.channels, "position": not self._slices.are_images}
        return build_blank(UNet, arguments | _QUICK | {"classes": names, "warp": False})

    def _take_weights(self, file: Path) -> None:
        with suppress(FileNotFoundError, SafetensorError):  # the next ones will be whole
            stat = file.stat()
            stamp = stat.st_ino, stat.st_mtime_ns
            if stamp != self._stamp:
                network = self._blank(self.classes)
                network.load_state_dict(load(file.read_bytes()))
                self.network, self._stamp = network.eval(), stamp

    def _earlier_runs(self) -> list[tuple[Run, Purpose]]:
        """Return the runs for these labels, newest first. A fork goes its own way."""
        found = []
        for file in self._options["root"].glob(f"[!.]*/{INBOX}/{PURPOSE}"):
            with suppress(LivefitError):
                purpose, directory = read_record(file, Purpose), RunDirectory(file.parent.parent)
                is_ours = purpose and purpose.labels == self._purpose.labels
                if purpose and is_ours and not directory.manifest.parent:
                    found.append((directory.manifest.created, Run(directory), purpose))
        return [each[1:] for each in sorted(found, key=lambda each: -each[0])]


def _checked(model: Any, labels: Labels, slices: Slices) -> LightningModule | None:
    if model is None:
        return None
    model = load_model(model) if isinstance(model, str | Path) else copy.deepcopy(model)
    if isinstance(model, nn.Module) and not isinstance(model, LightningModule):
        count = _outputs_of(model, slices.channels) or len(labels.classes)
        names = labels.classes[:count] if count <= len(labels.classes) else count
        model = Supervised(model, classes=names)
    classes = call_hook(model, "classes") if isinstance(model, LightningModule) else None
    if not classes:
        raise OptionError(
            "model must be a torch network that gives a logit for each class, a model with "
            "classes, such as UNet(classes=labels.classes), or the file of one."
        )
    if list(classes) != labels.classes[: len(classes)] and set(classes) == set(labels.classes):
        raise OptionError(
            f"The model has the classes {classes}, and the labels {labels.classes}. Give the "
            "labels that order."
        )
    if len(classes) > len(labels.classes):
        raise OptionError(
            f"The model has the classes {classes}, but the labels only {labels.classes}. Give "
            "the labels as many."
        )
    geometry = call_hook(model, "geometry")
    if geometry and (geometry.dims, geometry.channels or slices.channels) != (2, slices.channels):
        raise OptionError(f"annotate needs a model with dims=2 and n_channels={slices.channels}.")
    return model.cpu().train()


def _outputs_of(network: nn.Module, channels: int) -> int | None:
    """The labels may have gained classes since the network was built."""
    with suppress(Exception), evaluating(network):  # the user's code, whose fault the run names
        output = network(torch.zeros(1, channels, 64, 64))
        output = next(iter(output.values())) if isinstance(output, dict) else output
        return max(2, (output if torch.is_tensor(output) else output[0]).shape[1])
    return None


def _recipe(model: Any, options: dict[str, Any]) -> int:
    """Return a number that changes with the model's layers and settings, and the options."""
    plain = {name: e for name, e in options.items() if isinstance(e, int | float)}
    # Stored runs are found by this number, so an option that is left open must not change it.
    arguments = dict(getattr(model, "arguments", None) or {})
    arguments |= {"scaling": "standard"} if arguments.get("scaling") == "auto" else {}
    left_out = ("classes",) if arguments.get("lovasz") else ("classes", "lovasz")
    facts = model and (
        [(name, each.shape) for name, each in model.named_parameters()],
        *(getattr(model, name, None) for name in ("learning_rate", "optimizer")),
        {name: each for name, each in arguments.items() if name not in left_out},
    )
    return zlib.crc32(repr((facts, sorted(plain.items()))).encode())


def _inherit(model: nn.Module, earlier: Any) -> None:
    """Layers that have grown with the classes keep their first rows."""
    weights = model.state_dict()
    with torch.no_grad():
        for name, each in earlier.state_dict().items():
            weights[name][np.s_[: len(each)] if each.ndim else ...] = each
