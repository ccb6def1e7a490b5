"""The arguments that several commands share."""

import re
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

import livefit as lf
from livefit.errors import OptionError

RunPath = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run's folder, or its name in runs/.")
]
RunOrSweepPath = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run's or a sweep's folder, or its name in runs/.")
]
Force = Annotated[
    bool, typer.Option("--force", help="End ranks that do not answer, without a checkpoint.")
]
_OPTIONS = {
    "key": (str, "Which array of an HDF5, Zarr or .npz file."),
    "inline_byte": (int, "SEG-Y: where inline numbers stand."),
    "crossline_byte": (int, "SEG-Y: where crossline numbers stand."),
    "layout": (str, "SEG-Y: cube or traces."),
    "sample_format": (str, "SEG-Y: ibm, ieee, int16 and so on."),
    "byte_order": (str, "SEG-Y: big or little."),
    "domain": (str, "SEG-Y: time or depth."),
    "as_stored": (bool, "SEG-Y: ignore each trace's delay and weighting factor."),
    "shape": (str, "Raw binary: such as 651,951,462."),
    "dtype": (str, "Raw binary: such as float32 or '>f4'."),
    "offset": (int, "Raw binary: bytes before the samples."),
}


def with_options(options: Mapping[str, tuple[type, Any]]) -> Callable[[Any], Any]:
    """Show typer these options in place of a command's `**options`, which receives them."""

    def extended(command: Any) -> Any:
        *own, _ = signature(command).parameters.values()
        for name, (kind, option) in options.items():
            hint: Any = Annotated[kind | None, option]
            own.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=hint))
        command.__signature__ = Signature(own)
        return command

    return extended


with_reading_options = with_options(
    {name: (kind, typer.Option(help=text)) for name, (kind, text) in _OPTIONS.items()}
)


def open_with(path: Path, options: dict[str, Any]) -> Any:
    """Open `path` with those of the reading options that were given."""
    options = {**options, "shape": numbers(options["shape"], "--shape")}
    return lf.open_array(path, **{k: v for k, v in options.items() if v is not None})


def numbers(text: str | None, option: str) -> tuple[int, ...] | None:
    if text is None:
        return None
    try:
        return tuple(map(int, re.split(r"[,x× ]+", text.strip("()[], "))))
    except ValueError:
        raise OptionError(f"{option} takes whole numbers, such as 32,256, not {text!r}.") from None
