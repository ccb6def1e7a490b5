import torch
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf
from livefit.models.classes.classification import warped


@given(st.lists(st.integers(8, 40), min_size=1, max_size=3), st.integers(0, 99), st.booleans())
def test_a_label_stays_with_its_sample_in_its_trace(sizes, seed, has_channel):
    torch.manual_seed(seed)
    axis = -1 - seed % len(sizes)
    numbers = torch.arange(3 * torch.Size(sizes).numel()).view(3, 1, *sizes)
    inputs = torch.cat([numbers, -numbers], 1).float()
    moved, labels = warped(inputs, numbers if has_channel else numbers[:, 0], axis)
    known = ~labels.isnan()
    assert moved.shape == inputs.shape
    assert known.any()
    assert torch.equal(moved[:, :1][known], labels[known])
    assert torch.equal(moved[:, 0], -moved[:, 1])
    assert (moved[:, :1].diff(dim=axis) >= 0).all()
    traces = moved[:, :1].movedim(axis, -1), numbers.movedim(axis, -1)
    assert (traces[0][..., None] == traces[1][..., None, :]).any(-1).all()


def test_only_training_with_position_is_warped_and_its_arguments_say_so():
    survey, facies, _ = lf.synthetic_labelled_survey((4, 16, 64), layers=3)
    data = lf.PairedDataset(survey, facies)
    batch = next(iter(torch.utils.data.DataLoader(data, 4)))
    for options, is_warped in (
        ({"position": True}, True),
        ({"position": True, "warp": False}, False),
        ({}, False),
    ):
        model = lf.UNet(**lf.UNet(classes=3, width=4, depth=1, **options).arguments)
        model.fit_scaling(data)
        model._logs_train_loss = False
        losses = {model.training_step(batch, 0)["loss"].item() for _ in range(2)}
        assert len(losses) == 1 + is_warped
