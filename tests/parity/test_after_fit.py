"""What the caller's own objects and settings mean, through a real cluster."""

from pathlib import Path

import lightning
import pytest
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint
from torch import Generator
from torch.utils.data import DataLoader

import livefit as lf
from support.here import fit_here
from support.oracle import Net, loaders
from support.toys import Regressor, StopAt, assert_same_weights, points
from support.views import card_of


class Collecting(Callback):
    def __init__(self):
        self.epochs, self.untouched = [], []

    def on_train_epoch_end(self, trainer, module):
        self.epochs.append(trainer.current_epoch)
        self.head, self.trainer = module.head, trainer


def test_callbacks_know_what_happened_and_the_next_run_starts_afresh(cluster):
    stopping, keeper = EarlyStopping("val_loss", 9, 2), ModelCheckpoint(monitor="val_loss")
    collecting, model = Collecting(), Net()
    untouched, callbacks = collecting.untouched, [stopping, keeper, collecting]
    trainer = lf.LightningTrainer(model, max_epochs=9, callbacks=callbacks)
    files = []
    for _ in range(2):
        run = trainer.fit(*loaders())
        assert (stopping.stopped_epoch, collecting.epochs) == (2, [0, 1, 2])
        assert (collecting.head, collecting.untouched is untouched) == (model.head, True)
        assert keeper.best_model_score == pytest.approx(run.best.value)
        assert_same_weights(Net.load_from_checkpoint(keeper.best_model_path), run.model())
        files.append(Path(keeper.best_model_path))
        assert files[-1].is_relative_to(run.path)
    assert files[0].exists()


def test_seed_everything_decides_a_run_that_has_no_seed(cluster, monkeypatch):
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")  # so that it is taken back
    lightning.seed_everything(7, verbose=False)
    seeded, told = (
        lf.LightningTrainer(Regressor(0.5), **e).start(points(4)) for e in ({}, {"seed": 0})
    )
    assert_same_weights(seeded.wait().model(), fit_here(Regressor(0.5), points(4), seed=7).model())
    assert_same_weights(told.wait().model(), fit_here(Regressor(0.5), points(4)).model())


def test_a_loaders_own_generator_decides_its_order():
    def order(seed):
        data = DataLoader(points(12), 2, shuffle=True, generator=Generator().manual_seed(seed))
        return list(fit_here(Net(), data).history()["first"])

    assert order(1) == order(1) != order(2)


def test_a_loaders_batch_size_is_shown_and_can_be_changed(cluster):
    trainer = lf.LightningTrainer(Regressor())
    dashboard = trainer.dashboard(DataLoader(points(12), 4), points(3))
    assert card_of(dashboard)["fields"]["batch_size"] == "4"
    run = trainer.start(DataLoader(points(12), 4), points(3)).wait()
    fork = run.fork(batch_size=6, max_epochs=2).wait()
    table = lf.compare([run, fork]).table()
    assert (list(table["batch_size"]), list(table["step"])) == ([4, 6], [3, 5])


def test_a_data_modules_batch_size_is_shown_and_locked():
    class Module(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(points(12), 3)

    card = card_of(fit_here(Regressor(), Module(), limit_val_batches=0))
    assert card["fields"]["batch_size"] == "3"
    assert "batch_size" not in card["editable"]


def test_evaluate_says_when_the_last_run_has_other_weights(cluster):
    trainer = lf.LightningTrainer(Regressor())
    run = trainer.fit(points(4), points(2))
    assert trainer.evaluate(points(2))["val_loss"] == pytest.approx(run.best.value)
    run.resume(max_epochs=2).wait()
    with pytest.warns(UserWarning, match=r"lacks the weights.*run.model"):
        trainer.evaluate(points(2))


@pytest.mark.slow
def test_two_ranks_average_and_resume_as_one_and_name_what_they_did_not_combine(cluster):
    class PerRank(Net):
        def on_validation_epoch_end(self):
            self.log("val_own", 1.0 + self.global_rank)

    def start(*stop, **options):
        callbacks = [EMAWeightAveraging(decay=0.7), ModelCheckpoint(monitor="val_loss"), *stop]
        options |= {"accumulate_grad_batches": 2, "val_check_interval": 1, "max_epochs": 2}
        trainer = lf.LightningTrainer(PerRank(norm=False), callbacks=callbacks, **options)
        return trainer.start(points(16), points(4)).wait()

    one, two = start(batch_size=4), start(StopAt({("val", 1)}), batch_size=2, devices=2)
    assert two.state == "stopped"
    two.resume().wait()
    for which in ("best", "last"):
        assert_same_weights(two.model(which), one.model(which), 1e-6)
    said = [any("val_own differs" in remark for remark in run.remarks) for run in (one, two)]
    assert said == [False, True]
