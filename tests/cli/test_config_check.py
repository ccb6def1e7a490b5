"""`livefit train --check`, which does without torch, against the classes that a run builds."""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from livefit.cli.config.experiment import build_experiment
from livefit.cli.config.plan import check_config
from support.dasf import save_pair
from support.manual import example

PAIR = {"input": "original.npy", "target": "envelope.npy"}
FIELDS = {"in_patterns": ["in-*.npy"], "tgt_patterns": ["out-*.npy"]}
SPLITS = [{"val": 0.3, "gap": gap, "shuffle": mix} for gap in (0, 2, 9) for mix in (False, True)]


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    save_pair()
    for number in range(3):
        np.save(f"in-{number}.npy", np.ones((2, 8, 8), np.float32))
        np.save(f"out-{number}.npy", np.ones((1, 8, 8), np.float32))
    np.save("line.npy", np.ones((1, 8), np.float32))
    Path("sentences.txt").write_text("".join(f"line {number}\n" for number in range(5)))
    lf.SequenceDataset.export("sentences.txt", "sentences.h5")


def plan(**config):
    return check_config({"data": PAIR} | config, Path.cwd(), "the test")


def assert_agrees(data, build):
    """Assert that the check refuses what `build` and `split` do, and sizes the model alike."""
    for split in SPLITS:
        try:
            sample, refusal = lf.split(build(), **split)[0][0], None
        except lf.LivefitError as error:
            refusal = str(error)
        if refusal:
            with pytest.raises(lf.LivefitError) as caught:
                plan(data=data, split=split)
            assert refusal in str(caught.value), (data, split)
            continue
        if isinstance(sample, tuple):
            sizes = len(sample[0]), len(sample[1]), sample[0].ndim - 1
        else:
            sizes = sample.shape[:2]
        assert tuple(plan(data=data, split=split).data.sizes.values()) == sizes, (data, split)


@pytest.mark.parametrize(
    "shapes",
    [
        *([shape, shape] for shape in [(16,), (8, 16), (1, 8, 16), (4, 8, 16)]),
        [(4, 3, 8, 16), (4, 8, 16)],
        [(4, 2, 16), (4, 1, 16)],
        [(4, 8, 16), (4, 8, 15)],
    ],
)
def test_pairs_are_judged_as_the_dataset_does(shapes):
    for name, shape in zip("ab", shapes, strict=True):
        np.save(f"{name}.npy", np.ones(shape, np.float32))
    for patch, augment in product([None, [8], [4, 8], [2, 4, 8]], [False, True]):
        options = {"patch": patch, "augment": augment}
        assert_agrees(
            {"input": "a.npy", "target": "b.npy", **options},
            lambda options=options: lf.PairedDataset("a.npy", "b.npy", **options),
        )


@pytest.mark.parametrize(
    "options",
    [
        {"crop": 4, "pad": [1, 2], "in_norms": ["torch.log1p"], "div_data": True},
        {"crop": [4]},
        {"pad": -1},
        {"scale_factor": 0},
        {"scale_factor": 2},
        {"cache": -1},
        {"in_vectors": [True, True]},
        {"tgt_vectors": True},
        {"in_norms": ["torch.log", "torch.log"]},
        {"tgt_norms": ["livefit.norms.log1"]},
        {"tgt_patterns": []},
        {"in_patterns": ["line.npy"], "tgt_patterns": ["line.npy"], "augment": True},
    ],
)
def test_fields_are_judged_as_the_dataset_does(options):
    assert_agrees(FIELDS | options, lambda: lf.FieldDataset(**FIELDS | options))


@pytest.mark.parametrize("side", [None, 2, 6, 8])
def test_sequences_are_judged_as_the_dataset_does(side):
    data = {"kind": "sequences", "input": "sentences.h5", "side": side}
    assert_agrees(data, lambda: lf.SequenceDataset("sentences.h5", side))


def test_values_that_are_not_finite_are_reported_once():
    np.save("a.npy", values := np.full((4, 8, 8), np.nan))
    data = {"input": "a.npy", "target": "envelope"}
    with pytest.raises(lf.LivefitError, match="All the inputs are NaN"):
        plan(data=data)
    values[1:] = 1
    np.save("a.npy", values)
    with pytest.warns(UserWarning, match="64 of the 256"):
        checked = plan(data=data)
    build_experiment(checked)  # a second warning would be an error


def test_the_start_finds_what_the_check_leaves_to_it():
    checked = plan(optimizer={"kind": "sgd", "momentum": -1}, trainer={"overfit_batches": 1.5})
    with pytest.raises(lf.LivefitError, match="(?s)2 mistakes.*sgd refuses.*Lightning refuses"):
        build_experiment(checked)


def test_a_norm_of_the_users_is_tried(monkeypatch):
    Path("own_norms.py").write_text("good = lambda field: field\nbad = lambda field: field[0]\n")
    monkeypatch.syspath_prepend(Path.cwd())
    Path("a.json").write_text(json.dumps({"data": FIELDS}))
    words = ["train", "a.json", "--check", "--set"]
    done = CliRunner().invoke(app, [*words, "data.in_norms=own_norms.good"])
    assert "Not checked until a run starts: the cluster and its GPUs." in done.output
    done = CliRunner().invoke(app, [*words, "data.in_norms=own_norms.bad"])
    assert "Make it return the same shape" in str(done.exception)


def test_the_check_imports_no_torch_and_says_what_it_leaves():
    Path("pairs.yaml").write_text(example("reference/config.md", "yaml"))
    Path("sequences.json").write_text(example("reference/config.md", "json"))
    Path("fields.json").write_text(json.dumps({"data": FIELDS | {"in_norms": "torch.log1p"}}))
    Path("wrong.yaml").write_text(
        "data: {input: original.npy, target: envelope}\nmodel: {widht: 1}"
    )
    for name in "pairs.yaml", "sequences.json", "fields.json", "wrong.yaml":
        command = [sys.executable, "-X", "importtime", "-m", "livefit", "train", name, "--check"]
        done = subprocess.run(command, capture_output=True, text=True)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert "numpy" in imported
        assert not imported & {"torch", "lightning", "distributed"}
        if name == "wrong.yaml":
            assert (done.returncode, done.stdout) == (1, "")
            assert "Did you mean model.width?" in done.stderr
        else:
            assert (done.returncode, json.loads(done.stdout)["format"]) == (0, 1)
            assert "Not checked until a run starts: whether torch accepts" in done.stderr
