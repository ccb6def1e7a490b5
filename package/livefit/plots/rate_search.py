"""The loss against the learning rate, from a range test."""

import numpy as np
from matplotlib.figure import Figure

from livefit.colours import TRAINING, VALIDATION
from livefit.plots.figures import InlineFigure


def plot_rate_search(rates: list[float], losses: list[float], suggestion: float | None) -> Figure:
    figure = InlineFigure((6, 3.2), 100, layout="constrained", facecolor="white")
    axis = figure.subplots()
    axis.plot(rates, losses, color=TRAINING)
    if suggestion is not None:
        loss = np.interp(suggestion, rates, losses)
        axis.plot(suggestion, loss, "o", color=VALIDATION)
    title = "No suggestion" if suggestion is None else f"Suggested learning rate: {suggestion:.3g}"
    axis.set_title(title, loc="left")
    axis.set(xscale="log", xlabel="learning rate", ylabel="smoothed loss")
    axis.spines[["top", "right"]].set_visible(False)
    axis.grid(color="#e5e5e5")
    return figure
