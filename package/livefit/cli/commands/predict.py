"""`livefit predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import livefit as lf
from livefit.cli.arguments import numbers, open_with, with_reading_options
from livefit.errors import ExistingFileError, MissingFileError


@with_reading_options
def predict(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model file, or a run's folder or name.")
    ],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="Any file that livefit opens.")],
    output: Annotated[
        Path, typer.Argument(metavar="OUTPUT", help="It ends in .sgy, .npy, .zarr or .h5.")
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUTPUT.")] = False,
    tile: Annotated[str | None, typer.Option(metavar="H,W", help="The size of a tile.")] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="TARGET", help="'local', a scheduler's address, or its file."),
    ] = None,
    last: Annotated[
        bool, typer.Option("--last", help="A run's last weights, not its best.")
    ] = False,
    kind: Annotated[
        str | None,
        typer.Option("--output", metavar="KIND", help="raw, classes, probabilities or confidence."),
    ] = None,
    mirror: Annotated[bool, typer.Option("--mirror", help="Average over mirror images.")] = False,
    fill_gaps: Annotated[
        bool, typer.Option("--fill-gaps", help="Fill in missing traces, and keep the others.")
    ] = False,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Give the model's output at all traces.")
    ] = False,
    **options: Any,
) -> None:
    """Stream a file through a trained model, on a GPU if there is one."""
    array = open_with(source, options)
    sizes = numbers(tile, "--tile")
    network = _load(model.expanduser(), "last" if last else "best")
    if output.expanduser().exists() and model.is_file() and output.expanduser().samefile(model):
        raise ExistingFileError(f"{output} is the model, which is never replaced. Name another.")
    workers = lf.Cluster.local() if cluster == "local" else cluster
    try:
        import torch

        if workers is None and torch.cuda.is_available():
            network.cuda()
        one_or_each = sizes[0] if sizes and len(sizes) == 1 else sizes
        result = lf.predict(
            network,
            array,
            output,
            one_or_each,
            workers,
            overwrite=overwrite,
            output=kind,
            mirror=mirror,
            fill_gaps="everywhere" if everywhere else fill_gaps,
        )
    finally:
        if isinstance(workers, lf.Cluster):
            workers.backend.shutdown_if_unshared()
    for each in result if isinstance(result, list) else [result]:
        file = output if each is result else output.with_name(each.path.name)
        print(f"Wrote {file}: {' × '.join(map(str, each.shape))}, {each.dtype}")


def _load(path: Path, which: str) -> Any:
    if path.is_file():
        return lf.load_model(path)
    if not path.exists() and not ("runs" / path).exists():
        raise MissingFileError(
            f"There is neither a model file nor a run {path}. `livefit runs` lists the runs."
        )
    return lf.open_run(path).model(which)
