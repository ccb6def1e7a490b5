import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import TensorDataset
from torchmetrics.functional.classification import multiclass_jaccard_index

import livefit as lf
from support.here import fit_here
from support.segy import write_segy
from support.toys import StopAt, assert_same_weights
from support.views import answers, card_of, shown

NAMES = ["low", "<b>", "high"]


def thresholds(shape, seed=0):
    """The class of a sample is how far its smooth amplitude is above zero."""
    waves = np.sin(
        np.indices(shape)[-1] / 3
        + np.random.default_rng(seed).uniform(0, 7, (shape[0], *[1] * (len(shape) - 1)))
    )
    return (1000 * waves).astype("f4"), np.digitize(waves, [-0.5, 0.5]).astype("u1")


def small(**options):
    torch.manual_seed(0)
    return lf.UNet(**{"classes": NAMES, "width": 8, "depth": 1, "learning_rate": 0.04} | options)


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    inputs, labels = thresholds((24, 9, 41))
    train, val = lf.split(lf.PairedDataset(inputs, labels), val=0.25)
    root = tmp_path_factory.mktemp("runs")
    return (
        fit_here(small(), train, val, batch_size=3, max_epochs=12, root=root),
        inputs[18:],
        labels[18:],
    )


def test_it_learns_and_its_best_is_the_mean_iou_that_torchmetrics_gives(learnt):
    run, inputs, labels = learnt
    predicted = lf.predict(run.model(), inputs)
    assert (predicted.dtype, predicted.shape) == (np.uint8, labels.shape)
    ious = multiclass_jaccard_index(torch.tensor(predicted), torch.tensor(labels), 3, "none")
    assert (run.best.name, run.best.mode, run.best.assumed) == ("val_miou", "max", False)
    assert run.best.value == pytest.approx(float(ious.mean()))
    assert run.best.value > 0.8
    row = run.history().set_index("step").loc[run.best.step]
    assert [row[f"val_iou/{name}"] for name in NAMES] == pytest.approx(ious.tolist())
    assert row.val_accuracy == pytest.approx((predicted == labels).mean())


def test_an_ignored_class_has_no_iou_and_predicting_it_is_a_miss():
    truth, predicted = torch.tensor([[0, 1, 1, 2, 2]]), torch.tensor([[1, 0, 1, 2, 2]])
    task = lf.Supervised(torch.nn.Identity(), classes=NAMES, ignore=0).task
    task.count(torch.eye(3)[predicted].movedim(-1, 1), task.labels(truth))
    scores = {name: float(value) for name, value in task.scores().items()}
    assert scores == {"miou": 0.75, "accuracy": 0.75, f"iou/{NAMES[1]}": 0.5, f"iou/{NAMES[2]}": 1}
    assert scores["miou"] == multiclass_jaccard_index(predicted, truth, 3, ignore_index=0)


def test_so_it_is_if_only_the_dataset_ignores_that_class():
    labels = np.tile([0, 1, 2, 2], (4, 8, 2))
    pairs = lf.PairedDataset(np.zeros(labels.shape, "f4"), labels, ignore=0)
    (network := torch.nn.Conv2d(1, 3, 1)).bias.data = torch.tensor([9.0, 0, 0])
    model = lf.Supervised(network, classes=NAMES)
    logged = fit_here(model, pairs, pairs).history().filter(like="val_iou/")
    assert list(logged) == [f"val_iou/{name}" for name in NAMES[1:]]


def test_the_dashboard_has_a_legend_and_the_confusion(learnt):
    from livefit.widgets.dashboard import Dashboard

    run, inputs, labels = learnt
    assert card_of(run)["facts"][-2][0] == "best val mean IoU"
    dashboard = shown(Dashboard(run.name, run=run))
    preview = answers(dashboard, {"kind": "hello"})["preview"][0]
    assert (preview["kind"], [name for name, _ in preview["legend"]]) == ("overlays", NAMES)
    predicted = lf.predict(run.model("last"), inputs)
    expected = np.histogram2d(labels.ravel(), predicted.ravel(), [range(4)] * 2)[0]
    assert preview["confusion"]["counts"] == expected.tolist()
    assert "base64" in dashboard._still().as_output("a")["text/html"]
    dashboard._close()


