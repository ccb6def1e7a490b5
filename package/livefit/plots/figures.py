"""Figures that show once in a notebook, and never pile up in pyplot."""

from io import BytesIO

from matplotlib.figure import Figure


class InlineFigure(Figure):
    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()
