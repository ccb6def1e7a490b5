"""The table that `run.score_samples` gives."""

import time
from typing import Any

import pandas as pd

from livefit.cluster.cluster import Cluster
from livefit.errors import DataError
from livefit.run.choosing import Chosen
from livefit.run.evaluating import evaluated, start_evaluation
from livefit.runs.directory import RunDirectory
from livefit.runs.rewinds import count_rewinds
from livefit.runs.sample_scores import Scored, keep_scoring


class SampleScores(pd.DataFrame):
    """A DataFrame with a row for each sample, which a notebook shows as the worst samples.

    Whatever is selected or computed from it is a plain DataFrame.
    """

    _metadata = ["_scored"]  # noqa: RUF012
    _scored: tuple[Scored, ...]
    """The scoring that it is of, and any that it is set against."""

    def against(self, other: "SampleScores") -> "SampleScores":
        """Return how each score has changed from `other`, which is of the same samples.

        A notebook shows the samples that got worse, and those that got better.
        """
        if not isinstance(other, SampleScores):
            raise DataError(f"against takes what score_samples gave, not a {type(other).__name__}.")
        ours, theirs = self._scored[0], other._scored[0]
        if ours.about.data != theirs.about.data:
            raise DataError(
                "These scores are of different samples. Score both on the same data. If they are "
                "the same ones in another form, subtract the tables' columns."
            )
        names = [name for name in ours.about.modes if name in self and name in other]
        if not names:
            raise DataError("These tables share no score. Subtract the columns that correspond.")
        changes = SampleScores(self.drop(columns=list(ours.about.modes), errors="ignore"))
        changes[names] = self[names] - other[names]
        changes._scored = ours, theirs
        return changes

    def _repr_html_(self) -> str:
        from livefit.widgets.samples import as_html

        return as_html(self, *self._scored)


def score_samples(run: Any, chosen: Chosen, data: Any, cluster: Cluster | None) -> SampleScores:
    directory, saved = RunDirectory(run.path), chosen.saved
    rewinds, is_final = count_rewinds(directory), chosen.file != directory.checkpoints.file(saved)
    started = start_evaluation(directory, "score", data, chosen.file, cluster)
    with evaluated(type(run)(started)) as done:
        digest, about, arrays = done.result
    weights = f"step {saved.step:,}{saved.mark}{', final weights' * is_final}"
    about = about.changed(weights=weights, step=saved.step, rewinds=rewinds, time=time.time())
    scored = keep_scoring(run.path, f"{chosen.file.stem}-{digest}", about, arrays)
    table = pd.DataFrame(scored.table()).set_index("sample")
    scores = SampleScores(table.astype({n: "Int64" for n in ("label", "predicted") if n in table}))
    scores._scored = (scored,)
    return scores
