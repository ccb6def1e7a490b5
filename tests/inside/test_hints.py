import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import TensorDataset

import livefit as lf
from livefit.runs.recorded.series import Series
from livefit.watching.hints import find_hints
from support.here import fit_here
from support.steered import At, Tunable, command
from support.toys import points
from support.views import notices_of


def kinds(run):
    return [hint.kind for hint in run.hints]


def test_a_run_that_diverges():
    raised = At({60: command("set_lr", 0.8)})
    run = fit_here(Tunable(), points(64), points(8), batch_size=4, max_epochs=5, callbacks=[raised])
    assert kinds(run) == ["diverged"]
    assert "has risen since about step" in notices_of(run)


def test_a_run_that_learns_its_noise():
    def noisy(count, seed):
        inputs, targets = points(count, seed).tensors
        noise = torch.randn(count, 1, generator=torch.Generator().manual_seed(seed + 9))
        return TensorDataset(inputs, targets + noise)

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(3, 99), nn.ReLU(), nn.Linear(99, 99), nn.ReLU(), nn.Linear(99, 1)
    )
    model = lf.Supervised(network, learning_rate=3e-3)
    run = fit_here(model, noisy(40, 0), noisy(64, 1), batch_size=8, max_epochs=40)
    assert kinds(run) == ["overfitting"]


def test_a_layer_that_is_cut_off_but_not_one_that_is_frozen():
    class Detached(Tunable):
        def forward(self, inputs):
            return self.head(self.encoder(inputs).detach())

    (hint,) = fit_here(Detached(rate=0.01), points(40)).hints
    assert (hint.kind, hint.evidence[:23]) == ("no gradient", "encoder got no gradient")
    assert not fit_here(Tunable(frozen=True, rate=0.01), points(40)).hints
    freezing = At({5: command("set", {"encoder.frozen": True})})
    assert not fit_here(Detached(rate=0.01), points(40), callbacks=[freezing]).hints


def test_healthy_runs_show_none_at_any_moment():
    survey = lf.synthetic_survey((24, 8, 64))
    train, val = lf.split(lf.PairedDataset(survey, lf.envelope(survey)), val=0.2)
    runs = [
        fit_here(lf.UNet(width=4, depth=1), train, val, batch_size=2, max_epochs=12),
        fit_here(Tunable(), points(64), points(32, 1), batch_size=4, max_epochs=20),
    ]
    for run in runs:
        assert run.hints == []
        history = run.history()
        for end in range(1, len(history), 3):
            part = history[:end].set_index("step")
            series = {n: Series(part[n].dropna().index, part[n].dropna()) for n in part}
            assert find_hints(series, []) == []


@settings(max_examples=300)
@given(
    seed=st.integers(0, 10**6),
    steps=st.integers(1, 4000),
    noise=st.sampled_from([0, 0.1, 0.5]),
    floor=st.sampled_from([1e-6, 0.05, 0.9]),
    offset=st.sampled_from([0, 0, -1, -100]),
)
def test_a_falling_noisy_loss_gives_no_hint(seed, steps, noise, floor, offset):
    random, at = np.random.default_rng(seed), np.arange(steps)
    trend = floor + (1 - floor) * np.exp(-at / 200)
    training = trend * random.lognormal(0, noise, steps) + offset
    validation = ((trend + 0.02) * random.lognormal(0, noise / 5, steps) + offset)[49::50]
    series = {"train_loss": Series(at, training), "val_loss": Series(at[49::50], validation)}
    assert find_hints(series, []) == []


@pytest.mark.parametrize("later", [[np.nan] * 30, [9000, 500, 40, *[2.8] * 60]])
def test_a_blow_up_in_the_first_steps(later):
    values = [2.3, 2.2, *later]
    (hint,) = find_hints({"train_loss": Series(range(len(values)), values)}, [])
    assert hint.kind == "diverged"


def test_a_loss_that_a_setting_has_redefined_has_not_diverged():
    raised = At({60: command("set", {"hparams.beta": 99.0, "trainer.gradient_clip_val": 1e-6})})
    run = fit_here(Tunable(), points(64), batch_size=4, max_epochs=6, callbacks=[raised])
    assert run.history()["train_loss"].iloc[-1] > 10
    assert run.hints == []
