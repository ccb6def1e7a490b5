"""Configs as `livefit train --check` resolves them."""

import json
import shlex
from itertools import cycle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from livefit.cli.config.experiment import build_experiment
from livefit.cli.config.plan import check_config
from support.dasf import save_pair
from support.manual import example

PAIR = {"input": "original.npy", "target": "envelope.npy"}


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    save_pair()


def resolved(words):
    done = CliRunner().invoke(
        app, ["train", "--check", *shlex.split(words)], catch_exceptions=False
    )
    assert done.exit_code == 0, done.output
    return json.JSONDecoder().raw_decode(done.stdout)[0]  # an old click mixes stderr in


def build(**config):
    return build_experiment(check_config({"data": PAIR} | config, Path.cwd(), "the test"))


def test_paths_start_from_the_file_and_flags_override_it():
    folder = Path("my [1] configs").absolute()
    folder.mkdir()
    Path("original.npy").rename(folder / "original.npy")
    (folder / "a.toml").write_text(example("reference/config.md", "toml"))
    flags = "--target envelope.npy --patch 8x16 --optimizer sgd --seed 7 --set model.depth=2"
    config = resolved(f"'{folder}/a.toml' {flags}")
    assert config["data"]["input"] == str(folder / "original.npy")
    assert config["data"]["target"] == str(Path("envelope.npy").absolute())
    assert (config["data"]["patch"], config["seed"]) == ([8, 16], 7)
    assert (config["model"]["width"], config["model"]["depth"]) == (16, 2)
    assert config["optimizer"] == {"kind": "sgd", "learning_rate": 2e-3}
    assert config["root"] == str(Path("runs").absolute())

    (folder / "stored.json").write_text(json.dumps(config))
    assert resolved(f"'{folder}/stored.json'") == config


@pytest.mark.parametrize(
    ("setting", "how"),
    [("=true", True), ("=max-autotune", "max-autotune"), (".backend=eager", {"backend": "eager"})],
)
def test_compile_takes_what_the_trainer_takes(setting, how):
    config = resolved(f"--input original.npy --target envelope --set trainer.compile{setting}")
    assert config["trainer"]["compile"] == how


def test_all_mistakes_are_reported_together():
    with pytest.raises(lf.LivefitError) as caught:
        build(
            sead=1,
            max_epochs=3,
            precision="bf16-mixd",
            loss="hubber",
            data={"inptu": "original.npy", "target": "envelop.npy"},
            split={"val": 10},
            model={"width": -3, "kernel": "big"},
            optimizer={"kind": "sgd", "lr": 0.1},
            trainer={"batch_size": 0, "num_workers": True, "max_time": "soon"},
            cluster={"address": "node:1", "n_workers": 2},
        )
    first, *lines = str(caught.value).splitlines()
    mistakes = dict(line.strip().split(": ", 1) for line in lines)
    expected = {
        "sead": "Did you mean seed?",
        "max_epochs": "Did you mean trainer.max_epochs?",
        "precision": "Did you mean bf16-mixed?",
        "loss": "Did you mean huber?",
        "data.inptu": "Did you mean data.input?",
        "data.target": "Did you mean envelope.npy?",
        "split.val": "less than 1",
        "model": "width must be a positive",
        "model.kernel": "'big'",
        "optimizer.lr": "Did you mean optimizer.learning_rate?",
        "trainer": "batch_size must be",
        "trainer.num_workers": "true or false",
        "trainer.max_time": "seconds",
        "cluster": "exclude each other",
    }
    assert first == f"{len(expected)} mistakes in the test:"
    assert {place: text for place, text in expected.items() if text in mistakes[place]} == expected


def test_no_value_anywhere_ends_in_a_traceback():
    config = build(optimizer={"kind": "sgd", "momentum": 0.5}, model={"width": 2}).config
    places = [(None, key) for key in config]
    places += [(name, key) for name in config if type(config[name]) is dict for key in config[name]]
    refused = 0
    for (section, key), value in zip(places, cycle([None, -1, "x", [[]], {"a": 1}])):
        changed = json.loads(json.dumps(config))
        (changed[section] if section else changed)[key] = value
        try:
            build(**changed)
        except lf.LivefitError as error:
            assert key in str(error) or section in str(error)  # noqa: PT017
            refused += 1
    assert refused > len(places) / 2


