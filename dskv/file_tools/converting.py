"""Copying embeddings, trials, scores or an enrolment map from one format to another."""

import logging
from typing import Annotated, cast, get_args

from dskv.errors import InputError, command, option
from dskv.file_tools.kinds import (
    TRIAL_KINDS,
    ConvertibleKind,
    DataPath,
    refuse_unless,
    warn_of_unused_format,
    warn_unless,
)
from dskv.inputs.conversion import as_enrolment
from dskv.inputs.labels import SelectionOptions
from dskv.inputs.reading import save_embeddings
from dskv.inputs.types import OutputPath
from dskv.io.file_kinds import file_kind
from dskv.io.labels import write_enrolment
from dskv.io.labels import write_utt2spk as save_utt2spk
from dskv.io.locations import PathLike
from dskv.io.output.atomic import together
from dskv.io.stores.store import is_store, names_store, write_store
from dskv.options import Option, takes_options
from dskv.trial_lists.saving import save_trials

logger = logging.getLogger("dskv")


@takes_options
def convert(
    source: DataPath,
    output: OutputPath,
    *,
    kind: Annotated[ConvertibleKind | None, Option(metavar="KIND")] = None,
    output_format: Annotated[str | None, Option(metavar="NAME")] = None,
    text: bool = False,
    write_utt2spk: OutputPath | None = None,
    nontargets: Annotated[PathLike | None, Option(reads="scores", may_be_empty=True)] = None,
    llr: bool | None = None,
    negate: bool = False,
    selection: SelectionOptions,
    overwrite: bool = False,
) -> None:
    """Copy embeddings, trials, scores or an enrolment map to a store, or to a file of another format.

    Parameters
    ----------
    source
        A .zarr store, which is dskv's own format, or another tool's file.

        `dskv.table` names the columns or the layout of a table.
    output
        A .zarr store, or a file whose suffix chooses the format.
    kind
        What the file holds: embeddings, trials, scores or enrolment. By default dskv works that out.
    output_format
        The layout of the trials or scores that are written, such as kaldi, voxceleb, wespeaker or nist. By
        default the suffix decides.
    text
        Write an ark as text.
    write_utt2spk
        Also write the embeddings' speakers to this file.
    nontargets
        The scores of the non-target trials, when the source has only those of the targets.
    llr
        Record whether the scores are log likelihood ratios. Only a .zarr store can hold this.
    negate
        Change the sign of the scores, if they are distances.
    overwrite
        Replace an existing output.
    """
    kind = _kind_to_convert(source, kind, has_nontargets=nontargets is not None)
    warn_of_unused_format(source, kind)
    refuse_unless(("embeddings",), selection.given(), source, kind)
    if write_utt2spk:
        refuse_unless(("embeddings",), ["write_utt2spk"], source, kind)
    if negate:
        refuse_unless(("scores",), ["negate"], source, kind)
    if text:
        warn_unless(("embeddings",), "text", source, kind)
    if llr:
        warn_unless(("scores",), "llr", source, kind)
    if output_format:
        warn_unless(TRIAL_KINDS, "output_format", source, kind)
        if kind in TRIAL_KINDS:
            from dskv.scoring.saving import check_score_output

            check_score_output(output, output_format)

    if kind == "embeddings":
        embeddings = selection.open(source, "the source")
        # Both calls refuse a vector that has no speaker.
        if write_utt2spk:
            embeddings.speakers(option("write_utt2spk"))
        elif "utt2spk" in selection.given():
            embeddings.speakers("a labelled store")
        with together():
            save_embeddings(embeddings, output, text=text, overwrite=overwrite)
            if write_utt2spk:
                save_utt2spk(embeddings, write_utt2spk, overwrite=overwrite)
    elif kind == "scores":
        from dskv.scoring.scores import read_scores

        scores = read_scores(source, nontargets=nontargets, llr=llr, negate=negate)
        if llr is not None and not names_store(output):
            logger.warning("%s has no effect: only a .zarr store can record it", option("llr"))
        scores.save(output, format=output_format, overwrite=overwrite)
    elif kind == "trials":
        save_trials(source, output, format=output_format, overwrite=overwrite)
    elif names_store(output):
        write_store(output, as_enrolment(source).contents(), overwrite)
    else:
        write_enrolment(as_enrolment(source), output, overwrite=overwrite)


def _kind_to_convert(
    source: PathLike, given: ConvertibleKind | None, has_nontargets: bool
) -> ConvertibleKind:
    """What the source holds, if that is something that can be converted."""
    kind = given or ("scores" if has_nontargets else file_kind(source))
    if has_nontargets and kind != "scores":
        raise InputError(f"{option('nontargets')} is for scores, and {source} is read as {kind}")
    if kind == "model":
        export = command("export-kaldi", "Backend.export_kaldi")
        raise InputError(f"{source} is a model: {export} writes a PLDA model as Kaldi's files")
    if kind in ("features", "work"):
        raise InputError(
            f"{source} holds {kind}, which only dskv reads, and which cannot be written in another format"
        )
    if kind not in get_args(ConvertibleKind):
        raise InputError(
            f"{source} is read as {kind}, but only {', '.join(get_args(ConvertibleKind))} are converted; "
            f"if it is one of those, say which with {option('kind')}"
        )
    if given is None and kind != "embeddings" and not is_store(source):
        logger.info("%s is read as %s. If it holds something else, pass %s", source, kind, option("kind"))
    return cast(ConvertibleKind, kind)
