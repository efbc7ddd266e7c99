"""Metrics of scores that the caller already has."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Optional

import numpy as np

from dskv.data.arrays import Rows, as_array, row_runs
from dskv.data.id_rewriting import Rewrites, rewriting
from dskv.data.key import with_spoofs
from dskv.errors import InputError
from dskv.inputs.conversion import as_trials, is_path
from dskv.inputs.labels import LabelOptions, any_given
from dskv.metrics.definitions import MetricSettings
from dskv.metrics.options import EvaluationOptions
from dskv.metrics.streams import KeyedArrays
from dskv.options import Option, takes_options
from dskv.reports.result import Result
from dskv.scoring import given_scores
from dskv.scoring.keys import KeyLike, is_trial_list, keyed_arrays
from dskv.scoring.overall_result import measure
from dskv.scoring.pairing import PairOptions
from dskv.scoring.plausibility import warn_if_reversed, with_ratio_status
from dskv.scoring.reading_as import reversal_remedy
from dskv.scoring.scores import Scores, ScoresPath, metric_settings, read_scores
from dskv.scoring.sources import ScoreInfo
from dskv.scoring.systems import System
from dskv.scoring.tandem import as_countermeasures

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@takes_options
def evaluate(
    scores: System,
    key: KeyLike | None = None,
    *,
    nontargets: Annotated[ScoresPath | None, Option(may_be_empty=True)] = None,
    is_spoof: Annotated[Optional["ArrayLike"], Option(python_only=True)] = None,
    llr: bool | None = None,
    negate: bool = False,
    pairing: PairOptions,
    options: EvaluationOptions,
    labels: LabelOptions,
    rewrite_ids: Rewrites = None,
) -> Result:
    """Compute the exact EER, DCF and Cllr of scores that you already have.

    Parameters
    ----------
    scores
        The scores, as a text file, a table or a .zarr store.

        `Scores` also serve, as does anything that `dskv.scores` takes, such as a DataFrame. So do NumPy, Dask
        or xarray values of any shape, but without ids they have no conditions and no intervals.
    key
        The trials and their labels. By default the labels are the scores' own, or come from the speakers.

        Labels in the shape of the scores also serve.
    nontargets
        The scores of the non-target trials, if the first file has only those of the targets.
    is_spoof
        For arrays of scores and of labels: True for each spoofed trial. The label "spoof" does the same.
    llr
        Whether the scores are log likelihood ratios. Only such scores are compared by actual DCF and Cllr.
    negate
        Change the sign of the scores, if they are distances.
    rewrite_ids
        A regular expression and its replacement, or several such pairs, to apply to the ids.

    Returns
    -------
    Result
        The metrics. It prints as a table.

    Examples
    --------
    >>> result = evaluate([3, 6, 8, 9, 0, 1, 2, 4, 5, 7, 7.5], [1] * 4 + [0] * 7)
    >>> print(f"{result.eer:.1%} {result.min_dcf:.2f}")
    28.6% 0.50
    """
    has_trials = key is not None and is_trial_list(key)
    given_labels = [
        name for name, value in (vars(labels) | {"pairs": pairing.pairs}).items() if any_given(value)
    ]
    options_with_ids = options.needing_ids() + given_labels
    if is_spoof is not None and (
        is_path(scores) or isinstance(scores, Scores) or given_scores.has_ids(scores)
    ):
        raise InputError('is_spoof goes with a bare array of scores; elsewhere, use the label "spoof"')
    if options.asv_scores is not None and is_path(scores):
        scores = as_countermeasures(scores)
    with rewriting(rewrite_ids):
        if is_path(scores) or nontargets is not None:
            key = as_trials(key) if has_trials else key
            scores = read_scores(scores, trials=key if has_trials else None, nontargets=nontargets)
        needs_ids = key is None or has_trials or options_with_ids
        if needs_ids and not isinstance(scores, Scores) and given_scores.has_ids(scores):
            scores = given_scores.scores(scores)
        if isinstance(scores, Scores):
            return scores.read_as(llr=llr, negate=negate).evaluate(
                key, pairing=pairing, options=options, labels=labels
            )
    if options_with_ids or has_trials:
        what = f"option {options_with_ids[0]!r}" if options_with_ids else "key with ids"
        raise InputError(
            f"a bare array of scores has no ids, so it takes no {what}: "
            "give it ids with dskv.scores(values, models, segments)"
        )
    if key is None:
        raise InputError("an array of scores needs an array that says which of them are targets")
    keyed = keyed_arrays(scores, key)
    if is_spoof is not None:
        classes = with_spoofs(keyed.read_classes(), as_array(is_spoof, "is_spoof").ravel())
        keyed = KeyedArrays(keyed.scores, classes.reshape(keyed.scores.shape))
    return _evaluate_arrays(keyed, metric_settings(options), llr, negate)


def _evaluate_arrays(keyed: KeyedArrays, settings: MetricSettings, llr: bool | None, negate: bool) -> Result:
    if negate:
        keyed = replace(keyed, scores=0.0 - keyed.scores[:])
    result = measure(keyed, settings, is_llr=llr is not False)
    result = with_ratio_status(result, llr, lambda: _range(keyed.scores))
    info = ScoreInfo("the scores", llr, system={"sign": "negated"} if negate else {})
    return warn_if_reversed(result, info.origin, reversal_remedy(info))


def _range(scores: Rows) -> tuple[float, float]:
    pieces = (np.asarray(scores[run]) for run in row_runs(scores))
    lowest, highest = zip(*((piece.min(), piece.max()) for piece in pieces), strict=True)
    return min(lowest), max(highest)
