"""`livefit info`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from livefit.cli.arguments import open_with, with_reading_options
from livefit.errors import OptionError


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
    patch = (described.get("axes") or {}).get("patch") or ()
    facts = {
        "Model": described["class"] + ", which needs into=" * (not arguments),
        "Arguments": ", ".join(f"{n}={e!r}" for n, e in arguments.items() if e is not None),
        "Classes": ", ".join(described.get("classes") or ()),
        "Masks": mapping and describe_mapping(mapping),
        "Trained on": patch and f"patches of {' × '.join(map(str, patch))}",
        "From": described.get("run") and f"{described['run']}, at step {described.get('step')}",
    }
    return {heading: fact for heading, fact in facts.items() if fact}
