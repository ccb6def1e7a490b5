import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app

LABELS = np.arange(48).reshape(6, 8) // 16
GREY = (5 * np.arange(48)).reshape(6, 8).astype("u1")
COLOURS = np.array([(0, 0, 0), (0, 200, 0), (255, 0, 0)], "u1")


def save(name, values, **options):
    Path(name).parent.mkdir(exist_ok=True)
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(name, **options)


def with_palette(order):
    image = Image.fromarray(np.argsort(order)[LABELS].astype("u1"))
    image.putpalette(COLOURS[order].tobytes())
    return image


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ([LABELS.astype("u1")] * 2, LABELS),
        ([(255 * (LABELS > 0)).astype("u1"), LABELS > 0], LABELS > 0),
        ([(65535 * (LABELS > 0)).astype("u2")] * 2, LABELS > 0),
        ([(127 * LABELS).astype("u1")] * 2, LABELS),
        ([COLOURS[LABELS], with_palette([2, 0, 1])], LABELS),
        ([with_palette([0, 1, 2]), with_palette([1, 2, 0])], LABELS),
        ([with_palette([0, 2, 1])] * 2, np.array([0, 2, 1])[LABELS]),
        (
            [np.where(LABELS == 2, 255, LABELS).astype("u1")] * 2,
            np.where(LABELS == 2, np.nan, LABELS),
        ),
    ],
)
def test_masks_as_people_save_them_give_the_same_classes(masks, expected, capsys):
    save("images/a1.png", np.dstack([GREY] * 3))
    save("images/a2.TIF", GREY)
    Path("images/._a1.png").touch()
    for number, mask in enumerate(masks, 1):
        save(f"masks/a{number}_mask.png", mask)
    data = pickle.loads(pickle.dumps(lf.ImageDataset("images", "masks")))
    assert "is class 1" in capsys.readouterr().out
    assert len(data) == 2
    for image, target in data:
        assert np.array_equal(image, GREY[None])
        np.testing.assert_array_equal(target[0], expected)


def test_colour_other_sizes_and_a_given_mapping():
    save("images/a.png", COLOURS[LABELS])
    save("images/b.png", GREY[:4, :5])
    save("masks/a.jpg", (255 * (LABELS > 0)).astype("u1"), quality=90)
    save("masks/b.png", COLOURS[LABELS][:4, :5])
    with pytest.raises(lf.LivefitError, match="as JPEG or smoothing"):
        lf.ImageDataset("images", "masks")
    mapping = {0: 0, 255: 1, "#00c800": 1, (255, 0, 0): 1}
    first, second = lf.ImageDataset("images", "masks", mapping=mapping)
    assert np.array_equal(first[0], COLOURS[LABELS].transpose(2, 0, 1))
    assert np.array_equal(first[1][0], LABELS > 0)
    assert np.array_equal(second[0][2, :4, :5], GREY[:4, :5])
    assert int((~second[1].isnan()).sum()) == 20


def test_faults_in_the_folders_are_named():
    for name in ("images/a.png", "images/b.png", "masks/a.png"):
        save(name, LABELS.astype("u1"))
    with pytest.raises(lf.LivefitError, match=r"images/b.png has no partner"):
        lf.ImageDataset("images", "masks")
    assert lf.ImageDataset("images", "masks", names=["a.png"]).names == ["a"]
    with pytest.raises(lf.LivefitError, match=r"a.png holds 2, which the mapping lacks"):
        lf.ImageDataset("images", "masks", names=["a"], mapping={0: 0, 1: 1})
    save("masks/b.png", LABELS.astype("u1")[:3])
    with pytest.raises(lf.LivefitError, match=r"b.png has \(6, 8\) pixels"):
        lf.ImageDataset("images", "masks")
    Path("masks/b.png").write_bytes(b"\x89PNG")
    with pytest.raises(lf.LivefitError, match=r"b.png cannot be read"):
        lf.ImageDataset("images", "masks")


