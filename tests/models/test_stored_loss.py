"""A model that comes back from a run or a file trains on under its own loss, or not at all."""

import pytest
import torch
from torch import nn

import livefit as lf
from support.here import fit_here

SURVEY = lf.synthetic_survey((2, 8, 16))
DATA = lf.PairedDataset(SURVEY, SURVEY > 0)
BATCH = torch.randn(1, 1, 4, 4), torch.rand(1, 1, 4, 4).round()


def dice(prediction, target):
    prediction = prediction.sigmoid()
    return 1 - 2 * (prediction * target).sum() / (prediction.sum() + target.sum())


def returned(loss_fn):
    run = fit_here(lf.UNet(width=4, depth=1, loss_fn=loss_fn), DATA)
    from_lightning = lf.UNet.load_from_checkpoint(run.checkpoint_path())
    return run.model(), lf.load_model(run.export("m.safetensors")), from_lightning


@pytest.mark.parametrize(
    "loss_fn",
    [
        nn.BCEWithLogitsLoss(pos_weight=torch.tensor([3.0]), reduction="sum"),
        nn.HuberLoss(delta=0.1),
        nn.functional.l1_loss,
    ],
)
def test_one_of_torchs_losses_comes_back_with_its_options(loss_fn):
    for model in returned(loss_fn):
        assert model.loss_fn(*BATCH) == loss_fn(*BATCH)


def test_a_loss_of_ones_own_comes_back_from_the_run_and_is_asked_for_by_a_file():
    from_run, *from_files = returned(dice)
    assert from_run.loss_fn(*BATCH) == dice(*BATCH)
    for model in from_files:
        assert lf.predict(model, SURVEY).shape == SURVEY.shape
        with pytest.raises(lf.LivefitError, match=r"trained with the loss dice.*model.loss_fn"):
            lf.LightningTrainer(model).start(DATA)
        model.loss_fn = dice
        assert fit_here(model, DATA).state == "finished"


@pytest.mark.parametrize("channels", [1, 2])
def test_a_loss_of_ones_own_is_given_only_the_labelled_places(channels):
    model = lf.Supervised(nn.Identity(), dice, target_kind="labels")
    logits, labels = torch.randn(2, channels, 5, 6), torch.rand(2, channels, 5, 6).round()
    labels[:, :, :2] = torch.nan
    torch.testing.assert_close(model.loss(logits, labels), dice(logits[:, :, 2:], labels[:, :, 2:]))


def test_a_nan_that_became_a_class_number_is_named():
    def own(prediction, target):
        return nn.functional.cross_entropy(prediction, target[:, 0].long())

    labels = torch.tensor([0, 1, torch.nan, 1]).view(1, 1, 2, 2)
    with pytest.raises(lf.LivefitError, match=r"nan_to_num\(-100\)"):
        lf.Supervised(nn.Conv2d(1, 2, 1), own).training_step((torch.ones(1, 1, 2, 2), labels), 0)
