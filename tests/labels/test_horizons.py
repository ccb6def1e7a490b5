from pathlib import Path

import numpy as np
import pytest

import livefit as lf
from support.segy import write_segy

LINES = [(inline, crossline) for inline in (100, 102) for crossline in (7, 8, 9)]
TOP = [(i, x, 100 + 10 * (x - 7)) for i, x in LINES]
BASE = [(i, x, 200.5) for i, x in LINES[:-1]]


@pytest.fixture
def labels():
    return lf.Labels("a.zarr", write_segy("a.sgy", np.ones((6, 80)), LINES))


def written(name, picks, form="{} {} {}", heading="", encoding="utf-8"):
    text = heading + "".join(f"{form.format(*pick, s=pick[2] / 1000)}\n" for pick in picks)
    text = text.replace(".5,0", ",5").replace("+30,0", "+30") + "EOB\n" * heading.startswith("@")
    Path(name).write_text(text, encoding)
    return name


@pytest.mark.parametrize(
    ("form", "heading", "encoding", "options"),
    [
        ("{}\t{}\t{}", '"Inline"\t"Crossline"\t"Z (ms)"\n', "utf-8", {}),
        ("{}  {}  {}\r", "# 1: Inline\n# 2: Crossline\n# - - - - -\n\n", "utf-8-sig", {}),
        ("{}, {}, {}", "il,xl,twt\n# Nordsjø\n", "cp1252", {}),
        ("INLINE : {} XLINE : {} 605835.5 6073556.3 -{}", "", "utf-8", {}),
        ("605835.5 6073556.3 {} {} {}", "", "utf-8", {}),
        ("{};{};605835.5;6073556.3;{}", "", "utf-8", {}),
        ('"{1}","{0}","{2}",ok', "Xline,Inline,Z (ms),Remark\n", "utf-8", {}),
        ("{} {} {} 0.7 212.5", '# "Inline" "Crossline" "Z" "Similarity" "Amp"\n', "utf-8", {}),
        ("{1} {0} {2}", "# 1: Crossline\n# 2: Inline\n# 3: Z (ms)\n", "utf-8", {}),
        ("{};{};{},0", "Inline;Crossline;Z\n", "utf-8", {}),
        (
            "{}.0 {}.0 605835.5 6073556.3 {}",
            "@File_Version: 4\n#Project_Name___-> A\n",
            "utf-8",
            {},
        ),
        ("INLINE - {} XLINE - {} 605835.5 6073556.3 {}", "", "utf-8", {}),
        ("0,{},{},{}", ",inline,crossline,time\n", "utf-8", {}),
        ("{} {} {s}", "", "utf-8", {"unit": "s"}),
        ("{2} 0.9 {1} {0}", "", "utf-8", {"columns": (3, 2, 0)}),
    ],
)
def test_the_layers_lie_between_the_horizons(labels, form, heading, encoding, options):
    nulls = [(102, 9, 1e30)] * ("{s}" not in form)
    files = [
        written(name, picks, form, heading, encoding)
        for name, picks in (("base.txt", BASE + nulls), ("top.txt", TOP))
    ]
    labels.import_horizons(files, **options)
    assert labels.classes == ["above top", "top to base", "below base"]
    assert labels[0, 1].tolist() == [0] * 28 + [1] * 23 + [2] * 29
    assert labels[1, 2].tolist() == [0] * 30 + [255] * 50  # the base is not picked there


def test_a_file_may_name_several_and_where_they_cross_is_unlabelled(labels):
    rows = [(*pick, "Top A") for pick in TOP] + [(100, 7, 80, "B"), (100, 8, 300, "B")]
    labels.import_horizons(written("all.txt", rows, '"{3}" {0} {1} {2}'))
    assert labels.classes == ["above Top A", "Top A to B", "below B"]
    assert labels[0, 0].tolist() == [0] * 20 + [255] * 5 + [2] * 55


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("100 7 120\n100 8 n/a\n", r"Line 2 of .*h.txt is no pick: '100 8 n/a'"),
        ("l00 7 120\n100 8 120\n", "Line 1 of"),
        ("100 7 120\n100 8\n", "Line 2 of .* has 2 numbers"),
        ("100 7 120\n100 8 120\nfault 100 9 120\n", "Line 3 of"),
        ("a 100 7 120\na 100 8 120\nq 100 9 120\n", "Line 3 of .* only pick of its name"),
        ("1" * 20_000, "over 10,000 characters"),
        ("100 7 120\n100 7 160\n", "Line 1 of .* a later line"),
        ("605835.5 6073556.3 120\n", "inlines 100 to 102"),
        ("100 7 0.12\n", 'unit="s"'),
        ("100 7 1200\n", "survey from 0 to 316"),
        ("100 7 102 8 120\n", "both pairs"),
        ("100 7 120 0.7 212.5\n", "no two look like x and y"),
        ("il,xl,Z,TWT\n100,7,150,120\n", r"columns=\(0, 1, 3\) for twt"),
        ("# nothing\n", "holds no pick"),
    ],
)
def test_what_cannot_be_read_is_named_and_nothing_is_written(labels, text, words):
    Path("h.txt").write_text(text)
    with pytest.raises(lf.LivefitError, match=words):
        labels.import_horizons([written("top.txt", TOP), "h.txt"])
    assert (labels[...].min(), labels.classes) == (255, [])


@pytest.mark.parametrize("odd", [400, -9999999])
def test_a_pick_far_outside_the_survey_labels_nothing(labels, odd):
    picks = [(100, 7, -100), (100, 8, -100), (100, 9, odd)]
    with pytest.warns(UserWarning, match="1 picks of h, .* count as no pick"):
        labels.import_horizons(written("h.txt", picks))
    assert labels[0, :, 24:26].tolist() == [[0, 1], [0, 1], [255, 255]]


def test_an_empty_time_is_no_pick(labels):
    Path("h.csv").write_text("il,xl,twt\n100,7,100\n100,8,\n100,9,100\n")
    labels.import_horizons("h.csv")
    assert labels[0, :, 24:26].tolist() == [[0, 1], [255, 255], [0, 1]]


def test_iesx_records_take_their_profiles_name(labels):
    form = "  6.05E+05  6.07E+06  1  7   {2}.00   {1}.00   {1}.00   {1}  2  0.00 I{0}   survey"
    heading = "PROFILE Top A           TYPE 1  4 default\nSNAPPING PARAMETERS 5     0 2\n"
    labels.import_horizons(written("h.dat", TOP, form, heading))
    assert labels.classes == ["above Top A", "below Top A"]
    assert (labels[0] == 0).sum(-1).tolist() == [25, 28, 30]


def test_picks_by_x_and_y_go_to_the_nearest_trace():
    def point(inline, crossline):
        return 605_000 + 20 * inline - 15 * crossline, 6_073_000 + 15 * inline + 20 * crossline

    points = dict(zip((181, 185), zip(*(point(*each) for each in LINES), strict=True), strict=True))
    labels = lf.Labels("a.zarr", write_segy("a.sgy", np.ones((6, 80)), LINES, fields=points))
    picks = [(*point(i + 0.1, x - 0.1), time) for i, x, time in TOP] + [(*point(100.4, 7), 300)]
    labels.import_horizons(written("h.xyz", picks))
    assert (labels[...] == 0).sum(-1).tolist() == [[25, 28, 30]] * 2


def test_a_file_past_the_limit_is_refused_unread(labels):
    with Path("h.txt").open("wb") as file:
        file.truncate(3 * 10**9)
    with pytest.raises(lf.LivefitError, match="may have 2,000,000,000"):
        labels.import_horizons("h.txt")
