"""Where the bytes of a SEG-Y file lie, worked out from its headers and its size.

segyio must be told the byte order, cannot be told the sample format, and blames the file's size
for both.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.segy.headers import (
    ENCODINGS,
    FILE_HEADER,
    FORMATS,
    SAMPLES_BYTE,
    TEXT_RECORD,
    TRACE_HEADER,
    UNSTATED,
    ByteOrder,
    Extension,
    FileHeader,
    SampleFormat,
    number,
    parse_extension,
    parse_file_header,
)
from livefit.errors import DataError

_MOST_RECORDS = 1000  # how many text records to search if the header does not state their number
_STANZA = re.compile(r"\(\([ -~]+\)\)")
_END_TEXT = re.compile(r"\(\( *SEG *: *END *TEXT *\)\)", re.IGNORECASE)
Fields = Mapping[int, NDArray[Any]]
"""Every trace's value, by the byte at which it stands."""

_INTERVAL_BYTE = 117
# In revision 2's extension: its count of samples, its count of headers, and its name.
_SIZE_BYTES = tuple(TRACE_HEADER + byte for byte in (137, 157, 233))
_EXTENDED_INTERVAL_BYTE = TRACE_HEADER + 145


@dataclass(frozen=True)
class SegyLayout:
    header: FileHeader
    samples: int
    interval_ms: float
    first_trace: int
    header_bytes: int
    """The bytes before each trace's samples: 240, unless revision 2 adds headers."""
    has_extension: bool
    """Whether the first extra header is the standard one, which may override the trace header."""
    traces: int
    trailer_bytes: int

    @property
    def byte_order(self) -> ByteOrder:
        return self.header.byte_order

    @property
    def format(self) -> SampleFormat:
        return FORMATS[self.header.format_code]

    @property
    def trace_bytes(self) -> int:
        return self.header_bytes + self.samples * self.format.width

    @property
    def end(self) -> int:
        return self.first_trace + self.traces * self.trace_bytes

    def dtype(self, code: str) -> str:
        return (">" if self.byte_order == "big" else "<") + code


def read_layout(path: Path, sample_format: Any = None, byte_order: Any = None) -> SegyLayout:
    size = path.stat().st_size
    if size < FILE_HEADER + TRACE_HEADER:
        raise DataError(
            f"{path} holds no trace: the headers of a SEG-Y file and its first trace take "
            f"{FILE_HEADER + TRACE_HEADER:,} bytes, but the file has {size:,}. Copy it again."
        )
    with path.open("rb") as file:
        header = parse_file_header(path, file.read(FILE_HEADER), sample_format, byte_order)
        candidates = list(_candidates(file, header, size))
        stated = next((each for each in candidates if each.samples), candidates[0])
        fitting = [
            each
            for each in candidates
            if each.samples and each.traces > 0 and each.end + each.trailer_bytes == size
        ]
        layout = max(fitting, key=lambda each: _evidence(file, each, stated), default=None)
        if layout is None or not any(_evidence(file, layout, stated)):
            raise _wrong_size(path, stated, size)
    if header.traces not in (0, layout.traces):
        raise DataError(
            f"{path} holds {layout.traces:,} traces, but its SEG-Y header says {header.traces:,}. "
            "Copy it again. If traces were removed or added on purpose, set bytes 3513-3520 to 0."
        )
    return layout


def _wrong_size(path: Path, stated: SegyLayout, size: int) -> DataError:
    if stated.header.trailer_records == UNSTATED and not stated.header.traces:
        return DataError(
            f"The end of the traces in {path} cannot be found: its SEG-Y header counts neither "
            "them nor the records of its trailer. Copy it again, or export it with no trailer."
        )
    whole = stated.header.traces or max(1, stated.traces + 1)
    expected = stated.first_trace + whole * stated.trace_bytes + stated.trailer_bytes
    return DataError(
        f"{path} does not hold what its SEG-Y header says: {whole:,} traces of {stated.samples} "
        f"{stated.format.name} samples take {expected:,} bytes, but the file has {size:,}. "
        "Copy it again, or export it with traces of one length and one number of headers. "
        "If the header is wrong, pass sample_format; for raw binary, pass shape and dtype."
    )


def _evidence(file: IO[bytes], layout: SegyLayout, stated: SegyLayout) -> tuple[int, bool, bool]:
    """Score a layout that fits the file's size, since a wrong one may fit by chance.

    The strongest sign is finding trace headers where the layout expects them, recognised by their
    repeated length and interval. If two layouts pass that test, the one with fewer traces is
    skipping some.
    """
    numbers = 0, min(1, layout.traces - 1), layout.traces - 1
    starts = (layout.first_trace + each * layout.trace_bytes for each in numbers)
    first, second, last = (os.pread(file.fileno(), 4, start + 114) for start in starts)
    is_confirmed = first == second == last and any(first)
    # The header gives only a maximum of extra headers, and may not say where the traces end.
    is_certain = layout.header_bytes == TRACE_HEADER or layout.has_extension or first == second
    if layout.header.trailer_records == UNSTATED and not layout.trailer_bytes:
        is_certain &= first == last
    return (
        layout.traces if is_confirmed and layout.traces > 1 else 0,
        layout == stated and is_certain,
        is_confirmed if layout.header.is_revision_2 else first == last,
    )


