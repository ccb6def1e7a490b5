import lightning
import numpy as np
import pytest
from torch import nn
from torch.utils.data import DataLoader

import livefit as lf
from livefit.runs.code import CodeRecord, Member, save_code
from support.here import fit_here
from support.logged import Logged
from support.toys import points
from support.trials import Scored
from support.views import answers, shown


def test_runs_that_differ_only_in_their_seed_are_one_mean_with_a_band():
    for width, seed, losses in [(1, 0, [4, 2, 1, 1]), (1, 1, [6, 4]), (2, 0, [9, 8])]:
        values = {"width": width, "fold": seed}
        Logged(f"{width}-{seed}", hyperparameters=values).log(val_loss=losses).end()
    comparison = shown(lf.compare("runs", over="fold"))
    table = comparison.table()
    assert [*zip(table.run, table["count"], strict=True)] == [("width=1", 2), ("width=2", 1)]
    pair, _ = comparison._means.values()
    assert list(pair.series["val_loss"].values) == [5, 3, 1, 1]
    assert list(pair.edges["val_loss + std"].values) == pytest.approx(
        [5 + 2**0.5, 3 + 2**0.5, 1, 1]
    )
    assert pair.marks() == {2: ["1 of 2 runs from here"]}
    lines = answers(comparison, {"kind": "hello"})["bins"][0]["lines"]
    assert ["0", "val_loss - std"] in [line[:2] for line in lines]
    band = comparison._still().figure.axes[0].collections[0].get_paths()[0].vertices
    assert np.isclose(band[:, 1].max(), 5 + 2**0.5)
    with pytest.raises(lf.LivefitError, match="over='sed' is no setting"):
        lf.compare("runs", over="sed")


def means(runs="runs", over="seed"):
    table = lf.compare(runs, over=over).table()
    return [*zip(table.run, table["count"], table["best val_loss"].fillna(-1), strict=True)]


def seeded(seed, losses, **manifest):
    return Logged(settings={"seed": seed}, **manifest).log(val_loss=losses)


def test_models_without_hyperparameters_go_by_their_attributes_and_not_by_their_folders(cluster):
    class Plain(Scored):
        def __init__(self, level):
            super().__init__(level)
            self.hparams.clear()

        def validation_step(self, batch, number):
            self.log("val_loss", self.level)

    for level, seed in [(1.0, 0), (1.0, 1), (3.0, 2), (1.0, 0)]:
        lightning.seed_everything(seed, verbose=False)
        trainer = lf.Trainer(max_epochs=1, default_root_dir=f"out-{seed}", logger=False)
        last = trainer.start(Plain(level), DataLoader(points(8), 4), DataLoader(points(2)))
    last.wait(120)
    assert means() == [("level=1", 2, 1), ("level=3", 1, 3)]


def test_runs_of_different_code_are_not_averaged():
    for seed, digest in enumerate("aab"):
        logged = seeded(seed, [seed])
        code = CodeRecord(definitions={"Net": {"forward": Member(digest=digest)}})
        save_code(code, logged.directory.job)
        logged.end()
    assert [(label[:5], *rest) for label, *rest in means()] == [("code=", 2, 0.5), ("code=", 1, 2)]


def test_a_repeated_seed_counts_once_and_is_refused_if_it_may_be_another_model():
    seeded(0, [4]).end("failed", "It broke.")
    for seed, losses in [(0, [4, 1]), (0, [4, 1]), (1, [5, 3])]:
        seeded(seed, losses).end()
    assert means() == [("all", 2, 2)]
    seeded(1, [9, 8], name="wider").end()
    with pytest.raises(lf.LivefitError, match="logged-4 and wider have the same seed"):
        means()


def test_a_seed_that_only_the_module_knows_tells_its_runs_apart():
    for seed in (1, 2):
        seeded(0, [seed], hyperparameters={"seed": seed}).end()
    assert means() == [("all", 2, 1.5)]


def test_a_run_that_has_yet_to_find_its_batch_size_joins_its_group():
    loader = {"is_fixed": True, "val_batch_size": 1}
    waiting = Logged(settings={"seed": 2}, loader=loader)
    for seed in (0, 1):
        logged = seeded(seed, [seed], loader=loader)
        logged.directory.facts.update(batch_size=16)
        logged.end()
    assert means() == [("all", 2, 0.5)]
    waiting.directory.facts.update(batch_size=32)
    waiting.log(val_loss=[7]).end()
    assert means() == [("batch_size=32", 1, 7), ("batch_size=16", 2, 0.5)]


def test_forks_of_several_seeds_are_one_group():
    for seed in (0, 1):
        parent = seeded(seed, [9]).end()
        seeded(seed, [9, seed], parent={"path": str(parent.path), "step": 1}).end()
    waiting = Logged(settings={"seed": 2})
    assert means() == [("others", 2, 9), ("forked from=step 1", 2, 0.5)]
    waiting.end()


def test_a_mean_is_of_as_many_runs_as_the_count_says():
    seeded(0, [1]).end()
    Logged(settings={"seed": 1}).log(val_loss=[3], val_acc=[0.9]).end()
    row = lf.compare("runs", over="seed").table().iloc[0]
    assert (row["count"], row["best val_loss"], row["val_acc at best"]) == (2, 2, None)


def test_networks_of_other_shapes_are_not_averaged():
    for width, seed in [(2, 0), (2, 1), (3, 2)]:
        network = nn.Sequential(nn.Linear(3, width), nn.Linear(width, 1))
        fit_here(lf.Supervised(network), points(4), points(2), seed=seed)
    assert sorted(count for _, count, _ in means()) == [1, 2]
