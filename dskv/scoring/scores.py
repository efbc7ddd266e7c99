"""`Scores`, the public face of any source of scores, and the reading of stores and score files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np
import polars as pl

from dskv.data.id_rewriting import Rewrites, rewriting, rewritten_trials
from dskv.data.trials import ScoreList, TrialList, Trials
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_trials, is_path
from dskv.inputs.labels import LabelOptions, Labels, any_given
from dskv.inputs.types import OutputPath, TrialsLike
from dskv.io.locations import PathLike
from dskv.io.stores.store import is_store, open_store
from dskv.io.table_sources import Columns, TableFile, described
from dskv.metrics.definitions import MetricSettings
from dskv.metrics.options import EvaluationOptions
from dskv.options import Option, takes_options
from dskv.reports.result import Result
from dskv.reports.table import pandas_frame
from dskv.scoring import planning
from dskv.scoring.evaluation import Evaluation, measure_with_labels
from dskv.scoring.hits import Hits, search_above
from dskv.scoring.keys import KeyLike, is_trial_list
from dskv.scoring.pairing import PairOptions, narrowed_scores
from dskv.scoring.plausibility import why_not_ratios
from dskv.scoring.reading_as import declared, negated
from dskv.scoring.saving import save_decisions, save_scores
from dskv.scoring.score_frames import score_frame
from dskv.scoring.scored_trials import ScoredTrials
from dskv.scoring.search import Matches, search
from dskv.scoring.sources import ListedSource, ScoreInfo, Source, stored_source
from dskv.scoring.tandem import tandem_tables, with_verifier

if TYPE_CHECKING:
    import pandas
    import xarray

ScoresPath: TypeAlias = Annotated[PathLike, Option(reads="scores")]


class Scores:
    """A score for each of a set of trials, which form a list or a grid of models by segments.

    `Backend.score`, `dskv.read_scores` and `dskv.scores` make them. Those of a back end are computed only
    when they are used, and a grid is never held in memory unless you call `to_numpy`.
    `len` counts the trials.

    Parameters
    ----------
    source
        What computes or reads the scores.
    trials
        The trials that are wanted. By default they are all that the source has.

    Examples
    --------
    >>> import dskv
    >>> scores = dskv.Backend().score(dskv.simulate(20, 5, 8))
    >>> scores
    <dskv.Scores: 4,950 trials, all pairs of 100 segments>
    >>> scores.evaluate().n_target
    200
    """

    def __init__(self, source: Source, trials: Trials | None = None) -> None:
        self._scored = ScoredTrials.of(source, trials)

    def __len__(self) -> int:
        return len(self.trials)

    def __repr__(self) -> str:
        return f"<dskv.Scores: {self.trials.summary()}>"

    @property
    def trials(self) -> Trials:
        """The trials. Their `models` and `segments` are the ids of the rows and columns of a grid."""
        return self._scored.trials

    @takes_options
    def select(
        self, trials: TrialsLike | None = None, *, pairing: PairOptions, labels: LabelOptions
    ) -> "Scores":
        """Take the scores of a list of trials, found by id, or of the pairs that pass a rule.

        Trials of segments that `where` removed are left out. Any other trial without a score is an error,
        when the scores are used. Scores that have no ids are paired with the trials in order.

        Parameters
        ----------
        trials
            A trial list or key: a file, a Dataset, a DataFrame or a list of tuples.

        Returns
        -------
        Scores
            One score for each trial, in the list's order and with its labels. A grid that is only given
            `pairs` stays a grid. The tables of labels and metadata serve the rule alone, and are not kept.

        Examples
        --------
        >>> import dskv
        >>> own = dskv.scores([[2.5, -1.0], [0.5, 3.0]], models=["ann", "bob"], segments=["a1", "b1"])
        >>> own.select([("bob", "b1"), ("ann", "b1")]).to_numpy().tolist()
        [3.0, -1.0]
        >>> len(dskv.Backend().score(dskv.simulate(20, 5, 8)).select(pairs="same.speaker"))
        200
        """
        if pairing.pairs is None and (trials is None or any_given(*vars(labels).values())):
            raise InputError(
                f"select needs a list of trials, or {option('pairs')} with any tables that it reads"
            )
        selected = self._scored if trials is None else self._scored.select(as_trials(trials))
        tables = (
            labels.read().tables_for(selected.trials, self._scored.source.info.origin)
            if pairing.pairs
            else ()
        )
        selected = narrowed_scores({"": selected}, pairing.pairs, tables)[""]
        return Scores(selected.source, selected.trials)

    @takes_options
    def read_as(self, *, llr: bool | None = None, negate: bool = False) -> "Scores":
        """Add what only the maker of the scores knows about them.

        Parameters
        ----------
        llr
            Whether the scores are natural-log likelihood ratios. Only such scores are compared by actual DCF
            and Cllr.
        negate
            Change the sign of the scores, for distances and other scores that are lower for targets.

        Returns
        -------
        Scores
            The same trials. These scores themselves do not change.

        Examples
        --------
        >>> import dskv
        >>> dskv.scores([0.25, 1.5]).read_as(negate=True).to_numpy().tolist()
        [-0.25, -1.5]
        """
        source = negated(self._scored.source) if negate else self._scored.source
        if llr is not None:
            source = declared(source, llr)
        return self if source is self._scored.source else Scores(source, self.trials)

    @takes_options
    def evaluate(
        self,
        key: KeyLike | None = None,
        *,
        pairing: PairOptions,
        options: EvaluationOptions,
        labels: LabelOptions,
    ) -> Result:
        """Compute the exact EER, DCF and Cllr of these scores.

        Parameters
        ----------
        key
            The trials and their labels. By default the labels are the scores' own, or come from the speakers.

            Labels in the shape of `to_numpy()` also serve.

        Returns
        -------
        Result
            The metrics. It prints as a table.

        Examples
        --------
        >>> import dskv
        >>> result = dskv.Backend().score(dskv.simulate(20, 5, 8)).evaluate(p_target=0.05, ci=True)
        >>> result.n_target, result.intervals.eer[0] < result.eer < result.intervals.eer[1]
        (200, True)
        """
        settings = metric_settings(options, pairing.pairs)
        bootstrap = options.bootstrap()
        needs_ids = options.by or bootstrap or any_given(pairing.pairs, *vars(labels).values())
        if key is not None and not is_trial_list(key) and not needs_ids:
            return measure_with_labels(self._scored, key, settings)
        evaluation = Evaluation.of({"": self._scored}, key, labels.read(), pairing.pairs)
        is_required = options.requires_intervals()
        return evaluation.analyse("", settings, options.by, bootstrap, requires_intervals=is_required).result

    def to_numpy(self) -> np.ndarray:
        """Compute the scores, and hold them in memory.

        Returns
        -------
        numpy.ndarray
            For a list, one score for each trial, read-only. For a grid, a matrix of models by segments. All
            pairs of one set lie above the diagonal, and the other cells are NaN.

        Examples
        --------
        >>> import dskv
        >>> dskv.Backend().score(dskv.simulate(20, 5, 8)).to_numpy().shape
        (100, 100)
        """
        return self._scored.to_numpy()

    def to_xarray(self) -> "xarray.DataArray":
        """Give the scores with their ids, as a Dask-backed array. A grid's chunks are computed on demand.

        Returns
        -------
        xarray.DataArray
            `score(model, segment)` for a grid. For a list it is `score(trial)`, with the coordinates `model`,
            `segment`, `is_target` if the key is known, and the list's conditions. Both have the speakers and
            the metadata of each side, as in `model_speaker` and `segment_gender`. `dskv.scores` takes it
            back.

        Examples
        --------
        >>> import dskv
        >>> own = dskv.scores([[2.5, -1.0], [0.5, 3.0]], models=["ann", "bob"], segments=["a1", "b1"])
        >>> float(own.to_xarray().sel(model="bob", segment="a1"))
        0.5
        """
        return self._scored.to_xarray()

    def to_polars(self) -> pl.DataFrame:
        """Compute the scores, and give them as a frame with a row for each trial.

        Returns
        -------
        polars.DataFrame
            The columns `model`, `segment` and `score`, and the coordinates that `to_xarray` gives a list.
            A grid is listed row by row. If it has a key, a segment's trials against itself are left out.

        Examples
        --------
        >>> import dskv
        >>> dskv.Backend().score(dskv.simulate(20, 5, 8)).to_polars().columns
        ['model', 'segment', 'score', 'is_target', 'model_speaker', 'segment_speaker']
        """
        return score_frame(self._scored)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the table of `to_polars` as a pandas frame."""
        return pandas_frame(self.to_polars())

    def plan(self, output: PathLike | None = None, *, k: int | None = None) -> planning.Plan:
        """Estimate the memory, disk and time that a job will take, from a small sample of it.

        Parameters
        ----------
        output
            The path that `save` would write. Without it, the plan is for `evaluate`.
        k
            Plan `top_k` with this many models for each test, in place of `evaluate`.

        Returns
        -------
        Plan
            The estimates. It prints as a table, and `to_dict` gives them in bytes and seconds.
        """
        from dskv.scoring.timing import plan_space_and_time

        return plan_space_and_time(
            self._scored, output, k, evaluate=lambda part: Scores(part.source, part.trials).evaluate()
        )

    @takes_options
    def top_k(self, k: Annotated[int, Option(least=1, flags=("-k", "--top-k"), metavar="K")] = 1) -> Matches:
        """Find each test's best models, exactly. Equal scores go to the model that comes first.

        Parameters
        ----------
        k
            The number of models to find for each test.

        Returns
        -------
        Matches
            The models and their scores, with identification rates if the speakers are known.

        Examples
        --------
        >>> import dskv
        >>> own = dskv.scores([[2.5, -1.0], [0.5, 3.0]], models=["ann", "bob"], segments=["a1", "b1"])
        >>> own.top_k().to_polars()["model"].to_list()
        ['ann', 'bob']
        """
        return search(self._scored, k)

    @takes_options
    def above(self, threshold: float) -> Hits:
        """Find every trial whose score reaches a threshold, exactly.

        A grid that has more than 50 million such trials is refused.

        Parameters
        ----------
        threshold
            The lowest score to list.

        Returns
        -------
        Hits
            The trials and their scores, highest first. There may be none.

        Examples
        --------
        >>> import dskv
        >>> own = dskv.scores([[2.5, -1.0], [0.5, 3.0]], models=["ann", "bob"], segments=["a1", "b1"])
        >>> own.above(0.5).to_polars().rows()
        [('bob', 'b1', 3.0), ('ann', 'a1', 2.5), ('bob', 'a1', 0.5)]
        """
        return search_above(self._scored, threshold)

    @takes_options
    def save(self, path: OutputPath, *, format: str | None = None, overwrite: bool = False) -> None:
        """Write the scores to a store or a file. A grid is written a band at a time, and never held whole.

        Parameters
        ----------
        path
            Where to write the scores: .zarr, .parquet, .csv, .tsv, .h5, or else Kaldi-style text.
        format
            The layout of the scores, such as kaldi, voxceleb, wespeaker or nist. By default the suffix
            decides.
        overwrite
            Replace an existing output.
        """
        save_scores(self._scored, path, format, overwrite)

    def save_decisions(self, path: OutputPath, *, overwrite: bool = False) -> None:
        """Write a table of each trial's model, segment, score and decision, which is accept or reject.

        The scores must come from a back end that holds a threshold. A score that equals it is accepted.

        Parameters
        ----------
        path
            Where to write the table: .parquet, .csv, or else text with tabs.
        overwrite
            Replace an existing file.
        """
        save_decisions(self._scored, path, overwrite)


