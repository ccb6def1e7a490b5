"""Hearing what a module sends past Lightning to its TensorBoard, W&B or MLflow logger."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from livefit.lightning_packages import is_a
from livefit.rank.compat.replaced_methods import Replaced, replacing
from livefit.rank.encoding import (
    Encoded,
    histogram,
    is_instance,
    is_number,
    picture,
    table,
)

Heard = Iterator[tuple[str, Any]]
"""Names, and values as `log` takes them."""

_is_recorded = ContextVar("is_recorded", default=False)


@contextmanager
def recorded_already() -> Iterator[None]:
    """Numbers that a logger gets meanwhile are not heard, nor is anything that TensorBoard gets."""
    token = _is_recorded.set(True)
    try:
        yield
    finally:
        _is_recorded.reset(token)


@contextmanager
def listen_to(logger: Any, write: Callable[[str, Any], None]) -> Iterator[None]:
    def tap(owner: Any, method: str, read: Callable[..., Heard]) -> Replaced:
        signature = inspect.signature(forward := getattr(owner, method))

        def tapped(*arguments: Any, **options: Any) -> Any:
            result = forward(*arguments, **options)
            for name, value in read(**signature.bind(*arguments, **options).arguments):
                write(name, value)
            return result

        return replacing(owner, method, tapped)

    with ExitStack() as undo:
        taps = [undo.enter_context(tap(*each)) for each in _taps(logger)]
        if taps:
            marked = recorded_already()(logger.log_metrics)
            undo.enter_context(replacing(logger, "log_metrics", marked))
        yield


def _taps(logger: Any) -> Iterator[tuple[Any, str, Callable[..., Heard]]]:
    if is_a(logger, "loggers.TensorBoardLogger"):
        yield logger.experiment._get_file_writer(), "add_summary", _of_summary
        yield logger.experiment, "add_scalars", _of_scalars
    elif is_a(logger, "loggers.WandbLogger") and is_instance(logger.experiment, "wandb.Run"):
        yield logger.experiment, "_log", _of_wandb  # `wandb.log` leads there too
    elif is_a(logger, "loggers.MLFlowLogger"):
        for method in ("log_image", "log_figure", "log_text", "log_table", "log_metric"):
            yield logger.experiment, method, partial(_of_mlflow, method)


def _of_summary(summary: Any, **_: Any) -> Heard:
    for each in () if _is_recorded.get() else summary.value:
        plugin = each.metadata.plugin_data.plugin_name
        if each.HasField("simple_value"):
            yield each.tag, each.simple_value
        elif plugin == "scalars":
            yield each.tag, [*each.tensor.float_val, *each.tensor.double_val][0]
        elif plugin == "text":
            text = b"\n".join(each.tensor.string_val)
            yield each.tag.removesuffix("/text_summary"), Encoded("text", text)
        elif each.HasField("image"):
            yield each.tag, Image.open(BytesIO(each.image.encoded_image_string))
        elif each.HasField("histo"):
            bars = each.histo
            edges = np.clip([bars.min, *bars.bucket_limit], bars.min, bars.max)
            yield each.tag, histogram(edges.tolist(), bars.bucket)


def _of_scalars(main_tag: str, tag_scalar_dict: Mapping[str, Any], **_: Any) -> Heard:
    for name, value in () if _is_recorded.get() else tag_scalar_dict.items():
        yield f"{main_tag}/{name}", value


def _of_wandb(data: Mapping[str, Any], **_: Any) -> Heard:
    for name, value in data.items():
        if isinstance(value, Mapping):
            yield from _of_wandb({f"{name}.{key}": each for key, each in value.items()})
        elif not (is_number(value) and (_is_recorded.get() or name == "trainer/global_step")):
            yield name, _from_wandb(value)


def _from_wandb(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_from_wandb, value))
    if is_instance(value, "wandb.Image") and value.image:
        return picture(value.image, str(value._caption or ""))
    if is_instance(value, "wandb.Table"):
        return table(value.get_dataframe())
    if is_instance(value, "wandb.Histogram"):
        return histogram(value.bins, value.histogram)
    return value.html if is_instance(value, "wandb.Html") else value


def _of_mlflow(method: str, key: str = "", artifact_file: str = "", **given: Any) -> Heard:
    name = key or str(PurePosixPath(artifact_file).with_suffix(""))
    if method == "log_table":
        rows = given["data"]
        is_one_row = isinstance(rows, Mapping) and all(map(np.isscalar, rows.values()))
        yield name, table([rows] if is_one_row else rows)
    elif method != "log_metric":
        value = given[method.removeprefix("log_")]
        yield name, value.to_pil() if hasattr(value, "to_pil") else value
    elif not _is_recorded.get():
        yield name, given["value"]
