"""Shift-Tab on any public name shows a docstring, and its examples run."""

import doctest
import inspect
import re

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, LightningModule

import livefit as lf
from livefit.arrays.lazy import LazyArray
from support.toys import Paced
from support.trials import by_level, held


def public_names():
    """Lightning documents its own hooks, and docs/reference/hooks.md documents ours."""
    for name in lf.__all__:
        yield name, (item := getattr(lf, name))
        for owner in getattr(item, "__mro__", ()):
            for member, value in vars(owner).items() if "livefit" in owner.__module__ else ():
                is_hook = member.startswith("livefit_") or any(
                    issubclass(item, base) and hasattr(base, member)
                    for base in (LightningModule, Callback)
                )
                is_code = callable(getattr(item, member, None)) or inspect.isdatadescriptor(value)
                is_of_any_array = hasattr(LazyArray, member) and issubclass(item, LazyArray)
                if member[0] != "_" and is_code and not (is_hook or is_of_any_array):
                    yield f"{name}.{member}", getattr(item, member)


PUBLIC = dict(public_names())
DOCS = {name: inspect.getdoc(item) or "" for name, item in PUBLIC.items()}
# A docstring that several classes inherit is run once.
EXAMPLES = {
    name: doc for doc, name in {doc: name for name, doc in DOCS.items()}.items() if ">>>" in doc
}


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_a_docstring(name):
    assert DOCS[name]


class Given(dict):
    """What an example may use without making it. Each is made on first use."""

    def __missing__(self, name):
        if name in ("train", "val"):
            self["train"], self["val"] = lf.split(
                lf.PairedDataset(self["original"], lf.envelope(self["original"]))
            )
        elif name == "original":
            self[name] = lf.synthetic_survey((10, 16, 32))
        elif name == "trainer":
            self[name] = lf.LightningTrainer(lf.UNet(width=2, depth=1), batch_size=4)
        elif name == "run":
            self[name] = self["trainer"].start(self["train"], self["val"]).wait()
        elif name == "live_run":
            model = lf.UNet(width=2, depth=1)
            trainer = lf.LightningTrainer(model, max_epochs=-1, callbacks=[Paced()])
            self[name] = trainer.start(self["train"], self["val"])
        elif name == "trained_annotator":
            self[name] = lf.annotate(self["original"], "a.zarr", idle_seconds=0.1)
            self[name].labels[0] = self["original"][0] > 0
            self[name].start().wait()
        elif name == "make":
            self[name] = by_level
        elif name == "search":
            self[name] = lf.sweep(by_level, 1).wait()
        elif name == "live_search":
            self[name] = lf.grid(held, level=[0])
        else:
            raise KeyError(name)
        return self[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_its_example_runs(name, cluster):
    examples = doctest.DocTestParser().get_examples(EXAMPLES[name])
    runner, given = (
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS),
        Given(lf=lf, np=np, torch=torch),
    )
    test = doctest.DocTest(examples, {}, name, None, None, None)
    test.globs = given
    for used in {"trainer", "train"} & set(re.findall(r"\w+", EXAMPLES[name].partition(">>>")[2])):
        assert given[used] is not None  # a function that is pickled takes only those that exist
    for example in examples:
        example.want = example.want or "..."  # it need not show what it prints
    assert runner.run(test).failed == 0
