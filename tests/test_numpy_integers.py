"""Each call gives with NumPy's integers, even narrow ones, just what it gives with Python's."""

import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import livefit as lf
from livefit.models.model_file import save_model
from support.fields import noise, save_fields
from support.segy import write_segy

CUBE = noise(130, 3, 140)
# Their arguments reach a run or a cluster, whose own tests try them.
NOT_HERE = {"LightningTrainer", "Trainer", "Run", "Cluster", "Sweep", "sweep", "grid"}


def stored(build):
    torch.manual_seed(0)
    save_model(build(), path := Path("model.safetensors"), {})
    return path.read_bytes(), lf.load_model(path).arguments


def unet(n):
    sizes = {"out_channels": n(2), "width": n(100), "depth": n(1), "growth": n(2), "dims": n(2)}
    rest = {"kernel": np.array([n(1), n(3)]), "stride": n(2)}
    optimizer = {"kind": "sgd", "momentum": n(0)}
    return stored(lambda: lf.UNet(n(2), False, n(1), **sizes, **rest, optimizer=optimizer))


def autoencoder(n):
    sizes = {"n_channels": n(3), "side": n(16), "latent_size": n(100), "width": n(100)}
    return stored(lambda: lf.Autoencoder(**sizes, learning_rate=n(1)))


def opened(n):
    CUBE.tofile("raw")
    write_segy(
        "a.sgy", CUBE[:2].reshape(6, -1), [(i, j) for i in (1, 2) for j in (1, 2, 3)], at=(9, 21)
    )
    raw = lf.open_array("raw", shape=(n(3), n(65), -1), dtype="f4", offset=n(0))
    segy = lf.open_array("a.sgy", inline_byte=n(9), crossline_byte=n(21), sample_format=n(5))
    return pickle.dumps((raw, segy)), raw[n(1), n(2) : n(60) : n(7)], segy[n(1), [n(0), n(2)]]


def paired(n):
    data = lf.PairedDataset(CUBE, CUBE, (n(2), n(100)), fill=n(0))
    part = data.within(((n(0), n(120)), (n(0), n(3)), (n(0), n(127))))
    return len(part), part[n(127)], data.get_subset([n(127)])[n(0)], pickle.dumps(part.region)


def images(n):
    Path("images").mkdir(exist_ok=True)
    Image.fromarray(np.eye(130, dtype="u1")).save("images/a.png")
    options = {"mapping": {n(0): n(1), n(1): n(100)}, "time_axis": np.int8(-1)}
    return lf.ImageDataset("images", "images", (n(100), n(127)), **options)[n(3)]


def other_classes(n):
    stored(lambda: lf.UNet(classes=n(100), ignore=n(127), depth=n(0)))
    return repr(lf.load_model("model.safetensors", classes=n(3)).arguments)


def fields(n):
    sizes = {"crop": [n(100), n(2)], "pad": n(100), "scale_factor": n(1), "cache": n(100)}
    files = save_fields("x", noise(1, 300, 4), noise(1, 300, 4))
    data = lf.FieldDataset(files, files, **sizes, div_data=True, rank=n(1), world_size=n(2))
    return len(data), data[n(1)]


def sequences(n):
    Path("text").write_text("ab" * 100)
    lf.SequenceDataset.export("text", "out.h5", side=n(16), truncate=True, overwrite=True)
    data = lf.SequenceDataset("out.h5", n(32))
    return repr(data.side), data[n(0)], data.to_text(data[0], n(100))


def hilbert(n):
    mapper = lf.HilbertMapper(n(16), n(3))
    return repr(mapper), mapper.to_tokens(mapper.to_grid([n(2), n(1)] * 100), n(127))


def plotted(n):
    figure = lf.plot_prediction(CUBE, CUBE, section=n(127), trace=n(1), time_axis=np.int8(-2))
    return figure.get_suptitle(), figure.axes[-1].get_title("left")


def executor(n):
    sizing = {"threads_per_worker": n(3)}
    return repr(lf.DaskPipelineExecutor(port=n(80), cluster_kwargs=sizing)._room().values())


CALLS = {
    "ReplayChanges": lambda n: repr(lf.ReplayChanges([(n(2), {"width": n(3)})]).changes),
    "AsyncDataset": lambda n: lf.AsyncDataset([1, 2], str, num_workers=n(0))[n(1)],
    "Autoencoder": autoencoder,
    "DaskPipelineExecutor": executor,
    "FieldDataset": fields,
    "HilbertMapper": hilbert,
    "PairedDataset": paired,
    "SequenceDataset": sequences,
    "Supervised": lambda n: repr(lf.Supervised(nn.Identity(), None, n(1)).learning_rate),
    "UNet": unet,
    "ImageDataset": images,
    "attribute": lambda n: lf.attribute(CUBE, "rms", n(2), window=n(127))[n(127), n(1)],
    "browse": lambda n: repr(lf.browse(CUBE, overlay=CUBE > 0, classes=n(3))._legend),
    "load_model": other_classes,
    "synthetic_labelled_survey": lambda n: tuple(
        lf.synthetic_labelled_survey((n(2), n(100), n(120)), n(100), n(1))
    ),
    "envelope": lambda n: lf.envelope(CUBE, n(2))[n(127), n(1), n(100) :],
    "open_array": opened,
    "plot_prediction": plotted,
    "predict": lambda n: lf.predict(nn.Identity(), CUBE[:, 0], tile=(n(100), n(100))),
    "split": lambda n: [
        list(lf.split(range(300), **options)[0])
        for options in (
            {"gap": n(100)},
            {"shuffle": True, "seed": n(100)},
            {"folds": n(100), "fold": n(99)},
        )
    ],
    "synthetic_survey": lambda n: lf.synthetic_survey(np.array([n(3), n(120)]), n(100)),
}


@pytest.mark.parametrize("name", CALLS)
def test_numpy_integers_serve_as_integers(name):
    expected = CALLS[name](int)
    for kind in (np.int8, np.uint8, np.int64, np.uint64):
        assert_equal(CALLS[name](kind), expected)


def assert_equal(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(got, expected, strict=True):
            assert_equal(*pair)
    else:
        assert np.array_equal(got, expected) if hasattr(got, "shape") else got == expected


def test_no_public_name_that_takes_an_integer_is_left_out():
    def takes_one(item):
        annotations = (each.annotation for each in inspect.signature(item).parameters.values())
        return any(re.search(r"\bint\b", str(each)) for each in annotations)

    names = set(lf.__all__) - NOT_HERE - {"LivefitError"}
    assert {name for name in names if takes_one(getattr(lf, name))} <= CALLS.keys()
