import shutil
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefit.runs.recorded import events as index
from livefit.runs.recorded.digest import TIME, Digest
from livefit.runs.recorded.events import EventWriter
from livefit.runs.recorded.history import History

KINDS = st.sampled_from(["metrics"] * 6 + ["started", "command", "torn"])
NAMES = st.sets(st.sampled_from(["a", "b", "long" * 100]))


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with patch.object(index, "BLOCK_BYTES", 300):
        yield


def content(source):
    series = source.series | ({TIME: source.times} if isinstance(source, History) else {})
    columns = {name: (list(s.steps), list(s.values)) for name, s in series.items() if s}
    return columns, source.control_events


def read(path):
    history = History(path)
    history.refresh()
    return content(history)


def write_losses(path, losses):
    with closing(EventWriter(path)) as events:
        for step, loss in enumerate(losses):
            events.write("metrics", step, values={"loss": loss})


@given(st.lists(st.tuples(KINDS, st.integers(-4, 3), NAMES), min_size=5, max_size=40))
def test_a_watcher_a_latecomer_and_one_plain_pass_agree(happenings):
    with TemporaryDirectory() as folder:
        path, step = Path(folder, "events.jsonl"), 0
        watcher = History(path)
        for number, (kind, advance, names) in enumerate(happenings):
            step = max(0, step + (advance if kind == "started" else max(advance, 0)))
            with closing(EventWriter(path)) as events:
                events.write(kind, step, values=dict.fromkeys(names, number))
            if kind == "torn":
                with path.open("ab") as log:
                    log.write(b'{"kind":"met')
            watcher.refresh()
        assert content(watcher) == read(path) == content(Digest.parse(path.read_bytes()))


def test_the_writer_indexes_so_that_a_reader_parses_only_the_tail(tmp_path):
    path = tmp_path / "events.jsonl"
    write_losses(path, range(200))
    with patch.object(Digest, "parse", wraps=Digest.parse) as parse:
        assert read(path)[0]["loss"][1] == list(range(200))
    assert sum(len(call.args[0]) for call in parse.call_args_list) <= 300


def test_an_index_that_is_damaged_missing_or_of_another_log_is_made_again(tmp_path):
    path, other = tmp_path / "events.jsonl", tmp_path / "other" / "events.jsonl"
    other.parent.mkdir()
    write_losses(path, [1] * 50)
    write_losses(other, [2] * 50)
    shutil.copyfile(other, path)
    assert read(path) == read(other)
    files = sorted(tmp_path.glob("index/*"))
    files[0].write_bytes(files[0].read_bytes()[:100])
    files[1].unlink()
    assert read(path) == read(other)
    assert files[1].exists()


@pytest.mark.parametrize("first", [0, 250, 2**16 - 5, 2**32 - 5])
def test_the_index_holds_steps_of_any_size(tmp_path, first):
    path, steps = tmp_path / "events.jsonl", list(range(first, first + 50))
    with closing(EventWriter(path)) as events:
        for step in steps:
            events.write("metrics", step, values={"loss": step / 2})
    with patch.object(Digest, "parse", wraps=Digest.parse) as parse:
        assert read(path)[0]["loss"] == (steps, [step / 2 for step in steps])
    assert sum(len(call.args[0]) for call in parse.call_args_list) <= 300


def test_a_changed_byte_in_the_index_changes_no_value(tmp_path):
    path = tmp_path / "events.jsonl"
    write_losses(path, range(8))
    expected, file = read(path), min(tmp_path.glob("index/*"))
    stored = file.read_bytes()
    for at, byte in enumerate(stored):
        file.write_bytes(stored[:at] + bytes([byte ^ 0x41]) + stored[at + 1 :])
        assert read(path) == expected


def test_a_reader_with_little_time_catches_up_in_turns(tmp_path):
    write_losses(tmp_path / "events.jsonl", range(50))
    history = History(tmp_path / "events.jsonl")
    assert history.refresh(seconds=0)
    assert (history.is_behind, len(history.series["loss"]) < 50) == (True, True)
    while history.is_behind:
        history.refresh(seconds=0)
    assert len(history.series["loss"]) == 50
