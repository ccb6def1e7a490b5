"""A pipeline as boxes and arrows, from top to bottom."""

from itertools import pairwise
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

from livefit.pipeline.steps import Step
from livefit.plots.figures import InlineFigure

# Lengths are in inches.
_ROW, _BOX, _GAP, _LETTER, _MARGIN = 1.05, 0.42, 0.35, 0.085, 0.3
_COLOURS = {
    "waiting": ("#eff6ff", "#3b82f6"),
    "finished": ("#f0fdf4", "#16a34a"),
    "failed": ("#fef2f2", "#dc2626"),
}
_INK, _GREY = "#0f172a", "#64748b"
Route = list[Any]
"""A source, a lane in each row that the arrow passes, and the step that it feeds."""


def draw(title: str, outcomes: dict[Step, str]) -> Figure:
    rows, routes = _rows_and_routes(list(outcomes))
    widths = {node: _width(node) for row in rows for node in row}
    places = _positions(rows, routes, widths)
    reach = max((abs(x) + widths[node] / 2 for node, (x, _) in places.items()), default=0)
    half = max(reach, len(str(title)) * _LETTER * 0.6) + _MARGIN
    top, bottom = _BOX + 1.5 * _MARGIN, -max(len(rows) - 1, 0) * _ROW - _BOX / 2 - _MARGIN
    figure = InlineFigure(figsize=(2 * half, top - bottom))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-half, half), ylim=(bottom, top))
    axes.set_axis_off()
    text: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
    axes.text(0, top - _MARGIN, str(title), size=12, weight="bold", color=_INK, **text)

    for step in outcomes:
        (x, y), width = places[step], widths[step]
        face, edge = _COLOURS[outcomes[step]]
        corner, style = (x - width / 2, y - _BOX / 2), "round,pad=0,rounding_size=0.08"
        axes.add_patch(FancyBboxPatch(corner, width, _BOX, style, fc=face, ec=edge, lw=1.3))
        mark = {"finished": "✓ ", "failed": "✗ "}.get(outcomes[step], "")
        axes.text(x, y, mark + _caption(step), size=10, color=_INK, **text)

        arriving = sorted((r for r in routes if r[-1] is step), key=lambda r: places[r[-2]])
        for number, route in enumerate(arriving):
            port = x + width * ((number + 0.5) / len(arriving) - 0.5)
            points = [*(places[node] for node in route[:-1]), (port, y)]
            arrow: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 11, "color": _GREY}
            axes.add_patch(FancyArrowPatch(path=_curve(points), **arrow))
            backing = {"fc": "white", "ec": "none", "pad": 1}
            label = _label(step, route[0])
            axes.text(port, y + _BOX / 2 + 0.21, label, size=8, color=_GREY, bbox=backing, **text)
    return figure


def _rows_and_routes(steps: list[Step]) -> tuple[list[list[Any]], list[Route]]:
    depth: dict[Step, int] = {}
    for step in steps:
        depth[step] = max((depth[earlier] + 1 for earlier in step.waits_for), default=0)
    for step in steps:  # a step with no inputs sits just above its first use
        uses = [depth[other] for other in steps if step in other.waits_for]
        if uses and not step.waits_for:
            depth[step] = min(uses) - 1
    rows: list[list[Any]] = [[] for _ in range(max(depth.values(), default=-1) + 1)]
    routes = []
    for step in steps:
        rows[depth[step]].append(step)
        for source in dict.fromkeys(step.sources.values()):
            lanes = [(source, step, row) for row in range(depth[source] + 1, depth[step])]
            for lane in lanes:
                rows[lane[-1]].append(lane)
            routes.append([source, *lanes, step])
    return rows, routes


def _positions(
    rows: list[list[Any]], routes: list[Route], widths: dict[Any, float]
) -> dict[Any, tuple[float, float]]:
    """Centre each row, and order its nodes by their sources' positions so that few arrows cross."""
    places: dict[Any, tuple[float, float]] = {}
    links = [link for route in routes for link in pairwise(route)]

    def mean_source_x(node: Any) -> float:
        above = [places[source][0] for source, fed in links if fed == node]
        return sum(above) / len(above) if above else 0

    for number, row in enumerate(rows):
        left = -(sum(widths[node] for node in row) + _GAP * (len(row) - 1)) / 2
        for node in sorted(row, key=mean_source_x):
            places[node] = left + widths[node] / 2, -number * _ROW
            left += widths[node] + _GAP
    return places


def _width(node: Any) -> float:
    if not isinstance(node, Step):
        return 0.05
    labels = [len(_label(node, source)) + 2 for source in set(node.sources.values())]
    return _LETTER * max(len(_caption(node)) + 6, 0.8 * max(labels, default=0) * len(labels))


def _caption(step: Step) -> str:
    dataset = getattr(step.owner, "_name", None) if step.loads_a_dataset else None
    return f"{dataset}: {step.name}" if dataset else step.name


def _label(step: Step, source: Step) -> str:
    return ", ".join(name for name, each in step.sources.items() if each is source)


def _curve(points: list[tuple[float, float]]) -> Path:
    vertices: list[tuple[float, float]] = []
    codes: list[Any] = []
    for (x0, y0), (x1, y1) in pairwise(points):
        start, end = y0 - _BOX / 2, y1 + _BOX / 2
        bend = end + 0.28 if (x1, y1) == points[-1] else end  # straight, under the label
        middle = (start + bend) / 2
        vertices += [(x0, start), (x0, middle), (x1, middle), (x1, bend), (x1, end)]
        codes += [Path.LINETO if codes else Path.MOVETO, *[Path.CURVE4] * 3, Path.LINETO]
    # An arrow's path has to end in a quadratic piece.
    vertices.insert(-1, (vertices[-1][0], vertices[-1][1] + 0.1))
    return Path(vertices, [*codes[:-1], Path.CURVE3, Path.CURVE3])
