"""Images are read as their files have them, and predictions for them are images."""

import struct
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app

NOISE = np.random.default_rng(0).integers(0, 2**16, (5, 6, 8), "u2")


def folder(name, images):
    Path(name).mkdir()
    for stem, values in images.items():
        Image.fromarray(np.asarray(values, "u1")).save(f"{name}/{stem}.png")
    return name


@pytest.mark.parametrize(("bands", "planar"), list(product((2, 3, 4, 5), ("contig", "separate"))))
def test_a_tiff_keeps_all_its_bands_and_bits(bands, planar):
    values = NOISE[:bands] if planar == "separate" else np.moveaxis(NOISE[:bands], 0, -1)
    kind = "rgb" if bands in (3, 4) else "minisblack"
    tifffile.imwrite("a.tif", values, photometric=kind, planarconfig=planar, compression="lzw")
    assert np.array_equal(lf.open_array("a.tif"), NOISE[None, :bands])


def test_pages_and_numbered_files_stack_in_their_order():
    tifffile.imwrite("a.tif", NOISE, photometric="minisblack")
    assert np.array_equal(lf.open_array("a.tif"), NOISE)
    folder("slices", {f"z{number}": np.full((2, 2), number) for number in range(12)})
    assert lf.open_array("slices")[:, 0, 0].tolist() == list(range(12))


def test_an_image_past_the_limit_is_refused_by_its_header():
    Image.new("RGB", (1, 1)).save("a.png")
    content = bytearray(Path("a.png").read_bytes())
    content[16:24] = struct.pack(">II", 13_000, 13_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    with pytest.raises(lf.LivefitError, match="13,000 × 13,000 × 3 values"):
        lf.open_array("a.png")


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ([0, 17, 156, 255], [0, 17, 156, None]),
        ([0, 255], [0, 1]),
        ([255], [1]),
        ([0, 127, 255], [0, 1, 2]),
        ([2, 5], [2, 5]),
    ],
)
def test_what_a_masks_values_mean(values, classes):
    images, masks = (folder(name, {"a": [values]}) for name in ("images", "masks"))
    mapping = lf.ImageDataset(images, masks).mapping
    assert [mapping[each] for each in values] == classes


def test_folders_share_one_mapping_which_the_model_file_keeps(cluster):
    black, green, red = (0, 0, 0), (0, 200, 0), (255, 0, 0)
    images = folder("images", {"a": NOISE[0, :1, :3]})
    train = lf.ImageDataset(images, folder("all", {"a": [[black, green, red]]}))
    fewer = folder("fewer", {"a": [[black, red, red]]})
    trainer = lf.LightningTrainer(lf.UNet(classes=3, width=2, depth=0), max_epochs=1)
    with pytest.raises(lf.LivefitError, match=r"\(255, 0, 0\) is class 2, and in another it is 1"):
        trainer.fit(train, lf.ImageDataset(images, fewer))
    run = trainer.fit(train, lf.ImageDataset(images, fewer, mapping=train.mapping))
    said = CliRunner().invoke(app, ["info", str(run.export("a.safetensors"))]).output
    assert "UNet" in said
    assert "(255, 0, 0) is class 2" in said
    with pytest.raises(lf.LivefitError, match="names another format"):
        run.export("run.html")


@pytest.mark.parametrize(
    ("bands", "is_folder", "output"),
    list(product((1, 3), (False, True), ("classes", "probabilities", "confidence"))),
)
def test_any_images_are_predicted_to_images_of_their_own_sizes(bands, is_folder, output):
    pixels = np.moveaxis(NOISE[:bands] >> 8, 0, -1).squeeze()
    folder("images", {"a": pixels, "b": pixels[:4, :5]})
    torch.manual_seed(0)
    model = lf.UNet(classes=4, n_channels=bands, width=2, depth=1)
    suffix = ".png" if output == "classes" else ".tif"
    source, out = ("images", "out") if is_folder else ("images/a.png", f"a{suffix}")
    expected = lf.predict(model, source, output=output, progress=False)
    expected = (expected[0] if is_folder else expected).squeeze()
    written = lf.predict(model, source, out, output=output, progress=False)
    for array in (written[...], lf.open_array(out)[...]):
        assert np.array_equal((array[0] if is_folder else array).squeeze(), expected)
    file = f"out/a{suffix}" if is_folder else out
    found = np.array(Image.open(file)) if output == "classes" else tifffile.imread(file)
    assert np.array_equal(found, expected)
    if is_folder:
        assert lf.open_array(f"out/b{suffix}").shape[-2:] == (4, 5)


@pytest.mark.parametrize(("bands", "source"), list(product((1, 3), ("images", "images/a.png"))))
def test_the_painter_writes_masks(cluster, bands, source):
    pixels = np.moveaxis(NOISE[:bands] >> 8, 0, -1).squeeze()
    folder("images", {"a": pixels, "b": pixels[:4, :5]})
    annotator = lf.annotate(source, "a.zarr", idle_seconds=0.2)
    annotator.labels[0, :2], annotator.labels[0, 4:] = 0, 1
    annotator.start().wait(60)
    annotator.predict("out")
    expected = lf.predict(annotator.model, source, progress=False).reshape(-1, 6, 8)[0]
    assert np.array_equal(Image.open("out/a.png"), expected)


@pytest.mark.parametrize(
    "names",
    [
        ["d0.25", "d0.5", "d1.0", "d1.25"],
        ["z-10", "z-5", "z0", "z5"],
        ["S1", "s2", "S3"],
        ["a", "a-2", "a-10", "b"],
        ["2020-01-05", "2020-01-20", "2020-02-01"],
    ],
)
def test_names_are_ordered_as_a_person_would(names):
    assert lf.open_array(folder("slices", {name: [[0]] for name in names})).names == names


@pytest.mark.parametrize("order", "<>")
def test_an_imagej_stack_that_describes_only_its_first_page(order):
    options = {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}
    tifffile.imwrite("a.tif", NOISE, byteorder=order, **options)
    assert np.array_equal(lf.open_array("a.tif"), NOISE)
