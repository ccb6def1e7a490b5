import numpy as np
import segyio


def write_segy(
    path,
    traces,
    lines=None,
    *,
    sample_format=5,
    endian="big",
    at=(189, 193),
    fields=None,
    interval=4000,
):
    """`lines` holds an (inline, crossline) for each trace, `fields` other values by byte."""
    spec = segyio.spec()
    spec.format, spec.endian, spec.tracecount = sample_format, endian, len(traces)
    spec.samples = np.arange(traces.shape[1]) * interval / 1000
    with segyio.create(str(path), spec) as file:
        for number, trace in enumerate(traces):
            file.trace[number] = trace.astype(file.dtype)
            place = dict(zip(at, lines[number], strict=True)) if lines else {}
            others = {byte: values[number] for byte, values in (fields or {}).items()}
            file.header[number] = {
                115: len(trace),
                117: interval,
                181: 1000 + number,
                **place,
                **others,
            }
    return path


def patch_bytes(path, offset, content):
    with open(path, "r+b") as file:  # noqa: PTH123
        file.seek(offset)
        file.write(content)
