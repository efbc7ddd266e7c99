"""`dskv.trials`, which makes a trial list from ids or draws one."""

from typing import TYPE_CHECKING, Union

from dskv.data.trials import TrialList
from dskv.errors import InputError
from dskv.inputs.aligning import aligned, trial_axis
from dskv.inputs.conversion import as_trials, trial_list
from dskv.inputs.datasets import trials_dataset
from dskv.inputs.labels import SelectionOptions, any_given
from dskv.inputs.types import EmbeddingsLike, TrialsLike
from dskv.options import takes_options
from dskv.trial_lists.options import DrawingOptions

if TYPE_CHECKING:
    import xarray
    from numpy.typing import ArrayLike


@takes_options
def draw_trials(
    source: EmbeddingsLike | None = None,
    *,
    drawing: DrawingOptions,
    selection: SelectionOptions,
) -> TrialList:
    """Draw a key.

    Parameters
    ----------
    source
        The segments to draw from, as embeddings or as a table such as utt2spk. By default they are those that
        `utt2spk` or `metadata` names.
    """
    from dskv.trial_lists.drawing import draw_key
    from dskv.trial_lists.segments import open_segments

    drawing.require_counts()
    return draw_key(open_segments(source, selection, needs_vectors=drawing.hardest), drawing)


@takes_options
def trials(
    models: Union["ArrayLike", TrialsLike, EmbeddingsLike, None] = None,
    segments: Union["ArrayLike", None] = None,
    is_target: Union["ArrayLike", None] = None,
    *,
    drawing: DrawingOptions,
    selection: SelectionOptions,
) -> "xarray.Dataset":
    """Make a trial list from ids, or draw one at random from labelled segments.

    With `targets` or `nontargets`, it draws a key as the command `dskv trials` does. No pair appears twice,
    in either order, and none tests a segment against itself. Every pair that qualifies is equally likely,
    unless `balance` or `hardest` is given.

    Parameters
    ----------
    models
        The id of each trial's model. Given alone, it is the whole list: a DataFrame, or tuples of a model, a
        segment and any label.

        To draw a list, it is the segments to draw from: embeddings, a table of metadata, or a mapping from
        each id to its speaker. Without it, they are those that `utt2spk` or `metadata` names.
    segments
        The id of each trial's test segment.
    is_target
        The label of each trial: True and False, 1 and 0, 1 and -1, or "target" and "nontarget".

    Returns
    -------
    xarray.Dataset
        The same form as `read_trials` returns. `save_trials` writes it.

    Examples
    --------
    >>> trials(["ann", "ann"], ["a1", "b1"], ["target", "nontarget"]).is_target.values.tolist()
    [True, False]
    >>> key = trials({"a1": "ann", "a2": "ann", "b1": "bob"}, targets=1, nontargets=2)
    >>> key.sizes["trial"], int(key.is_target.sum())
    (3, 1)
    """
    if models is None or any_given(*selection.given().values()) or drawing.given():
        drawing.require_counts()
        if segments is not None or is_target is not None:
            raise InputError("`segments` and `is_target` make a list from ids, so a drawn list takes neither")
        return trials_dataset(draw_trials(models, drawing=drawing, selection=selection))
    if segments is None:
        if is_target is not None:
            raise InputError(
                "`is_target` goes with `models` and `segments`. A list that is passed whole holds its own "
                "labels"
            )
        return trials_dataset(as_trials(models))
    is_target = aligned(is_target, [trial_axis(models, segments)], "is_target", "the trials")
    return trials_dataset(trial_list(models, segments, is_target))