def test_tiles_and_mirrors_are_averaged_before_the_decision(learnt):
    run, inputs, _ = learnt
    model, options = run.model(), {"tile": (6, 16), "mirror": True}
    odds = lf.predict(model, inputs, output="probabilities", **options)
    np.testing.assert_allclose(odds.sum(1), 1, atol=1e-5)
    assert np.array_equal(lf.predict(model, inputs, **options), odds.argmax(1))
    assert np.array_equal(lf.predict(model, inputs, output="confidence", **options), odds.max(1))
    noisy = inputs + 500 * np.random.default_rng(0).normal(size=inputs.shape).astype("f4")
    plain, turned = (lf.predict(model, e, output="probabilities") for e in (noisy, noisy[:, ::-1]))
    mirrored = lf.predict(model, noisy, output="probabilities", mirror=True)
    np.testing.assert_allclose(mirrored, (plain + turned[:, :, ::-1]) / 2, atol=1e-5)
    with pytest.raises(lf.LivefitError, match="was given no classes"):
        lf.predict(lf.UNet(width=2), inputs, output="classes")


@pytest.mark.parametrize("suffix", [".npy", ".zarr", ".h5", ".sgy"])
def test_each_output_is_written_to_each_format(learnt, suffix):
    run, inputs, _ = learnt
    inputs = inputs.copy()
    inputs[0, 0, 0] = np.nan
    model, source = run.model(), lf.save(inputs, "in.sgy")
    for output in ("classes", "confidence", "probabilities"):
        expected = lf.predict(model, inputs, output=output)
        written = lf.predict(model, source, f"{output}{suffix}", output=output)
        if isinstance(written, list):
            assert written[1].path.name == "probabilities-1-_b_.sgy"
            written = np.stack(written, 1)
        np.testing.assert_array_equal(written, expected)
    classes = lf.open_array(f"classes{suffix}")
    assert classes[0, 0, 0] == 255
    assert classes.classes == (NAMES if suffix in (".zarr", ".h5") else None)


def test_a_model_file_is_fine_tuned_frozen_and_for_other_classes(learnt):
    run, inputs, labels = learnt
    loaded = lf.load_model(run.export("m.safetensors"))
    assert (loaded.classes, loaded.arguments) == (NAMES, run.model().arguments)
    model = lf.load_model("m.safetensors", classes=["a", "b"]).freeze_encoder()
    data = lf.PairedDataset(inputs, labels == 1)
    tuned = fit_here(model, data, data, batch_size=2, max_epochs=15)
    assert_same_weights(tuned.model().network.encoders, loaded.network.encoders)
    assert tuned.best.value > 0.7


@pytest.mark.slow
def test_onnx_gives_the_same_at_any_size(learnt):
    onnxruntime = pytest.importorskip("onnxruntime")
    inputs, _ = thresholds((4, 9, 41))
    values = fit_here(
        lf.UNet(width=4, depth=2, position=True), lf.PairedDataset(inputs, abs(inputs))
    )
    for run in (learnt[0], values):
        session = onnxruntime.InferenceSession(run.export("m.onnx"))
        for shape in [(1, 1, 9, 41), (3, 1, 64, 32), (2, 1, 1, 101)]:
            batch = 1000 * torch.randn(shape)
            expected = run.model()(batch).detach().numpy()
            (got,) = session.run(None, {"input": batch.numpy()})
            np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(2, 1, 37), (2, 1, 5, 37), (2, 1, 5, 6, 37)])
@pytest.mark.parametrize("position", [False, True])
def test_it_takes_any_size_in_any_dimension(shape, position):
    model = small(dims=len(shape) - 2, position=position, depth=2)
    assert model(torch.randn(shape)).shape == (2, 3, *shape[2:])


