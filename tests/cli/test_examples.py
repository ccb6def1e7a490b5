from pathlib import Path

from livefit.cli.commands.demo import examples
from support.places import PROJECT, QUICK_START


def test_every_notebook_is_written_and_an_edited_one_is_kept():
    examples(folder := Path("my notes"))
    (folder / QUICK_START.name).write_text("edited")
    examples(folder)
    names = [
        sorted(file.name for file in each.glob("*.ipynb"))
        for each in (folder, PROJECT / "notebooks")
    ]
    assert names[0] == names[1]
    assert (folder / QUICK_START.name).read_text() == "edited"
