"""Where a cube's traces lie on the map."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float64]
"""Three rows of x and y: at inline 0 and crossline 0, the step for each inline, and for each
crossline."""


def fit_plane(lines: NDArray[Any], points: NDArray[Any]) -> Plane | None:
    """Both have a row for each trace. Return None unless the points lie on an even grid."""
    middle = lines.mean(0)
    terms = np.column_stack([np.ones(len(lines)), lines - middle])
    plane, _, rank, _ = np.linalg.lstsq(terms, points.astype(np.float64))
    steps = np.linalg.norm(plane[1:], axis=1)
    is_flat = abs(np.linalg.det(plane[1:])) <= 0.1 * steps.prod() or steps.min() < 1e-6
    if rank < 3 or is_flat or np.abs(terms @ plane - points).max() > steps.min() / 2 + 1:
        return None
    plane[0] -= middle @ plane[1:]
    return plane


def points_of(plane: Plane, lines: NDArray[Any]) -> NDArray[np.float64]:
    return plane[0] + lines @ plane[1:]


def lines_of(plane: Plane, points: NDArray[Any]) -> NDArray[np.float64]:
    return (points - plane[0]) @ np.linalg.inv(plane[1:])
