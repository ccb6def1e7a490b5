import re
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf
from livefit.cluster.mirror.copying import copy, list_files, read_pieces, write_pieces
from livefit.runs.recorded import logs
from support.chatter import Chatter
from support.toys import Regressor, points


@given(st.lists(st.lists(st.text("abc\n", max_size=90).map(str.encode), max_size=5), max_size=5))
def test_the_start_and_the_newest_are_kept_over_attempts_and_mirrored(attempts):
    with (
        TemporaryDirectory() as source,
        TemporaryDirectory() as mirror,
        patch.multiple(logs, START_BYTES=100, NEWEST_BYTES=60),
    ):
        Path(source, "logs").mkdir()
        said = b""
        for outputs in attempts:
            with closing(logs.LogWriter(Path(source, "logs/rank-0.log"))) as writer:
                for output in outputs:
                    writer.write(output)
                    said += output
                writer.save_newest()
            copy(
                list_files(source),
                list_files(mirror),
                lambda wishes: read_pieces(source, wishes),
                lambda pieces: write_pieces(mirror, pieces),
            )
        kept = logs.read_end(Path(mirror, "logs/rank-0.log"), 1000)
    assert re.sub(r"\n\[livefit: this.*\n|\[livefit: \d.*\n", "", kept).encode() == (
        said[:100] + said[100:][-60:]
    )
    cut = re.findall(r"(\d+) bytes of output were cut", kept)
    assert cut == ([str(len(said) - 160)] if len(said) > 160 else [])


@pytest.mark.parametrize(("crash", "cause"), [("exit", "status 3"), ("abort", "SIGABRT")])
def test_a_rank_that_floods_its_log_and_crashes_is_still_heard(cluster, crash, cause):
    run = lf.LightningTrainer(Regressor(), callbacks=[Chatter(crash)]).start(points(4))
    with pytest.raises(lf.LivefitError, match=cause):
        run.wait(120)
    assert run.status.cause.endswith("last words of rank 0")
    log = run._directory.log(0)
    assert log.read_text().startswith("Rank 0, attempt 1")
    assert log.read_text().endswith("The newest output is in rank-0.newest.log.]\n")
    assert re.match(r"(?s)\[livefit: \d{8} bytes.*last words", logs.newest_part(log).read_text())
    size = sum(file.stat().st_size for file in log.parent.iterdir())
    assert size < logs.START_BYTES + logs.NEWEST_BYTES + 200
