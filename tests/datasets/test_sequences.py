import pickle
import shutil
from pathlib import Path

import h5py
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app

FORMAT_1 = Path(__file__).with_name("sequences_format_1.h5")


def exported(text, name="lines.h5", written_as="utf-8", **options):
    Path("lines.txt").write_bytes(text.encode(written_as))
    return lf.SequenceDataset.export("lines.txt", name, **options)


def lines_of(dataset):
    return [dataset.to_text(grid) for grid in dataset]


def test_the_command_stores_ids_and_a_vocabulary_in_about_a_byte_a_token():
    lines = [f"sentence number {n} has a few more words than it needs" for n in range(5000)]
    Path("my text.txt").write_text("\n".join(lines))
    result = CliRunner().invoke(app, ["export", "my text.txt"])
    assert "5,000 sequences on grids of 8 × 8" in result.output
    assert Path("my text.h5").stat().st_size < 1.3 * Path("my text.txt").stat().st_size
    dataset = lf.SequenceDataset("my text.h5")
    assert dataset.vocabulary == tuple(sorted(set("".join(lines))))
    assert [dataset.to_text(dataset[n]) for n in (0, 4096, -1)] == [
        lines[0],
        lines[4096],
        lines[-1],
    ]
    assert torch.equal(dataset.to_grid(lines[7]), dataset[7])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff")).filter(str.strip),
        min_size=1,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\n \n"]),
)
def test_any_lines_come_back_whatever_the_encoding_and_line_ends(lines, encoding, end):
    named = None if encoding.startswith("utf-8") else encoding
    data = exported(end.join(lines), written_as=encoding, encoding=named, overwrite=True)
    assert lines_of(data) == lines


def test_a_text_in_utf_16_asks_for_its_encoding():
    with pytest.raises(lf.LivefitError, match="Name its encoding.*utf-16"):
        exported("ab", written_as="utf-16")


def test_words_truncation_and_an_earlier_vocabulary():
    first = exported("to be  or not to be\nbe", words=True, side=2, truncate=True)
    assert lines_of(first) == ["to be or not", "be"]
    second = exported("not to", "more.h5", like="lines.h5")
    assert (second.vocabulary, second.side, lines_of(second)) == (first.vocabulary, 2, ["not to"])
    with pytest.raises(lf.LivefitError, match="Line 2 .* 'see'"):
        exported("to\nto see", "bad.h5", like="lines.h5")
    assert sorted(path.name for path in Path().iterdir()) == ["lines.h5", "lines.txt", "more.h5"]
    assert lines_of(exported("né", "old.h5", "latin-1", encoding="latin-1")) == ["né"]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_loader_workers_read_what_the_parent_has_read_and_splits_are_seeded():
    dataset = exported("\n".join(f"line {n}" for n in range(40)))
    expected = torch.stack(list(dataset))
    loader = DataLoader(dataset, 4, num_workers=3, multiprocessing_context="fork")
    assert torch.equal(torch.cat(list(loader)), expected)
    assert torch.equal(pickle.loads(pickle.dumps(dataset))[3], expected[3])

    def parts(seed):
        halves = lf.split(dataset, val=0.25, shuffle=True, seed=seed)
        return [{dataset.to_text(grid) for grid in half} for half in halves]

    train, dev = parts(1)
    assert (len(train), len(dev), len(train | dev)) == (30, 10, 40)
    assert parts(1) == [train, dev] != parts(2)


def test_a_file_of_format_1_still_opens():
    dataset = lf.SequenceDataset(FORMAT_1)
    assert (dataset.side, lines_of(dataset)) == (4, ["a cab", "é", "abc abc"])
    assert lf.SequenceDataset(FORMAT_1, side=8)[0].shape == (5, 8, 8)
    with pytest.raises(lf.LivefitError, match="7 tokens.*side=4"):
        lf.SequenceDataset(FORMAT_1, side=2)


def test_newer_foreign_cut_and_missing_files_are_refused():
    with h5py.File(shutil.copy(FORMAT_1, "newer.h5"), "r+") as file:
        file.attrs["format"] = 2
    h5py.File("foreign.h5", "w").close()
    Path("cut.h5").write_bytes(FORMAT_1.read_bytes()[:-100])
    expected = {"newer": "format 2.*Upgrade", "foreign": "not a whole", "cut": "not a whole"}
    for name, message in {**expected, "none": "no file"}.items():
        with pytest.raises(lf.LivefitError, match=message):
            lf.SequenceDataset(f"{name}.h5")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n \n", {}, "is empty"),
        ("ab\n\nabcde", {"side": 2}, "Line 3 .* too long.*side 4"),
        ("ab", {"side": 3}, "power of two"),
        ("ab", {"truncate": True}, "give a side"),
        ("né", {"written_as": "latin-1"}, "not utf-8 text"),
        ("ab", {"written_as": "utf-16-le"}, "not utf-8 text"),
        ("ab", {"encoding": "klingon"}, "no text encoding"),
        ("ab", {"name": "lines.txt", "overwrite": True}, "the text itself"),
        ("ab", {"name": "kept.h5"}, "exists"),
        ("ab", {"name": "."}, "a folder"),
    ],
)
def test_a_refused_export_writes_and_changes_nothing(text, options, message):
    Path("kept.h5").write_text("kept")
    with pytest.raises(lf.LivefitError, match=message):
        exported(text, **options)
    assert sorted(path.name for path in Path().iterdir()) == ["kept.h5", "lines.txt"]
    assert Path("kept.h5").read_text() == "kept"