def test_the_command_line_goes_from_folders_or_labels_to_classes(cluster):
    def run(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    for number in range(6):
        save(f"images/{number}.png", GREY + number)
        save(f"masks/{number}.png", COLOURS[LABELS])
    small = "--set model.depth=0 --batch-size 2"
    assert "(0, 200, 0) is class 1" in run(
        f"train --input images --target masks --classes 3 --name a {small}"
    )
    assert "6 × 6 × 8, uint8" in run("predict a images a.npy --mirror")
    survey = lf.synthetic_labelled_survey((6, 16, 32), layers=2)
    lf.save(survey.amplitudes, "in.sgy")
    lf.save(np.where(np.arange(6)[:, None, None] % 3, 255, survey.facies), "labels.sgy")
    flags = "--classes sand,shale --ignore 255 --position --loss cross_entropy --patch 8,8"
    run(f"train --input in.sgy --target labels.sgy {flags} --name b {small}")
    assert lf.open_run("b").best.name == "val_miou"
    assert "p-1-shale.sgy" in run("predict b in.sgy p.sgy --output probabilities")
    run("train runs/b --check")


def test_masks_in_the_alpha_channel_and_of_two_conventions():
    for name in "ab":
        save(f"images/{name}.png", GREY)
        save(f"masks/{name}.png", np.dstack([*[0 * GREY] * 3, (255 * (LABELS > 1)).astype("u1")]))
    for mapping in (None, {"transparent": 0, 0: 1}):
        assert np.array_equal(
            lf.ImageDataset("images", "masks", mapping=mapping)[0][1][0], LABELS > 1
        )
    for name, value in (("a", 1), ("b", 255)):
        save(f"masks/{name}.png", (value * (LABELS > 1)).astype("u1"))
    with pytest.raises(lf.LivefitError, match="Say what 255 means"):
        lf.ImageDataset("images", "masks")


def test_predicted_masks_have_their_images_names_and_sizes():
    save("images/a.png", GREY)
    save("images/b.jpg", GREY[:4, :5])
    model = lf.UNet(classes=3, width=2, depth=1)
    written, expected = lf.predict(model, "images", "out"), lf.predict(model, "images")
    assert np.array_equal(Image.open("out/b.png"), expected[1, :4, :5])
    assert np.array_equal(written[0], expected[0])
    for taken in ("out", "images"):
        with pytest.raises(lf.LivefitError, match="Choose another"):
            lf.predict(model, "images", taken, overwrite=taken == "images")


@pytest.mark.parametrize("time_axis", [-2, -1, None])
def test_augmented_masks_stay_on_their_images_and_time_keeps_its_direction(time_axis):
    labels = np.kron([[0, 2, 0], [2, 0, 255]], np.ones((20, 16))).astype("u1")
    time = np.indices(labels.shape)[time_axis or 0].astype("u1")
    save("images/a.png", np.dstack([labels, time, time]))
    save("masks/a.png", labels)
    mapping = {0: 0, 2: 2, 255: None}
    data = lf.ImageDataset("images", "masks", mapping=mapping, augment=True, time_axis=time_axis)
    torch.manual_seed(0)
    draws = [data[0] for _ in range(40)]
    for image, mask in draws:
        shown, mask = image[0].numpy(), mask[0].nan_to_num(255).numpy()
        assert set(np.unique(mask)) == {0, 2, 255}
        is_pure = np.isin(shown.round(3), [0, 2, 255])
        assert is_pure.mean() > 0.85
        assert np.array_equal(shown.round()[is_pure], mask[is_pure])
        if time_axis:
            assert (image[1].diff(dim=time_axis) > 0).float().mean() > 0.9
    assert len({image.numpy().tobytes() for image, _ in draws}) > 25
    torch.manual_seed(0)
    assert torch.equal(data[0][0], draws[0][0])
    assert np.array_equal(data.positioned(random=False)[0][0][0], labels)


def test_patches_through_a_stack_of_images_are_augmented_without_blending():
    for number in range(4):
        values = np.arange(64, dtype="u1").reshape(8, 8) + 64 * number
        save(f"images/{number}.png", values)
        save(f"masks/{number}.png", values % 2)
    data = lf.ImageDataset("images", "masks", (4, 8, 8), mapping={0: 0, 1: 1}, augment=True)
    torch.manual_seed(0)
    draws = [data[0] for _ in range(20)]
    for image, mask in draws:
        assert sorted(image.flatten().tolist()) == list(range(256))
        assert torch.equal(image % 2, mask)
    assert len({image.numpy().tobytes() for image, _ in draws}) > 1
