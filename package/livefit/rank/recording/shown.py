"""What `plt.show()` and `display()` are given in a rank, which has no screen, goes to `log`.

matplotlib takes this module as its backend.
"""

import builtins
from io import BytesIO
from typing import Any

import matplotlib
from IPython import display
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from livefit.rank.encoding import is_instance
from livefit.rank.recording.logbook import log

_DRAWN = "matplotlib.figure.Figure", "PIL.Image.Image", "pandas.DataFrame"


def log_what_is_shown() -> None:
    matplotlib.use(f"module://{__name__}")
    display.display.__globals__["print"] = _display  # which is all that it calls without a shell
    vars(builtins).setdefault("display", display.display)  # as in a notebook


class _Manager(FigureManagerBase):
    def show(self) -> None:
        log(str(self.canvas.figure.get_label()) or "figure", self.canvas.figure)

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        """Close them as a notebook does, or each would be shown again."""
        from matplotlib import pyplot

        for number in pyplot.get_fignums():
            pyplot.figure(number).show()
        pyplot.close("all")


class FigureCanvas(FigureCanvasAgg):
    manager_class = _Manager


def _display(*values: Any, **options: Any) -> None:
    for value in values:
        if is_instance(value, *_DRAWN):
            log("display", value)
        elif isinstance(value, display.Image) and isinstance(value.data, bytes):
            log("display", Image.open(BytesIO(value.data)))
        elif isinstance(value, display.TextDisplayObject) and value.data:
            log("display", value.data)
        else:
            print(value, **options)
