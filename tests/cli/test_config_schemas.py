"""What the config reads or restates so as not to import torch, compared with the originals."""

import inspect
from typing import get_args

import pytest
import torch
from lightning.pytorch import Trainer

import livefit as lf
from livefit import norms
from livefit.cli.config import data, model, trainer
from livefit.cli.config.checking import arguments_of
from livefit.datasets.periodic.norming import find_norm
from livefit.run.options import TUNING

OTHER_SECTIONS = {"loss_fn", "optimizer", "encoder", "decoder"}


def parameters(build):
    every = inspect.signature(build).parameters
    return {name: each for name, each in every.items() if each.kind != each.VAR_KEYWORD}


@pytest.mark.parametrize(("kind", "name"), model.KINDS.items())
def test_a_models_section_has_the_names_types_and_defaults_of_its_class(kind, name):
    real = parameters(getattr(lf, name))
    fields = model.model_arguments(kind)
    assert fields.keys() == real.keys() - OTHER_SECTIONS
    for key, (annotation, default) in fields.items():
        assert default == real[key].default, key
        assert real[key].annotation in (annotation, *get_args(annotation)[:1]), key


def test_a_signature_is_read_as_python_reads_it():
    texts = dict.fromkeys(("in_norms", "tgt_norms"), str)
    fields = arguments_of("datasets/periodic/fields.py", "FieldDataset", "rank", **texts)
    real = parameters(lf.FieldDataset)
    assert fields == {
        key: (texts.get(key, each.annotation), each.default)
        for key, each in real.items()
        if key not in ("in_patterns", "tgt_patterns", "rank")
    }


def test_the_trainers_settings_have_its_defaults():
    real = parameters(lf.LightningTrainer)
    assert all(real[name].default == default for name, (_, default) in trainer._SETTINGS.items())


def test_the_losses_have_torchs_defaults():
    for name, options in model.LOSSES.values():
        real = parameters(getattr(torch.nn, name))
        assert all(real[key].default == default for key, (_, default) in options.items()), name


def test_the_trainers_other_options_exist():
    assert trainer._LIGHTNING.keys() <= parameters(Trainer).keys()
    assert trainer._TUNING == TUNING


def test_the_built_in_norms_are_livefits():
    every = {getattr(norms, name) for name in norms.__all__}
    assert set(map(find_norm, data._BUILT_IN_NORMS)) == every
