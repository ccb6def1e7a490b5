"""What a UNet with classes chooses from its data and its budget."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

import livefit as lf
from livefit.tasks.classes import NO_LABEL, _lovasz_loss
from support.here import fit_here, write_run
from support.toys import assert_same_weights
from support.views import card_of

RNG = np.random.default_rng(0)
FIELD = ndimage.gaussian_filter(RNG.standard_normal((6, 300, 260)), (0, 14, 14))
FIELD = (FIELD / FIELD.std()).astype("f4")
NOISE = RNG.standard_normal(FIELD.shape).astype("f4")
BLOBS, LINES = FIELD > 0, np.abs(FIELD) < 0.04


def textured(labels):
    return np.where(labels, NOISE, np.roll(NOISE, 1, 1) / 2 + NOISE * 0.85)


def pairs(labels, **options):
    return lf.PairedDataset(textured(labels), labels, **options)


def plan_for(data, model=None, **options):
    return write_run(model or lf.UNet(classes=2), data, **options).plan


def test_thin_and_thick_structures_get_other_patches_augmentation_and_losses():
    thin, thick = (plan_for(pairs(each, augment=True)) for each in (LINES, BLOBS))
    assert (thin.patch, thin.depth, thin.zoom, thin.lovasz) == ((96, 96), 3, False, 0)
    assert (thick.patch, thick.depth, thick.zoom, thick.lovasz) == ((192, 192), 4, True, 1)
    assert "pixels wide" in thin.reasons["patch"]


def test_the_budget_decides_the_width_and_the_batch():
    short, long = (plan_for(pairs(LINES), max_time=each, threads=2) for each in (20, "00:01:00:00"))
    assert short.width < long.width
    assert plan_for(pairs(LINES), max_epochs=1).batch_size == 2 < short.batch_size


def test_a_class_that_few_patches_hold_is_drawn_more_often():
    labels = np.zeros_like(LINES)
    labels[2, 100:102, 50:90] = True
    trainer = lf.LightningTrainer(lf.UNet(classes=2))
    job, _, _ = trainer._prepare(pairs(labels))
    assert (job.plan.rare, plan_for(pairs(LINES)).rare) == (True, False)
    assert np.mean([job.train_data[0][1].any() for _ in range(200)]) > 0.15


def test_the_size_of_the_values_is_kept_only_where_it_tells_the_class():
    levels = np.arange(6, dtype="f4")[:, None, None] % 2 + np.zeros_like(FIELD)
    assert plan_for(lf.PairedDataset(10 * levels + NOISE, levels)).scaling == "standard"
    assert plan_for(lf.PairedDataset((1 + 9 * levels) * NOISE, levels)).scaling == "standard"
    assert plan_for(pairs(BLOBS)).scaling == "sample"


def test_whatever_the_user_gives_wins():
    given = {"width": 16, "depth": 4, "scaling": "standard", "dice": 1, "optimizer": "adam"}
    model = lf.UNet(classes=2, **given)
    before = model.arguments
    options = {"batch_size": 1, "max_time": 999, "precision": 32}
    run = write_run(model, pairs(LINES, patch=(None, None), rare=False), **options)
    assert (run.plan.reasons, model.arguments) == ({}, before)
    assert plan_for(DataLoader(pairs(LINES))) is None
    assert plan_for(lf.PairedDataset(FIELD, FIELD), lf.UNet()) is None


def test_weights_that_the_user_has_set_are_kept():
    model = lf.UNet(classes=2)
    torch.nn.init.zeros_(model.network.head.weight)
    assert plan_for(pairs(LINES), model, max_time=999).width is None
    assert not model.network.head.weight.any()


def test_a_seed_decides_the_planned_weights():
    models = []
    for _ in range(2):
        torch.manual_seed(3)
        models.append(lf.UNet(classes=2))
    for model in models:
        assert plan_for(pairs(LINES), model, max_time=999).width > 16
    assert_same_weights(*models)


@pytest.mark.parametrize("is_rare", [False, True])
def test_planned_patches_stay_within_their_part_of_a_split(is_rare):
    labels = np.zeros_like(LINES) if is_rare else LINES.copy()
    labels[:, 100:102, 50:90] = True
    sections = np.arange(6, dtype="f4")[:, None, None] + np.zeros_like(FIELD)
    train, val = lf.split(lf.PairedDataset(sections, labels), val=0.4, shuffle=True)
    job, _, _ = lf.LightningTrainer(lf.UNet(classes=2))._prepare(train, val)
    seen = [{int(x.mean()) for x, _ in each} for each in (job.train_data, job.val_data, train, val)]
    assert job.plan.rare == is_rare
    assert seen[:2] == seen[2:]


def test_volumes_of_different_sizes_share_a_patch_and_foreign_samples_keep_theirs():
    volumes = [FIELD[:, :size, : size + 3] for size in (14, 20, 22)]
    data = ConcatDataset([lf.PairedDataset(each, each > 0) for each in volumes])
    run = fit_here(lf.UNet(classes=2, dims=3), data, data, max_steps=2)
    assert (run.plan.patch, run.step) == ((6, 16, 16), 2)
    uneven = [(torch.tensor(each[:1]), torch.tensor(each[0] > 0)) for each in volumes]
    assert plan_for(uneven, max_steps=2).batch_size == 1
    even = TensorDataset(torch.tensor(FIELD[:, None, :20, :20]), torch.tensor(BLOBS[:, :20, :20]))
    assert (plan := plan_for(even, max_steps=2)).batch_size == 6
    assert plan.patch is None


def test_a_run_shows_its_plan_and_new_models_take_its_weights(cluster):
    model, data = lf.UNet(classes=2), lf.PairedDataset(NOISE[:, :24, :24], BLOBS[:, :24, :24])
    run = lf.LightningTrainer(model, max_steps=2, max_time=9999).fit(data)
    assert (model.config.width, model.config.depth) == (run.plan.width, run.plan.depth) != (16, 4)
    assert f"width={run.plan.width}" in str(card_of(run))
    assert f"width={run.plan.width}: 9999 s on" in repr(lf.open_run(run.path).plan)
    assert_same_weights(model, run.model("last"))
    assert_same_weights(model, lf.load_model(run.export("m.safetensors"), into=lf.UNet(classes=2)))
    plan = run.plan
    resumed = run.resume(model=lf.UNet(classes=2), max_steps=3).wait()
    assert (resumed.step, resumed.plan) == (3, plan)
    assert resumed.model().arguments == model.arguments


@pytest.mark.parametrize("seed", range(5))
def test_the_lovasz_loss_of_sure_logits_follows_each_samples_iou(seed):
    generator = torch.Generator().manual_seed(seed)
    labels, guess = torch.randint(2, (2, 3, 9, 7), generator=generator)
    labels[:, :2] = NO_LABEL
    known = labels != NO_LABEL
    ious = [
        ((guess == n) & (labels == n)).sum((1, 2))
        / ((guess == n) & known | (labels == n)).sum((1, 2))
        for n in (0, 1)
    ]
    logits = 1e4 * torch.stack([1 - guess, guess], 1).double()
    assert float(_lovasz_loss(logits, labels)) / 1e4 == pytest.approx(
        1 - float(torch.stack(ious).mean()), abs=1e-3
    )


@pytest.mark.parametrize(
    ("shape", "depth", "precision"),
    [
        ((64, 64), 4, "bf16-mixed"),
        ((32, 128), 4, None),
        ((17, 24, 24), 2, "bf16-mixed"),
        ((16, 24, 24), 2, None),
        ((16, 16), 2, None),
    ],
)
def test_bfloat16_is_for_large_batches_with_no_flat_level(shape, depth, precision, monkeypatch):
    monkeypatch.setattr("livefit.training.trainer.has_bfloat16", lambda: True)
    values = torch.randn(16, 1, *shape).numpy()
    data = lf.PairedDataset(values, (values > 0).astype("u1"), shape)
    model = lf.UNet(classes=2, depth=depth, dims=len(shape))
    assert plan_for(data, model, batch_size=16).precision == precision
