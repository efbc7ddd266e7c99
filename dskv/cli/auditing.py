"""The command that audits labels."""

from typing import Annotated

from dskv.auditing import auditing
from dskv.cli.common import Overwriting, Printing, logger
from dskv.cli.signatures import Keywords, KeywordsOf
from dskv.inputs.types import OutputPath
from dskv.options import Option


def audit(
    options: Annotated[Keywords, KeywordsOf(auditing.audit, positional=("embeddings", "other"))],
    *,
    output: Annotated[OutputPath | None, Option(flags=("-o", "--output"))] = None,
    overwriting: Overwriting,
    printing: Printing,
) -> None:
    """Run `dskv audit`.

    Parameters
    ----------
    output
        Write all findings to this file: .parquet, .csv, or else text with tabs.
    """
    findings = auditing.audit(**options)
    if output is not None:
        findings.save(output, overwrite=overwriting.overwrite)
    printing.show(findings)
    if output is not None:
        logger.info("wrote all findings to %s", output)
