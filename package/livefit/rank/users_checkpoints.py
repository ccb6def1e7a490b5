"""Keeping the user's `ModelCheckpoint` true when a run goes on from an earlier state."""

import math

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from livefit.rank.resume_state import Position


def mend_record(callback: ModelCheckpoint, trainer: Trainer, start: Position) -> None:
    """It may have deleted a file in steps that were given up. Every rank must call this."""
    scores, sign = callback.best_k_models, 1 if callback.mode == "min" else -1
    gone = [path for path in scores if not callback.file_exists(path, trainer)]
    now = None if start.batch else start.metrics.get(callback.monitor or "")
    for path in gone:
        if float(scores[path]) == now:  # it held the very weights that training goes on from
            trainer.save_checkpoint(path, callback.save_weights_only)
        else:
            del scores[path]
    if gone:
        order = sorted(scores, key=lambda path: sign * scores[path]) or [""]
        callback.best_model_path, callback.best_model_score = order[0], scores.get(order[0])
        callback.kth_best_model_path = order[-1]
        callback.kth_value = scores.get(order[-1], torch.tensor(sign * math.inf))
