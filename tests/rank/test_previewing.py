import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import Precision
from torch import nn

import livefit as lf
from livefit.loading.loaders import make_loader
from livefit.plots.panels import preview_panels
from livefit.rank.recording.previews import PreviewWriter
from livefit.runs.recorded.previews import LIMIT, Previews
from livefit.widgets.pictures import Pictures


class Calls(LightningModule):
    def __init__(self, function=lambda x: 2 * x, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.fixture
def preview_of(tmp_path):
    def take(model, *samples):
        settings, alone = lf.LightningTrainer(model)._settings, SimpleNamespace(rank=0, size=1)
        trainer = SimpleNamespace(
            lightning_module=model,
            val_dataloaders=[make_loader(samples, settings, alone, gpu=False)],
            precision_plugin=Precision(),
            global_step=0,
        )
        writer = PreviewWriter(Previews(tmp_path), lambda seconds: None)
        writer.on_train_start(trainer, model)
        writer.take(trainer)
        return Previews(tmp_path).read(0)

    return take


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("shape", "where"),
    [
        ((64,), ()),
        ((2, 64), 0),
        ((1, 1, 64), (0, 0)),
        ((8, 9), ()),
        ((3, 8, 9), 0),
        ((3, 5, 8, 9), (0, 2)),
    ],
)
def test_lines_pictures_and_volumes_are_drawn(preview_of, tmp_path, shape, where):
    given = noise(*shape)
    preview = preview_of(Calls(), (given, -given))
    for name, factor in (("input", 1), ("target", -1), ("prediction", 2)):
        np.testing.assert_array_equal(preview[name], factor * given[where][None])
    sent = []
    part = SimpleNamespace(send=lambda kind, content, images: sent.extend(images))
    Pictures(part, Previews(tmp_path)).show(has_ended=True)
    assert sent[-1].startswith(b"<svg" if given[where].ndim == 1 else b"\x89PNG")


@pytest.mark.parametrize(
    ("form", "function"),
    [
        (lambda x, y: {"name": "a", "y": y, "image": x}, lambda x: 2 * x),
        (lambda x, y: {"a": x, "b": y}, lambda batch: {"out": 2 * batch["a"]}),
        (lambda x, y: (x.numpy(), y.numpy(), 7), lambda x: (2 * x, None)),
        (lambda x, y: (x, x, y), lambda a, b: a + b),
    ],
)
def test_a_sample_may_be_a_dict_or_a_longer_tuple(preview_of, form, function):
    given = noise(1, 8, 9)
    preview = preview_of(Calls(function), form(given, -given))
    np.testing.assert_array_equal(preview["target"], -given)
    np.testing.assert_array_equal(preview["prediction"], 2 * given)


@pytest.mark.parametrize("crops_itself", [False, True])
def test_a_padded_input_is_cropped_to_its_target(preview_of, crops_itself):
    padded = noise(1, 12, 12)
    model = Calls(lambda x: x[..., 2:-2, 2:-2] if crops_itself else x)
    preview = preview_of(model, (padded, padded[:, 2:-2, 2:-2]))
    for name in ("input", "prediction"):
        np.testing.assert_array_equal(preview[name], preview["target"])


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_classes_are_shown_by_number_and_errors_as_wrong(preview_of, is_one_hot):
    labels = torch.arange(64).reshape(8, 8) % 20
    one_hot = nn.functional.one_hot(labels).permute(2, 0, 1).float()
    guess = one_hot.clone()
    guess[19, 0, 0] = 2
    preview = preview_of(Calls(lambda x: guess[None]), one_hot if is_one_hot else (guess, labels))
    np.testing.assert_array_equal(preview["target"][0], labels)
    wrong = preview_panels(preview)["error"].values[::4, ::4]  # small pictures are enlarged
    wrong = wrong if is_one_hot else wrong[..., 0] != wrong[..., 1]  # red, over a grey input
    assert (wrong[0, 0], wrong.sum()) == (1, 1)


def test_samples_with_missing_targets_come_last_and_spoil_no_scale(preview_of):
    given = noise(1, 8, 9)
    partly = given.where(given > -1, torch.nan)
    preview = preview_of(Calls(), *[(given, given * torch.nan)] * 5, (given, partly))
    np.testing.assert_array_equal(preview["target"][:1], partly)
    assert np.isfinite([panel.scale[1:] for panel in preview_panels(preview).values()]).all()


@pytest.mark.parametrize(
    ("sample", "output"),
    [((noise(30), 1), noise(1, 10)), ((noise(30), noise(1)), noise(1, 1)), ("text", None)],
)
def test_what_is_no_picture_has_no_preview(preview_of, sample, output):
    assert preview_of(Calls(lambda x: output), sample) is None


def test_the_log_of_a_model_of_tokens_does_not_speak_of_pictures(preview_of, caplog):
    assert preview_of(Calls(lambda x: noise(1, 10)), (torch.arange(30), 1)) is None
    assert "previews" not in caplog.text


def test_a_preview_changes_no_weight_no_mode_and_no_random_state(preview_of):
    norm = nn.BatchNorm2d(1)
    model = Calls(lambda x: norm(x.add_(torch.rand(1) + random.random())), norm=norm)
    sample = (noise(1, 8, 9), noise(1, 8, 9))

    def state():
        tensors = [torch.get_rng_state(), *sample, *model.state_dict().values()]
        return [t.tolist() for t in tensors], random.getstate(), np.random.get_state()[1].tolist()

    before = state()
    assert preview_of(model, sample)
    assert state() == before
    assert norm.training


def test_previews_are_bounded_on_disk_and_span_the_run(preview_of, tmp_path):
    large = noise(1, 900, 1500)
    preview, previews = preview_of(Calls(), *[(large, large)] * 4), Previews(tmp_path)
    assert previews.file(0).stat().st_size < 600_000
    for step in range(1, 100):
        previews.write(step, {name: values[:, :2, :2] for name, values in preview.items()})
    steps = previews.steps()
    assert (len(steps), steps[0], steps[-1]) == (LIMIT, 0, 99)
    assert max(np.diff(steps)) <= 4