@given(st.integers(0, 99), st.sampled_from([None, [1.0, 5.0, 0.5]]))
def test_the_loss_is_torchs_cross_entropy_and_a_dice_over_what_is_labelled(seed, weights):
    torch.manual_seed(seed)
    logits, labels = torch.randn(2, 3, 7), torch.randint(3, (2, 7))
    labels.view(-1)[: 3 + seed % 10] = 255
    known = labels != 255
    odds, hot = logits.softmax(1).movedim(1, -1)[known], nn.functional.one_hot(labels[known], 3)
    dice = (1 - 2 * (odds * hot).sum(0) / (odds + hot).sum(0))[hot.any(0)].mean()
    weight = weights and torch.tensor(weights)
    entropy = nn.functional.cross_entropy(logits, labels, weight, ignore_index=255)
    model = lf.Supervised(nn.Identity(), classes=3, ignore=255, class_weights=weights, dice=0.5)
    torch.testing.assert_close(model.loss(logits, labels), entropy + 0.5 * dice)
    as_nan = labels.float().where(known, torch.nan)[:, None]
    torch.testing.assert_close(model.loss(logits, as_nan), entropy + 0.5 * dice)


def test_position_tells_apart_layers_that_look_alike_and_patches_then_span_traces(cluster):
    labels = np.broadcast_to(np.arange(256) >= 100, (4, 4, 256)).astype("u1")
    data = lf.PairedDataset(np.ones(labels.shape, "f4"), labels, (4, 16))
    model = small(classes=2, position=True)
    run = lf.LightningTrainer(model, batch_size=2, max_epochs=25).fit(data, data)
    assert run.step == 50
    assert run.best.value > 0.9
    tiled = lf.predict(run.model(), np.ones((9, 256), "f4"), tile=(4, 16))
    assert (tiled == labels[0, 0]).mean() > 0.9


def test_joined_surveys_of_other_sizes_and_amplitudes_are_one_dataset():
    (loud, first), (quiet, second) = thresholds((8, 9, 41)), thresholds((8, 5, 30), 1)
    pairs = [(loud, first), (1e-9 * quiet, second)]
    one, other = (lf.PairedDataset(*each, (8, 40), pad=True) for each in pairs)
    run = fit_here(small(), *lf.split(one + other, val=0.25), batch_size=4, max_epochs=12)
    assert "scales each patch" in " ".join(run.remarks)
    assert (lf.predict(run.model(), 1e3 * loud) == first).mean() > 0.8


class Halving(nn.Module):
    """Like most published networks, it needs sizes that it can halve, and gives a dict."""

    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(1, 4, 4, 4), nn.ConvTranspose2d(4, 1, 4, 4)

    def forward(self, inputs):
        return {"out": self.up(self.down(inputs)) + inputs}


