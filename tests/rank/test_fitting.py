import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, WeightedRandomSampler

import livefit as lf
from livefit.launch.job_file import load_job
from livefit.runs import checkpoints
from support.here import fit_here, train_here, write_run
from support.toys import Regressor, StopAt, assert_same_weights, points


def envelope_data(gain=1.0):
    survey = gain * lf.synthetic_survey((5, 8, 32))
    return lf.split(lf.PairedDataset(survey, lf.envelope(survey)), val=0.2)


def test_history_has_what_the_module_logs_and_what_we_measure():
    run = fit_here(Regressor(), points(8), points(5), batch_size=2, max_epochs=9)
    history = run.history().set_index("step")
    ours = {"epoch", "train_loss", "lr", "samples_per_second"}
    times = {"time_data", "time_forward", "time_backward", "time_optimizer", "time_other"}
    assert set(history) == {"mean_loss", "val_loss", "val_seen"} | ours | times
    assert (history[list(times)] > 0).all().all()
    assert list(history["val_seen"].dropna().items()) == [(4 * n, 5) for n in range(1, 10)]
    assert history["mean_loss"][4] == pytest.approx(history["train_loss"][:4].mean())
    assert len(run._directory.checkpoints.steps()) == checkpoints.LIMIT
    best, (inputs, target) = run.model("best"), points(5).tensors
    assert nn.functional.mse_loss(best(inputs), target).item() == pytest.approx(
        history["val_loss"].min()
    )
    assert [line.get_label() for line in run.plot().axes[0].lines] == ["train_loss", "val_loss"]


def test_the_checkpoint_of_our_own_model_loads_with_weights_only_whatever_the_callbacks():
    class Stateful(Callback):
        def state_dict(self):
            return {"share": Fraction(1, 3)}

    run = fit_here(lf.UNet(width=4), *envelope_data(), callbacks=[Stateful()])
    content = torch.load(run.checkpoint_path(), weights_only=True)
    assert "network.head.weight" in content["state_dict"]


def test_users_callbacks_and_loggers_work():
    stopping = EarlyStopping("val_loss", min_delta=99, patience=2)
    callbacks, logger = [stopping, ModelCheckpoint("own")], CSVLogger("csv")
    run = fit_here(
        Regressor(), points(4), points(2), max_epochs=50, callbacks=callbacks, logger=logger
    )
    assert (run.state, run.step) == ("finished", 12)
    assert "val_loss" in next(Path("csv").rglob("metrics.csv")).read_text()
    assert list(Path("own").glob("*.ckpt"))


def test_a_callback_sees_targets_and_predictions():
    class Spy(Callback):
        def note(self, trainer, module, outputs, batch, number):
            assert torch.equal(outputs["target"], batch[1])
            Path(f"{trainer.state.stage.value}-{tuple(outputs['prediction'].shape)}").touch()

        on_train_batch_end = on_validation_batch_end = note

    fit_here(lf.UNet(width=4), *envelope_data(), callbacks=[Spy()])
    assert {path.name for path in Path().glob("*-*")} == {
        "train-(1, 1, 8, 32)",
        "validate-(1, 1, 8, 32)",
    }


def test_the_training_loss_is_the_same_with_and_without_a_listener():
    model, options = lf.UNet(width=4), {"max_epochs": 2}
    alone = fit_here(model, *envelope_data(), **options)
    heard = fit_here(model, *envelope_data(), callbacks=[EarlyStopping("train_loss")], **options)
    assert list(alone.history()["train_loss"]) == list(heard.history()["train_loss"])


def test_tensorboard_reads_scalars_and_histograms():
    run = fit_here(Regressor(), points(4), points(2), tensorboard=True)
    tags = EventAccumulator(str(run.path / "tensorboard")).Reload().Tags()
    assert {"val_loss", "train_loss", "lr"} <= set(tags["scalars"])
    assert "net.0.weight" in tags["histograms"]


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_stays_finite_on_huge_amplitudes(precision):
    run = fit_here(lf.UNet(width=4), *envelope_data(1e6), precision=precision)
    assert np.isfinite(run.history().iloc[-1][["train_loss", "val_loss", "val_r2"]]).all()


def test_float16_never_meets_raw_amplitudes():
    model, (train, _) = lf.UNet(width=4), envelope_data(1e6)
    model.fit_scaling(train)
    with torch.autocast("cpu", torch.float16):  # Lightning swaps it for bfloat16 on a CPU
        assert model.loss(model(train[0][0][None]), train[0][1][None]).isfinite()


