"""The scalars in a TensorBoard event file."""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.util.tensor_util import make_ndarray

from livefit.runs.foreign.growing import GrowingFile

_BLOCK_BYTES = 2**21
_HEAD, _FOOT = 12, 4  # around each record: its length with a checksum, and its own checksum
_TIME_KEY, _STEP_KEY, _VALUE_KEY = 0x09, 0x10, 0x15  # protobuf's, before each of these fields
_PROBE = float(np.float32(0.123456))
_length_at = struct.Struct("<Q").unpack_from


class EventFile(GrowingFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._scalar_tags: set[str] = set()

    def read(self) -> dict[str, Any]:
        head = self._unread(_HEAD).ljust(_HEAD, b"\0")
        needed = _HEAD + _length_at(head)[0] + _FOOT
        if self.offset + needed > self.path.stat().st_size:
            return {}
        edges = _record_edges(data := self._unread(max(needed, _BLOCK_BYTES)))
        self._advance(data[: edges[-1]])
        starts, ends = edges[:-1] + _HEAD, edges[1:] - _FOOT
        found, singles, is_left = defaultdict(list), defaultdict(list), np.ones(len(starts), bool)
        for places, columns in _alike_records(data, starts, ends):
            # TensorBoard's parser says what one of them means, which then holds for all.
            probe = data[starts[places[0]] : ends[places[0]] - 4] + struct.pack("<f", _PROBE)
            if len(scalars := list(self._scalars(probe))) == 1 and scalars[0][2] == _PROBE:
                found[scalars[0][0]].append(np.column_stack([places, *columns]))
                is_left[places] = False
        for place in np.flatnonzero(is_left).tolist():
            for tag, *row in self._scalars(data[starts[place] : ends[place]]):
                singles[tag].append([place, *row])
        for tag, each in singles.items():
            found[tag].append(np.array(each, float))
        rows = {tag: np.concatenate(found[tag]) for tag in sorted(found)}
        return {tag: each[each[:, 0].argsort(kind="stable"), 1:] for tag, each in rows.items()}

    def _scalars(self, record: bytes) -> Iterator[tuple[str, int, float, float]]:
        with suppress(DecodeError, ValueError, TypeError):  # a damaged record hides no other
            event = Event.FromString(record)
            for each in event.summary.value:
                if each.metadata.plugin_data.plugin_name == "scalars":
                    self._scalar_tags.add(each.tag)  # a writer need not say so again
                if each.HasField("simple_value"):
                    yield each.tag, event.step, each.simple_value, event.wall_time
                elif each.tag in self._scalar_tags:
                    yield each.tag, event.step, make_ndarray(each.tensor).item(), event.wall_time
                elif each.tag == "args/text_summary":  # Hugging Face's TrainingArguments
                    self.settings = dict(json.loads(b"".join(each.tensor.string_val)))


def _at(data: bytes, places: Any, kind: str) -> Any:
    """Return the items that begin at these bytes."""
    count = max(0, len(data) - np.dtype(kind).itemsize + 1)
    return np.ndarray(count, kind, data, strides=1)[places]


def _record_edges(data: bytes) -> Any:
    """Follow the records' lengths. TensorBoard's Python reader is too slow, for its checksums."""
    likely = np.flatnonzero(_at(data, slice(_HEAD, None), "u1") == _TIME_KEY)
    likely = likely[_at(data, likely, "<u8") < len(data)]
    # Once one of these is reached, so are all those that follow it without a gap.
    ends = likely + _HEAD + _at(data, likely, "<i8") + _FOOT
    gaps = np.flatnonzero(ends != np.append(likely[1:], -1))
    stretches, edge = [np.zeros(1, int)], 0
    while edge + _HEAD <= len(data):
        if (first := likely.searchsorted(edge)) < len(likely) and likely[first] == edge:
            stretches.append(ends[first : gaps[gaps.searchsorted(first)] + 1])
        else:
            length = min(_length_at(data, edge)[0], len(data))
            stretches.append(np.array([edge + _HEAD + length + _FOOT]))
        edge = int(stretches[-1][-1])
    edges = np.concatenate(stretches)
    return edges[edges <= len(data)]


def _alike_records(content: bytes, starts: Any, ends: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Group the records that differ only in their time, their step and their last four bytes.

    Yield the places of each group, with its steps, values and times.
    """
    data = np.frombuffer(content, np.uint8)
    places = np.flatnonzero((ends - starts > 20) & (ends - starts < 256))
    first, end = starts[places], ends[places]
    has_keys = (data[first] == _TIME_KEY) & (data[first + 9] == _STEP_KEY)
    places = places[has_keys & (data[end - 5] == _VALUE_KEY)]
    first, end = starts[places], ends[places]
    steps, middle, goes_on = np.zeros_like(first), first + 10, np.ones(len(first), bool)
    for shift in range(0, 35, 7):  # a step has seven bits in a byte, and the eighth says "more"
        digits = data[middle] * goes_on
        steps |= (digits & 127).astype(np.int64) << shift
        middle, goes_on = middle + goes_on, digits > 127
    values, times = _at(content, end - 4, "<f4"), _at(content, first + 1, "<f8")
    widths = np.where(goes_on, 0, end - 4 - middle)
    for width in np.unique(widths[widths > 0]):
        chosen = np.flatnonzero(widths == width)
        middles = _at(content, middle[chosen], f"S{width}")
        order = middles.argsort(kind="stable")
        borders = np.flatnonzero(middles[order[1:]] != middles[order[:-1]]) + 1
        for group in np.split(chosen[order], borders):
            yield places[group], [steps[group], values[group], times[group]]
