import lightning
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import livefit as lf
from support.here import fit_here, train_here
from support.toys import StopAt, assert_same_weights

CUBE = np.random.default_rng(0).normal(size=(4, 8, 16)).astype("f4")
FIRST, OTHER = lf.PairedDataset(2 * CUBE, abs(CUBE) / 2), lf.PairedDataset(5 * CUBE, 30 * abs(CUBE))
MASKS = lf.PairedDataset(CUBE, CUBE > 0)


def fresh(**options):
    return lf.UNet(width=2, depth=1, **options)


def from_a_run():
    return fit_here(fresh(scaling="standard"), FIRST).model()


def from_a_file():
    return lf.load_model(fit_here(fresh(), FIRST).export("model.safetensors"))


def fitted_by_hand(data=FIRST):
    model = fresh()
    model.fit_scaling(data)
    return model


def fitted_to_a_scale_of_just_one():
    return fitted_by_hand(lf.PairedDataset(np.sign(CUBE), CUBE > 0))


def trained_by_plain_lightning():
    trainer = lightning.Trainer(max_steps=1, barebones=True, accelerator="cpu")
    trainer.fit(model := fresh(), DataLoader(FIRST))
    return model


@pytest.mark.filterwarnings("ignore::UserWarning:lightning")
@pytest.mark.parametrize(
    "make",
    [
        from_a_run,
        from_a_file,
        fitted_by_hand,
        fitted_to_a_scale_of_just_one,
        trained_by_plain_lightning,
    ],
)
def test_training_on_at_no_rate_changes_no_prediction(make):
    model = make()
    model.learning_rate = 1e-30
    run = fit_here(model, OTHER)
    np.testing.assert_array_equal(lf.predict(run.model(), CUBE), lf.predict(model, CUBE))
    assert "keeps the scaling" in run.remarks[1]


def test_the_user_can_refit_it():
    model = from_a_run()
    model.fit_scaling(OTHER)
    scale = fit_here(model, FIRST).model().input_scaling.scale.item()
    assert scale == pytest.approx(5 * CUBE.std())


def test_labels_pass_a_kept_scale_by_also_after_a_resume():
    model = fitted_by_hand()
    model.loss_fn = nn.BCEWithLogitsLoss()
    whole, broken = (
        fit_here(model, MASKS),
        fit_here(model, MASKS, callbacks=[StopAt({("train", 2)})]),
    )
    assert broken.state == "stopped"
    assert_same_weights(train_here(broken).model("last"), whole.model("last"))
    assert broken.remarks == whole.remarks
    assert whole.model().target_scaling.scale == model.target_scaling.scale != 1


def test_a_scale_that_would_ruin_logits_is_refused():
    model = fitted_by_hand(lf.PairedDataset(CUBE, 1e6 * CUBE))
    model.loss_fn = nn.BCEWithLogitsLoss()
    with pytest.raises(lf.LivefitError, match="fit_scaling"):
        fit_here(model, MASKS)
    model.fit_scaling(MASKS)
    assert fit_here(model, MASKS).model().target_scaling.scale == 1


def test_only_a_channel_that_varies_far_from_zero_is_centred():
    wave = torch.randn(4, 1, 8, 64, generator=torch.Generator().manual_seed(0))
    envelope = torch.as_tensor(lf.envelope(wave.numpy())[...])
    inputs = torch.cat([wave, envelope, torch.full_like(wave, 0.1)], 1)
    model = lf.UNet(n_channels=3, width=2, depth=1)
    model.fit_scaling(list(zip(inputs, 5e6 + 2e5 * wave, strict=True)))
    assert model.input_scaling.offset.flatten().tolist() == [0, 0, 0]
    assert model.target_scaling(5e6 + 2e5 * wave).std().item() == pytest.approx(1, abs=0.01)
