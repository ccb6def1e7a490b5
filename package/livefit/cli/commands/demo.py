"""The commands to begin with: the flagship job with no browser, and the example notebooks."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

import livefit as lf

_SCORED_SAMPLES = 2**25


def demo(
    source: Annotated[
        Path | None,
        typer.Option("--input", metavar="FILE", help="SEG-Y or .npy amplitudes, with time last."),
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, help="How long to train.")] = 60,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results go.")] = Path("demo"),
    seed: Annotated[int, typer.Option(min=0, help="For the data, weights and order.")] = 0,
) -> None:
    """Teach a U-Net the seismic envelope, on synthetic sections or on your file."""
    from livefit.cli.demo_job import SYNTHETIC_SHAPE

    original = None if source is None else lf.open_array(source)
    out = out.expanduser()
    out.mkdir(parents=True, exist_ok=True)
    cluster = lf.Cluster.local()
    try:
        if original is None:
            original = lf.open_array(lf.synthetic_survey(SYNTHETIC_SHAPE, seed))
        _train_and_report(cluster, original, seconds, out, seed)
    finally:
        cluster.backend.shutdown_if_unshared()


def _train_and_report(cluster: Any, original: Any, seconds: float, out: Path, seed: int) -> None:
    from livefit.arrays.scores import r_squared
    from livefit.cli.demo_job import demo_data, demo_trainer, rectified_r_squared

    train, val = demo_data(original)
    print(f"Training for {seconds:g} s on {original}")
    trainer = demo_trainer(seconds, seed, cluster=cluster, root=out / "runs")
    model_file = trainer.fit(train, val).export(out / "model.safetensors", "last")

    held_out = _held_out(original, val.region)
    prediction, target = lf.predict(model_file, held_out), lf.envelope(held_out)
    lf.plot_prediction(held_out, prediction, target).savefig(out / "prediction.png")
    print(f"Held-out R², U-Net:                    {r_squared(prediction, target):.4f}")
    print(f"Held-out R², best multiple of abs(x):  {rectified_r_squared(held_out, target):.4f}")
    print(f"Wrote {out / 'model.safetensors'} and {out / 'prediction.png'}")


def _held_out(original: Any, region: Any) -> Any:
    sections, traces, _ = (slice(*side) for side in region)
    if original.ndim == 2:
        return original[traces]
    most = max(1, _SCORED_SAMPLES // (original.size // len(original)))
    return original[sections.start : min(sections.stop, sections.start + most), ..., traces, :]


def examples(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the notebooks go.")],
) -> None:
    """Write the example notebooks to a folder. One that is there already is kept."""
    package, folder = Path(__file__).parents[2], folder.expanduser()
    places = package / "notebooks", package.parents[1] / "notebooks"  # in a wheel, in a checkout
    notebooks = sorted(next(filter(Path.is_dir, places)).glob("[0-9]*.ipynb"))
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in notebooks:
        copy = folder / notebook.name
        if copy.exists():
            print(f"Kept {copy}, which was there already.")
        else:
            print(f"Wrote {shutil.copyfile(notebook, copy)}")
    print(f"Begin with: jupyter lab {shlex.quote(str(folder / notebooks[0].name))}")