def test_the_loss_optimizer_and_seed_reach_the_model():
    optimizer = {"kind": "SGD", "momentum": 0.5, "learning_rate": 0.25}
    model = build(loss={"kind": "huber", "delta": 0.1}, optimizer=optimizer, seed=3).model
    assert (type(model.loss_fn), model.loss_fn.delta) == (torch.nn.HuberLoss, 0.1)
    built = model.configure_optimizers()
    assert type(built) is torch.optim.SGD
    assert (built.defaults["lr"], built.defaults["momentum"]) == (0.25, 0.5)
    first, same, other = (next(m.parameters()) for m in (model, build(seed=3).model, build().model))
    assert torch.equal(first, same)
    assert not torch.equal(first, other)


def test_an_optimizers_options_that_are_written_as_text_mean_what_they_say():
    given = {"kind": "adam", "weight_decay": "0.01", "amsgrad": "no", "_note": "tried 0.1"}
    built = build(optimizer=given | {"betas": ["0.8", 0.9]}).model.configure_optimizers().defaults
    assert (built["weight_decay"], built["amsgrad"], *built["betas"]) == (0.01, False, 0.8, 0.9)
    with pytest.raises(lf.LivefitError, match="optimizer.amsgrad: must be .*'perhaps'"):
        build(optimizer=given | {"amsgrad": "perhaps"})


def test_the_data_sizes_the_model():
    with h5py.File("two.h5", "w") as file:
        file["a"], file["b"] = np.ones((4, 3, 16, 32)), np.ones(2)
    experiment = build(data=PAIR | {"input": {"path": "two.h5", "key": "a"}}, split=0)
    assert (experiment.model.config.n_channels, experiment.model.config.out_channels) == (3, 1)
    assert (len(experiment.train_data), experiment.val_data) == (4, None)
    with pytest.raises(lf.LivefitError, match="model.dims: is 2, but the data needs 3"):
        build(data=PAIR | {"patch": [2, 8, 8]}, model={"dims": 2})


def test_the_target_may_be_the_inputs_envelope():
    computed = build(data=PAIR | {"target": "envelope"}).val_data
    torch.testing.assert_close(computed[0], build().val_data[0])


def test_fields_are_found_beside_the_file():
    folder = Path("run [1]").absolute()
    folder.mkdir()
    for number in range(3):
        np.save(folder / f"in-{number}.npy", np.ones((2, 8, 8, 8), np.float32))
        np.save(folder / f"out-{number}.npy", np.ones((1, 8, 8, 8), np.float32))
    data = {"in_patterns": "in-*.npy", "tgt_patterns": ["out-*.npy"], "crop": 4}
    experiment = build_experiment(check_config({"data": data}, folder, "the test"))
    assert (len(experiment.train_data), len(experiment.val_data)) == (16, 8)
    assert (experiment.model.config.n_channels, experiment.model.config.dims) == (2, 3)
    assert build(**experiment.config).config == experiment.config


def test_a_time_limit_lifts_the_default_limit_on_epochs():
    trainer = build(trainer={"max_time": "01:30"}).config["trainer"]
    assert (trainer["max_time"], trainer["max_epochs"]) == (90, -1)


def test_a_config_from_a_newer_livefit_is_refused():
    with pytest.raises(lf.LivefitError, match="format 2.*Upgrade"):
        build(format=2)


@pytest.mark.parametrize(
    ("trainer", "epochs"),
    [({"max_time": "none"}, 1), ({"max_steps": -1}, 1), ({"max_time": 5}, -1)],
)
def test_only_a_real_limit_lifts_that_on_epochs(trainer, epochs):
    config = build(trainer=trainer | {"data_on_device": True}).config["trainer"]
    assert (config["max_epochs"], config["data_on_device"]) == (epochs, True)