def test_scaling_comes_from_the_training_data_alone():
    survey = lf.synthetic_survey((5, 8, 32))
    survey[-1] *= 1000
    run = fit_here(lf.UNet(width=4), *lf.split(lf.PairedDataset(survey, 7 * survey), val=0.2))
    model = run.model()
    assert (model.input_scaling.scale.item(), model.target_scaling.scale.item()) == pytest.approx(
        (1, 7)
    )


def test_previews_show_time_downwards_and_match_the_weights():
    train, val = envelope_data()
    run = fit_here(lf.UNet(width=4), train, val)
    preview = run._directory.previews.read(run.step)
    np.testing.assert_array_equal(preview["target"][0], val[0][1][0].T)
    np.testing.assert_allclose(
        preview["prediction"][0], lf.predict(run.model(), val[0][0])[0].T, atol=1e-5
    )
    assert not fit_here(Regressor(), points(2))._directory.previews.steps()


class Module(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(points(12), 3)

    def val_dataloader(self):
        return DataLoader(points(4), 3)


@pytest.mark.parametrize(
    "data",
    [
        DataLoader(points(12), 3, shuffle=True),
        DataLoader(points(12), 3, sampler=WeightedRandomSampler([1] * 12, 12)),
        Module(),
    ],
)
def test_loaders_and_data_modules_train_and_resume_to_the_same_step_count(data):
    run = fit_here(Regressor(), data, max_epochs=2, callbacks=[StopAt({("train", 6)})])
    assert (run.state, run.step) == ("stopped", 6)
    assert list(train_here(run).history()["step"]) == list(range(1, 9))


def test_unsqueeze_dim_applies_to_training_and_validation():
    pairs = [(section, np.abs(section)) for section in lf.synthetic_survey((2, 8, 8))]
    assert "val_r2" in fit_here(lf.UNet(width=4), pairs, pairs, unsqueeze_dim=0).history()


def test_manual_optimization_with_two_optimizers_resumes_exactly():
    class Manual(Regressor):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, batch, number):
            for optimizer in self.optimizers():
                optimizer.zero_grad()
                self.manual_backward(nn.functional.mse_loss(self(batch[0]), batch[1]))
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.Adam(self.net[n].parameters()) for n in (0, 3)]

    run = fit_here(Manual(), points(4), max_epochs=2, callbacks=[StopAt({("train", 6)})])
    assert run.state == "stopped"
    assert_same_weights(
        train_here(run).model(), fit_here(Manual(), points(4), max_epochs=2).model()
    )


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_loss_that_is_not_finite_fails_and_keeps_the_last_good_checkpoint(bad):
    class Diverging(Regressor):
        def training_step(self, batch, number):
            diverges = self.global_step == 5 and self.optimizers().param_groups[0]["lr"] > 0.01
            return super().training_step(batch, number) * (bad if diverges else 1)

    run = write_run(Diverging(), points(4), max_epochs=3)
    with pytest.raises(lf.LivefitError, match=f"loss became {bad} at step 6"):
        train_here(run)
    assert run._directory.checkpoints.steps() == [4]
    run.set_lr(0.001)
    assert train_here(run).state == "finished"


def test_checkpoints_are_also_taken_by_the_clock():
    run = fit_here(Regressor(), points(4), checkpoint_seconds=1e-9)
    assert run._directory.checkpoints.steps() == [0, 1, 2, 3, 4]


def test_large_arrays_are_written_once_and_mapped():
    values = np.random.default_rng(0).random((600, 600), "f4")
    run = write_run(lf.UNet(width=4), *lf.split(lf.PairedDataset(values, lf.envelope(values))))
    job = run._directory.job
    assert sum(each.stat().st_size for each in job.iterdir()) < 1.1 * values.nbytes
    loaded = load_job(job).val_data.pairs.inputs
    assert isinstance(loaded.values.base, np.memmap)
    np.testing.assert_array_equal(loaded, values)


def test_a_job_names_none_of_our_modules():
    class Wider(lf.UNet):
        pass

    for model in (lf.UNet(), Wider(), lf.Supervised(nn.Linear(1, 1))):
        stored = (write_run(model, *envelope_data())._directory.job / "job.pkl").read_bytes()
        assert b"livefit." not in stored


def test_frozen_layers_stay_frozen():
    model = lf.UNet(width=4)
    model.network.head.requires_grad_(False)
    trained = fit_here(model, *envelope_data()).model()
    assert_same_weights(trained.network.head, model.network.head)
