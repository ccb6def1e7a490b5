"""A survey whose two classes are easy to learn, and strokes as a browser sends them."""

import numpy as np
import torch

import livefit as lf
from support.views import answers


def two_layers(shape=(6, 24, 40)):
    truth = np.broadcast_to(np.arange(shape[-1]) >= shape[-1] // 2, shape).astype("u1")
    return (truth + 0.1 * np.random.default_rng(0).normal(size=shape)).astype("f4"), truth


def tiny():
    torch.manual_seed(0)
    return lf.UNet(classes=2, width=4, depth=1, learning_rate=0.04)


def stroke(annotator, where, runs, tool="paint"):
    message = {"kind": "stroke", "id": str(runs), "where": where, "tool": tool, "runs": runs}
    return answers(annotator, message)


def from_runs(content):
    runs = np.frombuffer(content, "<u4")
    return np.repeat(runs & 255, runs >> 8)


def state_of(annotator):
    answers(annotator)
    return annotator._view._part.state


def agreement(annotator, survey, truth):
    model = annotator.model
    return 0 if model is None else (lf.predict(model, survey, progress=False) == truth).mean()
