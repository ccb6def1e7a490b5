"""What the config restates so as not to import torch, compared with the originals."""

import inspect
from typing import Any

import pytest
import torch
from lightning.pytorch import Trainer

import livefit as lf
from livefit import norms
from livefit.cli.config import checking, data, model, trainer
from livefit.datasets.field_norms import find_norm
from livefit.models.optimizers import OPTIMIZERS
from livefit.training.options import OTHER_WORDS, TUNING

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
        (
            trainer._Trainer,
            "LightningTrainer",
            {
                "model",
                "cluster",
                "seed",
                "root",
                "name",
                "callbacks",
                "unsqueeze_dim",
                *trainer._LABELS,
            },
        ),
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


def test_the_optimizers_have_torchs_options():
    def kind_of(option):
        plain = {float: float, int: float, bool: bool}.get(type(option.default), Any)
        return int if option.annotation is int else plain

    assert model._OPTIMIZERS.keys() == OPTIMIZERS.keys()
    for kind, build in OPTIMIZERS.items():
        real = {name: kind_of(each) for name, each in parameters(build).items()}
        del real["params"], real["lr"]
        stated = model._OPTIMIZERS[kind]
        if torch.__version__ < "2.13":  # it may lack an option, which the start then refuses
            stated = {name: each for name, each in stated.items() if name in real}
        assert stated == real, kind


def test_the_losses_have_torchs_defaults():
    for name, options in model.LOSSES.values():
        real = parameters(getattr(torch.nn, name))
        assert all(real[key].default == default for key, (_, default) in options.items()), name


def test_the_trainers_other_options_exist():
    assert trainer._LIGHTNING.keys() <= parameters(Trainer).keys()
    assert trainer._TUNING == TUNING
    assert OTHER_WORDS.items() <= checking._OTHER_WORDS.items()


def test_the_built_in_norms_are_livefits():
    every = {getattr(norms, name) for name in norms.__all__}
    assert set(map(find_norm, data._BUILT_IN_NORMS)) == every
