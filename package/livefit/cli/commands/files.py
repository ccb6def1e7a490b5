"""The commands that read or write files, and start no run."""

from pathlib import Path
from typing import Annotated, Any

import typer

import livefit as lf
from livefit.cli.arguments import numbers, open_with, with_reading_options
from livefit.errors import ExistingFileError, MissingFileError, OptionError


@with_reading_options
def predict(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model file, or a run's folder or name.")
    ],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="Any file that livefit opens.")],
    output: Annotated[
        Path,
        typer.Argument(
            metavar="OUTPUT", help="A .sgy, .npy, .zarr, .h5, .png or .tif, or a folder."
        ),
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
        size = sizes[0] if sizes and len(sizes) == 1 else sizes
        wishes: Any = {"overwrite": overwrite, "output": kind, "mirror": mirror}
        fills = "everywhere" if everywhere else fill_gaps
        result = lf.predict(network, array, output, size, workers, fill_gaps=fills, **wishes)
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


@with_reading_options
def info(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Any file that livefit opens.")],
    text: Annotated[bool, typer.Option("--text", help="Add SEG-Y's text header.")] = False,
    **options: Any,
) -> None:
    """Show what a file holds, and how it is read: an array's shape, axes and gaps, or a model."""
    from livefit.arrays.formats.keys import AmbiguousKeyError
    from livefit.arrays.segy.file import SegyArray
    from livefit.arrays.segy.headers import text_header
    from livefit.arrays.summary import facts, middle_section
    from livefit.models.description import is_model_file

    if is_model_file(file):
        print(file)
        for heading, fact in _model_facts(file).items():
            print(f"  {heading:17}{fact}")
        return
    try:
        array = open_with(file, options)
    except AmbiguousKeyError as error:
        print(f"{file} holds {len(error.shapes)} arrays. Choose one with --key:")
        for name, sizes in error.shapes.items():
            print(f"  {name}  {' × '.join(map(str, sizes))}")
        return
    if text and not isinstance(array, SegyArray):
        raise OptionError(f"{file} is no SEG-Y file, so it has no text header. Leave --text out.")
    key = getattr(array, "options", {}).get("key")
    print(f"{key} in {file}" if key else file)
    for heading, fact in facts(array, middle_section(array)).items():
        print(f"  {heading:17}{fact}")
    if text and array.path:
        print(f"\n{text_header(array.path)}")


def _model_facts(file: Path) -> dict[str, object]:
    from livefit.arrays.images.masks import describe_mapping, mapping_from
    from livefit.models.description import read_description

    described = read_description(file)
    arguments, mapping = described["arguments"] or {}, mapping_from(described.get("mapping", ()))
    axes = described.get("axes")
    patch = axes and axes.get("patch")
    facts = {
        "Model": described["class"] + ", which needs into=" * (not arguments),
        "Arguments": ", ".join(f"{n}={e!r}" for n, e in arguments.items() if e is not None),
        "Classes": ", ".join(described.get("classes") or ()),
        "Masks": mapping and describe_mapping(mapping),
        "Trained on": patch and f"patches of {' × '.join(map(str, patch))}",
        "From": described.get("run") and f"{described['run']}, at step {described.get('step')}",
    }
    return {heading: fact for heading, fact in facts.items() if fact}


def export(
    text: Annotated[Path, typer.Argument(help="A text file with one sequence on each line.")],
    output: Annotated[
        Path | None, typer.Argument(help="The HDF5 file to write; by default TEXT, ending in .h5.")
    ] = None,
    side: Annotated[
        int | None,
        typer.Option(help="The grid's side, a power of two; by default the smallest that fits."),
    ] = None,
    words: Annotated[
        bool, typer.Option("--words", help="Tokens are words, not characters.")
    ] = False,
    truncate: Annotated[
        bool, typer.Option("--truncate", help="Cut lines that are too long for --side.")
    ] = False,
    like: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep the vocabulary and side of an earlier export."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="If not UTF-8, such as latin-1.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUTPUT.")] = False,
) -> None:
    """Turn a text file into an HDF5 file of token ids, to train an autoencoder on.

    For a run's model, call run.export() in Python.
    """
    dataset = lf.SequenceDataset.export(
        text,
        output or text.parent / f"{text.stem}.h5",
        side=side,
        words=words,
        truncate=truncate,
        like=like,
        encoding=encoding,
        overwrite=overwrite,
    )
    print(
        f"Wrote {dataset.path} ({dataset.path.stat().st_size:,} bytes): {len(dataset):,} sequences "
        f"on grids of {dataset.side} × {dataset.side}, with a vocabulary of "
        f"{dataset.vocabulary_size:,}."
    )
