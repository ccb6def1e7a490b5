import json
import re
import tomllib
from pathlib import Path

import pytest

import livefit as lf
from livefit.cli.config.reading import override, read_config
from support.manual import example


def read(content, name="a.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(Path(name))


def bomb(first, level):
    lines = [f"a{n + 1}: &a{n + 1} " + level % ", ".join([f"*a{n}"] * 9) for n in range(12)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_documented_yaml_means_what_the_documented_toml_does(encoding, end):
    content = f"# São Tomé\n{example('reference/config.md', 'yaml')}".replace("\n", end).encode(
        encoding
    )
    for name in "a.yaml", "B.YML":
        assert read(content, name) == tomllib.loads(example("reference/config.md", "toml"))


def test_values_are_those_of_yaml_1_2():
    values = read("---\na: [1e-3, no, on, 01:30:00, 2025-03-14, true, null, ~]\nb:\n...\n")
    expected = [0.001, "no", "on", "01:30:00", "2025-03-14", True, None, None]
    assert values == {"a": expected, "b": None}


def test_an_alias_is_a_copy_that_a_flag_changes_alone():
    values = read("a: &file {path: x.h5, key: a}\nb: *file\nc: {<<: *file, key: c}")
    override(values, "b.key", "b")
    assert values == {key: {"path": "x.h5", "key": key} for key in "abc"}


BROKEN = {
    "indent": ("data:\n    input: a\n  target: b", "line 3"),
    "colon": ("name: a: b", "line 1, column 8"),
    "bracket": ("patch: [1, 2\nseed: 1", "line 1"),
    "tab": ("data:\n\tinput: a", "line 2.*tabs by spaces"),
    "no-break space": ("name:\u00a0a\nseed: 1", "line 2.*no-break"),
    "fence": ("```yaml\nseed: 1\n```", "line 1.*Remove the ```"),
    "backslash": (r'root: "C:\Users\me"', "line 1.*paths with /"),
    "glob": ("in_patterns: *.npy", r"line 1.*begins with \* in quotes"),
    "empty": ("", "no settings.*data.input"),
    "documents": ("seed: 1\n---\nseed: 2", "single document.*line 2"),
    "list": ("- seed: 1", "no settings"),
    "twice": ("seed: 1\nseed: 2", 'duplicate key "seed".*line 2'),
    "list key": ("[a, b]: c", "keys must be"),
    "python": ("a: !!python/object/apply:os.mkdir [made]", "python/object.*line 1"),
    "wrong tag": ("a: !!bool perhaps", "'perhaps'"),
    "version": ("%YAML 1.3\n---\na: 1", "version"),
    "bomb": (bomb("[1]", "[%s]"), "too large.*fewer"),
    "merge bomb": (bomb("{a: 1}", "{<<: [%s]}"), "too large.*fewer"),
    "text bomb": (bomb("a" * 5000, "[%s]"), "too large.*fewer"),
    "recursive": ("seed: 1\ndata: &a {input: *a}", "too large"),
    "deep": ("a: " + "[" * 600 + "]" * 600, "recursion"),
    "ansi": ("name: São".encode("cp1252"), "position 7.*UTF-8"),
    "binary": (b"seed\0\1", "position 4.*plain text"),
}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_gets_its_name_the_place_and_a_remedy(case):
    content, expected = BROKEN[case]
    with pytest.raises(lf.LivefitError, match=f"^a.yaml .*{expected}"):
        read(content)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("values", "place"),
    [
        ({"model": {"class_path": "my.Model", "init_args": {}}}, "model.class_path"),
        ({"data": {"init_args": {"batch_size": 2}}}, "data.init_args"),
        ({"trainer": {"callbacks": [{"class_path": "Timer"}]}}, "trainer.callbacks.class_path"),
    ],
)
def test_a_file_for_lightning_cli_is_sent_there(values, place):
    for name in "a.yaml", "a.json":
        expected = f"{name} has {re.escape(place)}.*differs.*trainer_class=livefit.Trainer"
        with pytest.raises(lf.LivefitError, match=expected):
            read(json.dumps(values), name)
    assert read(json.dumps({"_old": values})) == {"_old": values}