def scored_trials(scores: Scores) -> ScoredTrials:
    """Return what `Scores` wraps, with any values that it has computed, for the code below the public API."""
    return scores._scored


def source_of(scores: Scores) -> Source:
    """Return what computes or reads the scores. Its `info` says how they were made."""
    return scores._scored.source


def narrowed(scores: Scores, pairs: str | None) -> Scores:
    """Return the scores of the trials that pass a rule on their own metadata, if there is a rule."""
    return scores if pairs is None else scores.select(pairs=pairs)


def metric_settings(options: EvaluationOptions, pairs: str | None = None) -> MetricSettings:
    """Return what to measure. If there are a speaker verifier's scores, they are read for the t-DCF."""
    settings = options.settings()
    given = options.asv_scores
    if given is None:
        return settings
    key = None if options.asv_key is None else as_trials(options.asv_key)
    if is_path(given):
        given = read_scores(tandem_tables(given).get("asv", given), trials=key)
    if not isinstance(given, Scores):
        raise InputError(f"{option('asv_scores')} takes a path or Scores, which dskv.scores makes of a table")
    return with_verifier(settings, given._scored.with_key(key), pairs)


def evaluation_of(
    systems: Mapping[str, Scores], key: KeyLike | None, labels: Labels, pairs: str | None = None
) -> Evaluation:
    """Put named systems on the same trials, with one key and any pair rule."""
    return Evaluation.of({name: scores._scored for name, scores in systems.items()}, key, labels, pairs)


