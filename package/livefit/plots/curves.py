"""A run's curves, and those of a range test, as static figures."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from livefit.colours import TRAINING, VALIDATION
from livefit.plots.figures import InlineFigure


def plot_history(history: Any, title: str) -> Figure:
    """Plot the training and validation loss, and up to three other validation metrics."""
    others = [name for name in history if name.startswith("val") and name != "val_loss"][:3]
    figure = InlineFigure(figsize=(6 + 3 * len(others), 3.4), dpi=100, layout="constrained")
    figure.suptitle(title, parse_math=False)
    ratios = [2, *[1] * len(others)]
    axes = figure.subplots(1, len(ratios), squeeze=False, width_ratios=ratios)[0]
    losses = [name for name in ("train_loss", "val_loss") if name in history]
    for axis, names in zip(axes, [losses, *([name] for name in others)], strict=True):
        for name in names:
            points = history[["step", name]].dropna()
            if name == "train_loss":
                axis.plot(points["step"], points[name], label=name, c=TRAINING, lw=0.7, alpha=0.7)
            else:
                axis.plot(points["step"], points[name], ".-", label=name, c=VALIDATION)
        axis.set_title("loss" if names is losses else names[0], parse_math=False)
        axis.set_xlabel("Step")
        axis.grid(alpha=0.25)
    if losses:
        axes[0].legend(frameon=False)
        if history[losses].min().min() > 0:
            axes[0].set_yscale("log")
    return figure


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
