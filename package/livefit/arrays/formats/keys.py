"""Choosing one array among those of a container."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from livefit.errors import DataError

_LISTED_AT_MOST = 20


class AmbiguousKeyError(DataError):
    def __init__(self, message: str, shapes: Mapping[str, tuple[int, ...]] | None = None) -> None:
        super().__init__(message)
        self.shapes = dict(shapes or {})


def choose_key(
    shapes: Mapping[str, tuple[int, ...]],
    key: str | None,
    container: str,
    labels: Collection[str] = (),
) -> str:
    """Return `key` if it exists, or without a key the name of the only array.

    Scalars and `labels`, the arrays of axis coordinates, are not counted.
    """
    if key is not None and (name := str(key).strip("/")) in shapes:
        return name
    names = [name for name, shape in shapes.items() if shape and name not in labels] or list(shapes)
    if not names:
        raise DataError(f"{container} holds no array. Check that it was written to the end.")
    if key is None and len(names) == 1:
        return names[0]
    listed = ", ".join(f"{name!r} {tuple(shapes[name])}" for name in names[:_LISTED_AT_MOST])
    if len(names) > _LISTED_AT_MOST:
        listed += f" and {len(names) - _LISTED_AT_MOST:,} more"
    if key is None:
        raise AmbiguousKeyError(
            f"{container} holds {len(names)} arrays: {listed}. "
            f"Choose one, as in open_array(..., key={names[0]!r}).",
            {name: shapes[name] for name in names},
        )
    close = get_close_matches(str(key), list(shapes), n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "Pass one of these as key."
    raise DataError(f"{container} has no array {key!r}. It holds {listed}. {advice}")