@takes_options
def read_scores(
    path: ScoresPath,
    *,
    trials: TrialsLike | None = None,
    nontargets: ScoresPath | None = None,
    format: Annotated[str | None, Option(python_only=True)] = None,
    columns: Annotated[Columns | None, Option(python_only=True)] = None,
    rewrite_ids: Rewrites = None,
    llr: bool | None = None,
    negate: bool = False,
) -> Scores:
    """Open a score store or read a score file.

    Parameters
    ----------
    path
        The scores: a store, or a file in any known layout.

        What `dskv.table` returns also serves.
    trials
        The trials of a file that has no ids: its line n scores trial n.
    nontargets
        The scores of the non-target trials, if the first file has only those of the targets.
    format
        The layout of the file, if it cannot be told, such as kaldi, voxceleb, wespeaker or nist.
    columns
        The roles of the file's columns, by header name or position, as in `dskv.table`.
    rewrite_ids
        A regular expression and its replacement, or several such pairs, to apply to the ids.
    llr
        Whether the scores are log likelihood ratios. Only such scores are compared by actual DCF and Cllr.
    negate
        Change the sign of the scores, if they are distances.

    Returns
    -------
    Scores
        A stored grid stays on disk. Any other scores are in memory.
    """
    if not is_path(path):
        raise InputError(f"dskv.read_scores takes a path: give this {type(path).__name__} to dskv.scores")
    with rewriting(rewrite_ids):
        if is_store(path) and nontargets is None:
            source = stored_source(open_store(path, "scores"))
            renamed = rewritten_trials(source.trials, str(path))
            scores = Scores(replace(source, trials=renamed))  # type: ignore[arg-type]
        else:
            scores = _read_score_file(described(path, columns, format), trials, nontargets)
    return scores.read_as(llr=llr, negate=negate)


def _read_score_file(path: TableFile, trials: TrialsLike | None, nontargets: PathLike | None) -> Scores:
    from dskv.io import trial_reading as files

    if nontargets is None:
        table = files.read_scores(path, trials=None if trials is None else as_trials(trials))
    else:
        # Both files come from one program, so what describes the first describes the second.
        is_described = isinstance(nontargets, TableFile)
        table = files.read_score_pair(path, nontargets if is_described else replace(path, path=nontargets))
    listed = table.trials
    if listed is None:
        listed = TrialList.anonymous(len(table.values), table.classes, str(path))
    else:
        if listed.origin == table.origin:  # Ids that came from `trials` were rewritten when those were read.
            listed = rewritten_trials(listed, str(path))
        listed.count_repeats(table.values)
    return Scores(ListedSource(table.values, listed, ScoreInfo(str(path), llr_by_header(table))))


def llr_by_header(table: ScoreList) -> bool | None:
    """True if a table's header declares likelihood ratios, and None if it does not."""
    # NIST's layout says LLR over any scores, so their range has to bear it out.
    if table.score_name == "llr" and not why_not_ratios(table.values.min(), table.values.max()):
        return True
    return None
