"""`annotate`: painting labels while a model trains on them."""

import copy
from collections.abc import Callable
from typing import Any

from torch import nn

from livefit.annotation.follower import Follower
from livefit.annotation.learner import Learner
from livefit.annotation.overlay import Judge, Place, suggest
from livefit.annotation.slices import Slices
from livefit.annotation.view import PaintingView
from livefit.arrays.images.files import in_order_of
from livefit.arrays.lazy import LazyArray
from livefit.arrays.numbers import require, whole
from livefit.arrays.opening import open_array
from livefit.arrays.writing.destination import destination_for
from livefit.errors import OptionError, RunError
from livefit.files import PathLike
from livefit.hooks import call_hook
from livefit.labels.layers import check_same_grid
from livefit.labels.volume import Labels
from livefit.prediction.streaming import write_classes
from livefit.progress_bar import progress_bar
from livefit.run.run import Run
from livefit.widgets.card import Page, Part
from livefit.widgets.live import LiveWidget
from livefit.widgets.still import Still


def annotate(
    array: Any, labels: Any, model: Any = None, *, idle_seconds: float = 600, **options: Any
) -> "Annotator":
    """Paint labels on a survey or on images, while a model trains on them.

    The same call brings back the labels, the run and its prediction, also in a new kernel.

    Args:
        array: A section, a cube or a folder of images, as an array or a path.
        labels: A `Labels`, or the path of one, which is made if it is not there.
        model: A 2-D model with `classes`, its file, or a torch network that gives a logit for
            each class. The default is a `UNet`, with `position=True` unless it is for images.
        idle_seconds: Training ends after so long without a new label, which frees the GPU.
        **options: Options of `LightningTrainer`, such as `cluster`, `root` and `batch_size`.

    Returns:
        The widget, to display in a notebook. Its methods do what its buttons do.

    Example:
        >>> annotator = lf.annotate(original, "painted.zarr")
    """
    return Annotator(array, labels, model, idle_seconds, options)


class Annotator(LiveWidget):
    """The widget that `annotate` returns. Display it in a notebook to see it.

    Args:
        array: As in `annotate`.
        labels: As in `annotate`.
        model: As in `annotate`.
        idle_seconds: As in `annotate`.
        options: Those of the trainer.

    Attributes:
        labels: The `Labels`. What is written to them from a cell is shown and trained on too.

    Example:
        >>> annotator = lf.annotate(original, "painted.zarr")
        >>> annotator.labels[0, :, :8] = 1
    """

    _views = ("painting",)

    def __init__(
        self, array: Any, labels: Any, model: Any, idle_seconds: float, options: dict[str, Any]
    ) -> None:
        super().__init__()
        is_positive = isinstance(idle_seconds, int | float) and idle_seconds > 0
        require(is_positive, "idle_seconds", idle_seconds, "above 0")
        array = Slices(open_array(array)).array  # which refuses it before any labels are made
        self.labels = labels = _opened(labels, array, model)
        self._slices = slices = Slices(in_order_of(labels, array))
        self._learner = Learner(slices, labels, model, idle_seconds, options)
        self._follower = Follower(slices, labels, self._learner, self._wake)
        self._view = PaintingView(self, slices, self._learner, self._follower)
        self._suggested = 0
        if self.run:
            self._follower.wake()

    @property
    def run(self) -> Run | None:
        """The run that trains on the labels, or None before the first start."""
        return self._learner.run

    @property
    def model(self) -> Any:
        """A copy of the model that draws the overlay, or None before its first step."""
        with self._follower.lock:
            self._learner.keep_up()
            return copy.deepcopy(self._learner.network)

    @property
    def score(self) -> float | None:
        """The mean IoU on the painted labels of held-out slices, or None if they are too few."""
        score = self._follower.rescore()
        return score.mean_iou if score else None

    def start(self) -> Run:
        """Train on the labels, from the weights that the run has. It does not wait.

        It returns the run.
        """
        with self._follower.lock:
            run = self._learner.start()
        self._follower.wake()
        return run

    def suggest(self, count: int = 1) -> list[tuple[Any, ...]]:
        """Find `count` unlabelled places in which the model is least sure, the most doubtful first.

        Each is an index into the labels.

        Example:
            >>> places = trained_annotator.suggest(3)
        """
        order = slice(None, None, 1 if self._slices.time == 1 else -1)
        return [
            (place.section.position, *[place.rows, place.columns][order])[-self.labels.ndim :]
            for place in self._suggest(whole("count", count))
        ]

    def predict(self, out: PathLike, *, overwrite: bool = False) -> LazyArray:
        """Write the classes of the whole array, with the overlay's weights as they are now.

        Args:
            out: A `.npy`, `.zarr`, `.h5` or `.sgy` file. SEG-Y gets the survey's headers.
                For images, a name without a suffix is a folder of PNG masks.
            overwrite: Whether to replace an existing file.

        Returns:
            A lazy array of the file.

        Example:
            >>> trained_annotator.predict("predicted.zarr").shape
            (10, 16, 32)
        """
        with progress_bar(total=100, desc="Predicting", unit="%") as bar:
            return self._predict(out, overwrite, lambda done: bar.update(round(100 * done) - bar.n))

    def __repr__(self) -> str:
        return f"<Annotator of {self.labels.path.name}>"

    def _suggest(self, count: int) -> list[Place]:
        judge, held_out = Judge(self._network(), self._learner.gpu), self._learner.map.held_out
        self._suggested += 1
        return suggest(judge, self._slices, self.labels, held_out, count, self._suggested)

    def _predict(self, out: PathLike, overwrite: bool, report: Callable[[float], Any]) -> LazyArray:
        network, array = self._network(), self._slices.array
        names = self.labels.classes[: len(call_hook(network, "classes"))]
        destination = destination_for(out, array, overwrite, [self.labels.path])
        return write_classes(
            network, array, destination, names, report, self._learner.gpu.another()
        )

    def _network(self) -> nn.Module:
        network = self.model
        if network is None:
            raise RunError("The model has not trained yet. Paint some labels, and start it.")
        return network

    def _build(self, card: Page) -> None:
        self._view.attach(Part(card, "painting"))

    def _draw(self) -> None:
        is_live, self._phase = self._view.draw()
        self._ending = None if is_live else ()  # never reduced to a still, as ended runs are

    def _still(self) -> Still:
        return self._view.still()

    def _close(self) -> None:
        super()._close()
        self._follower.wanted = None


def _opened(labels: Any, array: LazyArray, model: Any) -> Labels:
    if isinstance(labels, str) or hasattr(labels, "__fspath__"):
        labels = Labels(labels, like=array)
    if not isinstance(labels, Labels):
        raise OptionError(
            f"labels must be a Labels or a path for one, but is a {type(labels).__name__}. To "
            "start from an array, pass it to import_array of a new Labels."
        )
    check_same_grid(labels, array)
    for name in [] if labels.classes else call_hook(model, "classes") or []:
        labels.add_class(name)
    while len(labels.classes) < 2:
        labels.add_class(next(e for e in ("Class A", "Class B") if e not in labels.classes))
    return labels