def test_any_network_segments_and_resumes_exactly_with_a_random_transform(cluster):
    def noisy(inputs, labels):
        return inputs + 100 * torch.randn_like(inputs) * np.random.rand(), labels

    def start(*callbacks):
        torch.manual_seed(0)
        model = lf.Supervised(Halving(), classes=2, ignore=255, class_weights="balanced")
        trainer = lf.LightningTrainer(model, batch_size=2, max_epochs=2, callbacks=callbacks)
        return trainer.start(*lf.split(data, val=0.3)).wait(60)

    inputs, labels = thresholds((12, 9, 41))
    labels = np.where(np.arange(12)[:, None, None] % 4, 255, labels // 2)
    data = lf.PairedDataset(inputs, labels, (5, 21), ignore=255, rare=True, transform=noisy)
    whole, stopped = start(), start(StopAt([("train", 3)]))
    assert (stopped.state, stopped.step) == ("stopped", 3)
    assert_same_weights(stopped.resume().wait(60).model("last"), whole.model("last"))
    assert whole.model().task.weights[1] > 1 > whole.model().task.weights[0]
    assert lf.predict(whole.model(), inputs).shape == inputs.shape


def test_a_classifier_is_ranked_by_accuracy_and_shows_samples_with_their_classes():
    from livefit.widgets.dashboard import Dashboard

    labels = torch.arange(24) % 2
    data = TensorDataset(torch.rand(24, 3, 6, 6) + 3 * labels[:, None, None, None], labels)
    network = nn.Sequential(nn.Flatten(), nn.Linear(108, 2))
    run = fit_here(
        lf.Supervised(network, None, 0.02, classes=["dark", "light"]),
        data,
        data,
        batch_size=8,
        max_epochs=3,
    )
    assert (run.best.name, run.best.value) == ("val_accuracy", 1)
    dashboard = shown(Dashboard(run.name, run=run))
    preview = answers(dashboard, {"kind": "hello"})["preview"][0]
    captions = {tuple(panel["caption"]) for panel in preview["panels"]}
    assert (len(preview["panels"]), captions) == (8, {("dark", "dark"), ("light", "light")})
    assert "base64" in dashboard._still().as_output("a")["text/html"]
    dashboard._close()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: lf.UNet(classes=1), "with the background"),
        (lambda: lf.UNet(classes="salt"), "a list of different names"),
        (lambda: lf.UNet(ignore=255), "need classes="),
        (lambda: lf.UNet(classes=2, class_weights=[1]), "each of the 2 classes"),
        (lambda: small().loss(torch.ones(1, 3, 2), torch.tensor([[0, 255]])), "ignore=255"),
        (lambda: small().loss(torch.ones(1, 3, 2), torch.tensor([[0, 0.5]])), "resized"),
        (lambda: small().loss(torch.ones(1, 3, 2), torch.ones(1, 3, 2)), "argmax"),
        (lambda: lf.Supervised(nn.Identity(), classes=3)(torch.ones(1, 5)), "5 channels"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(lf.LivefitError, match=words):
        mistake()


def test_a_network_that_gives_probabilities_or_a_loss_of_other_shapes_is_explained():
    network = nn.Sequential(nn.Conv2d(1, 1, 1), nn.Sigmoid())
    with pytest.raises(lf.LivefitError, match="ends in a sigmoid"):
        lf.Supervised(network, classes=2)(torch.ones(1, 1, 4, 4))
    with pytest.raises(lf.LivefitError, match="4 channels"):
        lf.Supervised(nn.Sequential(nn.Conv2d(1, 4, 8)), classes=2)(torch.ones(1, 1, 9, 9))
    model = lf.Supervised(network[0], nn.BCEWithLogitsLoss(), classes=2)
    with pytest.raises(ValueError, match="y.float()"):
        model.loss(model(torch.ones(1, 1, 4, 4)), torch.ones(1, 4, 4))


def test_a_survey_unlike_the_training_data_is_named_and_gaps_have_no_class():
    inputs, labels = thresholds((3, 4, 41))
    lines = list(np.ndindex(3, 4))[1:]

    def survey(name, values, **options):
        return write_segy(name, values.reshape(12, 41)[1:], lines, **options)

    data = lf.PairedDataset(survey("a.sgy", inputs), labels)
    model = fit_here(small(position=True), data, batch_size=3).model()
    written = lf.predict(model, "a.sgy", "classes.sgy")
    assert written[0, 0].min() == lf.save(written, "classes.zarr")[0, 0].min() == 255
    for copy in ("copy.zarr", "copy.h5"):
        assert lf.predict(model, lf.save("a.sgy", copy))[0, 0].min() == 255
    assert lf.save("copy.zarr", "copy.sgy").gaps.sum() == 1
    with pytest.warns(UserWarning, match="1 missing traces read as data"):
        lf.save("a.sgy", "copy.npy")
    for other, words in [
        (survey("b.sgy", inputs, interval=2000), "every 4 ms, and these begin at 0 ms .* 2 ms"),
        (inputs[..., 9:], "41 samples, and these have 32"),
    ]:
        with pytest.warns(UserWarning, match=words):
            lf.predict(model, other)


def test_another_network_is_fine_tuned_for_other_classes():
    def built(classes):
        network = nn.Sequential(nn.Conv2d(1, 5, 1), nn.Conv2d(5, classes, 1))
        return lf.Supervised(network, classes=classes)

    run = fit_here(built(3), lf.PairedDataset(*thresholds((2, 4, 9))))
    with pytest.raises(lf.LivefitError, match="pass those as classes= too"):
        lf.load_model(run.export("m.safetensors"), into=built(4))
    model = lf.load_model("m.safetensors", into=built(4), classes=4)
    assert_same_weights(model.network[0], run.model().network[0])


def test_a_model_that_needs_the_amplitudes_names_others():
    inputs, labels = thresholds((4, 9, 41))
    model = fit_here(small(scaling="standard"), lf.PairedDataset(inputs, labels)).model()
    with pytest.warns(UserWarning, match="amplitudes of"):
        lf.predict(model, 1000 * inputs)
