from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf
from livefit.labels.horizon_export import best_tops
from support.segy import write_segy

LINES = [(inline, crossline) for inline in (100, 102, 104) for crossline in (7, 8, 9)]


def survey(has_map):
    points = {
        181: [605_000 + 25 * i for i, _ in LINES],
        185: [6_073_000 + 25 * x for _, x in LINES],
    }
    return write_segy("a.sgy", np.ones((9, 30)), LINES, fields=points if has_map else None)


def read_back(like):
    labels = lf.Labels("back.zarr", like)
    labels.import_horizons("h.dat")
    return labels[...]


@given(st.integers(0, 2**32))
def test_no_other_ordered_boundaries_are_more_likely(seed):
    scores = np.random.default_rng(seed).normal(size=(4, 1, 6))

    def total(tops):
        return scores[np.searchsorted(tops, range(6), "right"), 0, range(6)].sum()

    found = best_tops(scores)[:, 0].tolist()
    assert found == sorted(found)
    assert total(found) == pytest.approx(
        max(map(total, combinations_with_replacement(range(7), 3)))
    )


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_layers_come_back_as_they_were_even_where_they_pinch_out(has_map, seed):
    tops = np.sort(np.random.default_rng(seed).choice([0, 9, 10, 20, 30], (3, 3, 3)))
    layers = (np.arange(30) >= tops[..., None]).sum(2).astype("u1")
    layers[0, 0] = 255
    lf.save_horizons(layers, "h.dat", like=survey(has_map))
    assert np.array_equal(read_back("a.sgy"), layers)
    assert Path("h.dat").read_text().startswith('# "X"') == has_map


def test_probabilities_outvote_a_stray_class():
    second = np.where(np.arange(30) < 12, 0.1, 0.9)
    second[3] = 0.8
    odds = np.broadcast_to(np.stack([1 - second, second])[:, None], (3, 2, 3, 30))
    lf.save_horizons(odds, "h.dat", like=survey(has_map=False))
    assert (read_back("a.sgy") == (np.arange(30) >= 12)).all()
    with pytest.raises(lf.LivefitError, match="h.dat exists"):
        lf.save_horizons(odds, "h.dat")
    with pytest.raises(lf.LivefitError, match="never replaced"):
        lf.save_horizons(odds, "a.sgy", like="a.sgy", overwrite=True)
