import json
from pathlib import Path

import pytest

import livefit as lf
from livefit.cli.config.reading import find_config, read_config

VALUES = {"name": "São Tomé // 1,}", "data": {"patch": [1, 2]}}
TEXTS = {
    "a.json": json.dumps(VALUES, indent=1, ensure_ascii=False),
    "a.toml": 'name = "São Tomé // 1,}"\n[data]\npatch = [1, 2]\n',
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_byte_order_mark_and_windows_line_ends_change_nothing(name):
    for encoding in "utf-8", "utf-8-sig":
        for end in "\n", "\r\n":
            for path in Path(name), Path(name.upper()):
                path.write_bytes(TEXTS[name].replace("\n", end).encode(encoding))
                assert read_config(path) == VALUES, (encoding, end, path)


@pytest.mark.parametrize("name", TEXTS)
def test_another_encoding_is_named(name):
    Path(name).write_bytes(TEXTS[name].encode("cp1252"))
    with pytest.raises(lf.LivefitError, match="UTF-8"):
        read_config(Path(name))


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.json", '{"seed": 1, "seed": 2}', "'seed' appears twice"),
        ("a.json", '{\n"seed": 1\n"name": "a"}', "line 3"),
        ("a.json", "[1]", "no settings"),
        ("a.json", "// a note\n{}", "JSON has no comments"),
        ("a.json", "```json\n{}\n```", "Remove the ```"),
        ("a.toml", "name = \u201ca\u201d", "curly quotes"),
        ("a.toml", r'root = "C:\Users\me"', "paths with /"),
        ("a.txt", "seed: 1", "ends in .yaml"),
        ("a.npy", "\x93NUMPY\x01\x00v\x00", "--input"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(name, content, advice):
    Path(name).write_text(content, encoding="utf-8")
    with pytest.raises(lf.LivefitError, match=advice):
        read_config(Path(name))


def test_a_missing_file_gets_a_suggestion():
    Path("config.toml").touch()
    with pytest.raises(FileNotFoundError, match="Did you mean config.toml"):
        find_config(Path("confg.toml"))
