import numpy as np
import pytest

import livefit as lf
from support.logged import Logged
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
