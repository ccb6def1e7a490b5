"""Where the painting's model is run: beside its training on the GPU, or else in this process."""

import threading
from typing import Any, NamedTuple

import torch
from torch import nn

from livefit.errors import ClusterError
from livefit.prediction.predictor import Values
from livefit.prediction.spreading import Spreader, beside
from livefit.prediction.streaming import probabilities_of
from livefit.run.run import Run
from livefit.runs.state import State


class SharedGpu:
    """A process on the GPU of a run, for as long as that trains. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run: Run | None = None
        self._spreader: Spreader | None = None

    def follow(self, run: Run | None) -> None:
        training = run if run and run.state in (State.RUNNING, State.PAUSED) else None
        if training != self._run:
            with self._lock:
                self._close()
                self._run = training
                self._spreader = self.another()

    def another(self) -> Spreader | None:
        """Work that would hold up the overlay for long takes a process of its own."""
        return beside(self._run._directory) if self._run else None

    def probabilities(self, network: nn.Module, values: Any) -> Values:
        with self._lock:
            if self._spreader:
                try:
                    return probabilities_of(network, values, self._spreader)
                except (ClusterError, torch.OutOfMemoryError):  # the run needs that GPU more
                    self._close()
        return probabilities_of(network, values, None)

    def _close(self) -> None:
        if self._spreader:
            self._spreader.close()
        self._spreader = None


class Judge(NamedTuple):
    """Calling it gives the probabilities of the classes."""

    network: nn.Module
    gpu: SharedGpu

    def __call__(self, values: Any) -> Values:
        return self.gpu.probabilities(self.network, values)
