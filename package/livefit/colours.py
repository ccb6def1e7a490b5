"""The colours of runs and classes."""

from colorsys import hls_to_rgb

TRAINING, VALIDATION = "#3b82f6", "#f97316"
# Each can be told from the others, on a light and on a dark page.
_RUNS = (TRAINING, VALIDATION, "#10b981", "#e11d48", "#a855f7", "#06b6d4", "#ca8a04", "#ec4899")
_CLASSES = (
    *("#2f7fe0", "#ff8a1f", "#22b45a", "#e8343d", "#a566e6", "#ffd21f"),
    *("#1fcbd6", "#f470c4", "#a8622f", "#a6d92b", "#4b3fc4", "#0d7d72"),
)
_GOLDEN = (5**0.5 - 1) / 2


def nth_colour(number: int) -> str:
    """Return a colour that no other number has, and that is far from those of its neighbours."""
    if number < len(_RUNS):
        return _RUNS[number]
    light, saturation = (0.38, 0.62, 0.5)[number % 3], (0.4, 0.7)[number % 2]
    rgb = hls_to_rgb(number * _GOLDEN % 1, light, saturation)
    return "#" + bytes(round(255 * each) for each in rgb).hex()


def class_colours(count: int) -> list[str]:
    return [_CLASSES[n] if n < len(_CLASSES) else nth_colour(n) for n in range(count)]
