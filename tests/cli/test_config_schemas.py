"""What the config restates so as not to import torch, compared with the originals."""

import inspect

import pytest
import torch
from lightning.pytorch import Trainer

import livefit as lf
from livefit import norms
from livefit.cli.config import data, model, trainer
from livefit.datasets.periodic.norms import find_norm
from livefit.run.options import TUNING

OTHER_SECTIONS = {"loss_fn", "learning_rate", "optimizer", "encoder", "decoder"}
ONLY_AS_TEXT = {"in_patterns", "tgt_patterns", "in_norms", "tgt_norms"}


def parameters(build):
    every = inspect.signature(build).parameters
    return {name: each for name, each in every.items() if each.kind != each.VAR_KEYWORD}


@pytest.mark.parametrize(
    ("schema", "name", "left_out"),
    [
        (model._UNet, "UNet", OTHER_SECTIONS),
        (model._Autoencoder, "Autoencoder", OTHER_SECTIONS),
        (data._Fields, "FieldDataset", {"rank", "world_size"}),
    ],
)
def test_a_schema_has_the_names_types_and_defaults_of_its_class(schema, name, left_out):
    real = {key: each for key, each in parameters(getattr(lf, name)).items() if key not in left_out}
    assert schema.model_fields.keys() == real.keys()
    for key, field in schema.model_fields.items():
        default = inspect.Parameter.empty if field.is_required() else field.default
        assert default == real[key].default, key
        assert key in ONLY_AS_TEXT or field.annotation == real[key].annotation, key


def test_the_usual_learning_rates_are_the_models_own():
    for kind, name in model.KINDS.items():
        assert model._USUAL_RATE[kind] == parameters(getattr(lf, name))["learning_rate"].default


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