def _candidates(file: IO[bytes], header: FileHeader, size: int) -> Iterator[SegyLayout]:
    """Yield the layout that the headers state, then those that assume a stale or junk field."""
    order, width = header.byte_order, FORMATS[header.format_code].width
    for start in _starts(file, header, size):
        trace = os.pread(file.fileno(), 2 * TRACE_HEADER, start)
        extension = parse_extension(trace, header)
        own = extension or Extension()
        overriding = Extension() if header.is_fixed else own
        counts = overriding.samples, header.extended_samples, header.samples, own.samples
        intervals = overriding.interval, header.extended_interval, header.interval, own.interval
        interval = next(filter(None, intervals), number(trace, 116, 2, order))
        # segyio leaves the extended count big-endian in a little-endian file.
        swapped = number(header.extended_samples.to_bytes(4, order), 0, 4, "big")
        extras = [own.extra_headers] if own.extra_headers else []
        for extra in dict.fromkeys([*extras, *header.extra_headers, 0]):
            header_bytes, is_extended = TRACE_HEADER * (1 + extra), bool(extra and extension)
            for samples in dict.fromkeys([*counts, number(trace, 114, 2, order), swapped]):
                common = header, samples, interval / 1000, start, header_bytes, is_extended
                trace_bytes = header_bytes + samples * width
                for trailer in _trailers(file, header, size, start, trace_bytes):
                    yield SegyLayout(*common, (size - start - trailer) // trace_bytes, trailer)


def _starts(file: IO[bytes], header: FileHeader, size: int) -> list[int]:
    texts = header.text_records
    if texts == UNSTATED:
        places = range(FILE_HEADER, size, TEXT_RECORD)[:_MOST_RECORDS]
        records = (_texts(file, place, TEXT_RECORD) for place in places)
        ends = (n for n, both in enumerate(records, 1) if any(map(_END_TEXT.search, both)))
        texts = next(ends, 0)
    starts = dict.fromkeys([header.first_trace, FILE_HEADER + TEXT_RECORD * texts, FILE_HEADER])
    return [start for start in starts if FILE_HEADER <= start < size]


def _trailers(
    file: IO[bytes], header: FileHeader, size: int, start: int, trace_bytes: int
) -> list[int]:
    """Return the possible numbers of bytes after the last trace."""
    if header.trailer_records != UNSTATED:
        return [TEXT_RECORD * max(0, header.trailer_records), 0]
    rest = size - start - header.traces * trace_bytes
    if header.traces and rest >= 0 and rest % TEXT_RECORD == 0:
        return [rest]
    lengths = range(TEXT_RECORD, min(size - start, TEXT_RECORD * _MOST_RECORDS), TEXT_RECORD)
    named = (n for n in lengths if any(map(_STANZA.match, _texts(file, size - n, 160))))
    return [max(named, default=0)]


def _texts(file: IO[bytes], start: int, length: int) -> list[str]:
    raw = os.pread(file.fileno(), length, start)
    return [raw.decode(name) for name in ENCODINGS]


def bytes_to_scan(layout: SegyLayout) -> set[int]:
    """Return the header bytes that `check_one_size` and `intervals_differ` need."""
    extended = (*_SIZE_BYTES, _EXTENDED_INTERVAL_BYTE) if layout.has_extension else ()
    return {SAMPLES_BYTE, *[_INTERVAL_BYTE] * layout.header.is_revision_2, *extended}


def check_one_size(path: Path, layout: SegyLayout, fields: Fields) -> None:
    """Raise an error if the traces differ in size.

    Varying lengths in the headers may be junk, so they are believed only if following them from
    trace to trace reaches the end exactly.
    """
    sizes = [fields[byte] for byte in (SAMPLES_BYTE, *_SIZE_BYTES) if byte in fields]
    if all((each == each[0]).all() for each in sizes):
        return
    is_padded = np.isin(sizes[0] % 2**16, (0, layout.samples)).all()  # with blank headers
    if is_padded and not layout.header.is_revision_2:
        return
    at, seen = layout.first_trace, set()
    with path.open("rb") as file:
        while at < layout.end:
            extra, samples = _own_size(os.pread(file.fileno(), 2 * TRACE_HEADER, at), layout)
            seen.add((extra, samples))
            at += TRACE_HEADER * (1 + extra) + samples * layout.format.width
    if at == layout.end and len(seen) > 1:
        extras, counts = zip(*seen, strict=True)
        what, values = ("samples", counts) if len(set(counts)) > 1 else ("extra headers", extras)
        raise DataError(
            f"The traces of {path} have from {min(values):,} to {max(values):,} {what}, which is "
            "not read. Export it with traces of one length and one number of headers."
        )


def intervals_differ(layout: SegyLayout, fields: Fields) -> bool:
    """Whether sample intervals vary, which revision 2 allows unless traces are declared fixed."""
    if not layout.header.is_revision_2 or layout.header.is_fixed:
        return False
    intervals = fields[_INTERVAL_BYTE] % 2**16
    if (extended := fields.get(_EXTENDED_INTERVAL_BYTE)) is not None:
        intervals = np.where(extended > 0, extended, intervals)
    return len(np.unique(intervals[intervals > 0])) > 1


def _own_size(trace: bytes, layout: SegyLayout) -> tuple[int, int]:
    """Return the numbers of extra headers and samples that a trace's own headers state."""
    samples = number(trace, SAMPLES_BYTE - 1, 2, layout.byte_order)
    if samples in (0, min(layout.samples, 2**16 - 1), layout.samples % 2**16):
        samples = layout.samples  # the true count may overflow this 16-bit field
    if extension := parse_extension(trace, layout.header):
        extra = extension.extra_headers or layout.header.extra_headers[0]
        return extra, extension.samples or samples
    return 0 if layout.has_extension else layout.header_bytes // TRACE_HEADER - 1, samples
