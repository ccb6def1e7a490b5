import numpy as np
import pytest
import torch
from torch import nn

import livefit as lf
from livefit.annotation.overlay import Judge, Overlay, SharedGpu
from livefit.annotation.patches import PaintedPatches
from livefit.annotation.slices import Slice, Slices
from support.painted import agreement, state_of, stroke, tiny, two_layers
from support.views import answers
from support.waiting import until

SURVEY, TRUTH = two_layers()


def hold(annotator, position):
    answers(annotator, {"kind": "hold", "where": [0, position], "held": True})


def test_new_labels_reach_the_run_and_the_same_call_brings_it_back(cluster):
    annotator = lf.annotate(SURVEY, "a.zarr", tiny())
    labels = annotator.labels
    labels[0] = 1 - TRUTH[0]
    run = annotator.start()
    until(lambda: agreement(annotator, SURVEY, 1 - TRUTH) > 0.9)
    labels[0], labels[1] = 255, TRUTH[1]
    until(lambda: agreement(annotator, SURVEY, TRUTH) > 0.95)
    run.stop(timeout=60)
    assert len(run._directory.attempts()) == 1

    again = lf.annotate(SURVEY, "a.zarr", tiny())
    assert again.run == run
    with pytest.raises(lf.LivefitError, match="other data on the same grid"):
        lf.annotate(-SURVEY, "a.zarr", tiny())
    assert lf.annotate(-SURVEY, lf.Labels("a.zarr"), tiny()).run is None
    predicted = again.predict("out.zarr")
    assert predicted.classes == labels.classes
    np.testing.assert_array_equal(predicted, lf.predict(again.model, SURVEY))
    for place in again.suggest(3):
        assert labels[place].min() == 255

    # Neither accepted labels nor those that training has seen give a score.
    hold(again, 1)
    hold(again, 4)
    labels.accepted[4] = TRUTH[4]
    assert again.score is None
    assert "too few" in str(state_of(again)["facts"])
    labels[4, :8], labels[4, 0] = TRUTH[4, :8], 0
    painted, guessed = labels[4, :8], predicted[4, :8]
    ious = [
        ((painted == n) & (guessed == n)).sum() / ((painted == n) | (guessed == n)).sum()
        for n in (0, 1)
    ]
    assert again.score == pytest.approx(np.mean(ious))
    step, labels[0] = run.step, TRUTH[0]
    assert again.start() == run
    until(lambda: run.step > step)
    assert [file.stem for file in sorted(run.path.glob("inbox/*.npy"))] == [
        "section-0-0",
        "section-0-1",
    ]
    assert np.load(run.path / "inbox/section-0-1.npz")["labels"].min() == 255
    fork = run.fork(max_steps=run.step + 500)
    assert (fork.path / "inbox/section-0-1.npy").exists()
    assert lf.annotate(SURVEY, "a.zarr", tiny()).run == run


def test_a_new_class_is_learnt_and_an_idle_run_ends_and_goes_on(cluster):
    annotator = lf.annotate(SURVEY, "a.zarr", idle_seconds=0.3)
    annotator.labels[0] = TRUTH[0]
    first = annotator.start().wait(60)
    assert "for want of new labels" in str(state_of(annotator)["notices"])
    step = first.step
    assert annotator.start().wait(60).step > step
    answers(annotator, {"kind": "add", "name": "third"})
    before = annotator.model.network.encoders[0][0][0].weight
    second = annotator.start().wait(60)
    assert (second != first, annotator.model.classes[2]) == (True, "third")
    after = annotator.model.network.encoders[0][0][0].weight
    assert torch.cosine_similarity(before.flatten(), after.flatten(), 0) > 0.8


class Sign(nn.Conv2d):
    def __init__(self):
        super().__init__(1, 2, 1, bias=False)
        self.weight.data = torch.tensor([-9.0, 9.0]).view(2, 1, 1, 1)


@pytest.mark.parametrize("where", [Slice(0, 2), Slice(1, 3), Slice(2, 5)])
def test_the_overlay_of_any_slice_is_that_of_the_whole_prediction(where):
    survey, network = lf.synthetic_survey((7, 9, 11)), Sign()
    overlay = Overlay(Slices(lf.open_array(survey)), where)
    judge = Judge(network, SharedGpu())
    while overlay.is_behind(judge):
        overlay.advance(judge)
    np.testing.assert_array_equal(overlay.shown.classes, survey.take(*where[::-1]).T > 0)


def test_new_strokes_are_scored_against_the_overlay_before_them():
    survey = np.where(TRUTH, 1.0, -1.0)
    annotator = lf.annotate(survey, "a.zarr")
    annotator._learner.network = Sign()
    answers(annotator, {"kind": "slice", "where": [0, 0]})
    until(lambda: state_of(annotator)["predicted"] == 1)
    for row, number in enumerate([0, 0, 0, 0, 1]):
        assert state_of(annotator)["facts"][2][1] == "–"
        stroke(annotator, [0, 0], [24 * row, 9, number])
    assert state_of(annotator)["facts"][2][1] == "80%"


def test_doubt_is_sent_when_asked_for_and_a_prediction_is_cancelled(monkeypatch):
    annotator = lf.annotate(SURVEY, "a.zarr")
    annotator._learner.network = Sign()
    until(lambda: state_of(annotator)["predicted"] == 1)
    assert len(answers(annotator, {"kind": "doubt", "shown": True})["overlay"][1]) == 2

    def predict(out, overwrite, report):
        answers(annotator, {"kind": "cancel"})
        report(0.5)

    monkeypatch.setattr(annotator, "_predict", predict)
    annotator._refresh({"part": "painting", "kind": "predict", "out": "out.zarr"})
    until(lambda: "was cancelled" in str(state_of(annotator)["notices"]))


@pytest.mark.parametrize("time_is_last", [False, True])
def test_a_distorted_patch_keeps_each_label_on_its_sample(tmp_path, time_is_last):
    places = np.arange(50 * 30, dtype="f4").reshape(50, 30)
    labels = np.where(places % 7 == 0, places % 5, 255).astype("u1")
    np.save("section-0-0.npy", places[None])
    np.savez("section-0-0.npz", labels=labels, fresh=labels == 0)
    (patches := PaintedPatches((20, 40), 1, time_is_last)).livefit_inbox(tmp_path)
    np.random.seed(0)
    for inputs, target in map(patches.__getitem__, range(30)):
        assert inputs.shape == ((1, 40, 20) if time_is_last else (1, 20, 40))
        assert (known := ~target.isnan()).any()
        assert target[known].tolist() == labels.ravel()[inputs[known].long()].tolist()


def test_a_plain_network_keeps_its_number_of_classes(cluster):
    annotator = lf.annotate(SURVEY, "a.zarr", Sign(), idle_seconds=0.1)
    annotator.labels[0] = TRUTH[0]
    run = annotator.start().wait(60)
    annotator.labels[1] = annotator.labels.add_class("third")
    again = lf.annotate(SURVEY, "a.zarr", Sign(), idle_seconds=0.1)
    assert again.start().wait(60) == run
    assert len(again.model.classes) == 2
    assert "no output for third" in str(state_of(again)["notices"])
