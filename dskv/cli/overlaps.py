"""`--overwrite` is for an earlier output, never for what the command reads."""

from argparse import Namespace

from dskv.data.locations import located
from dskv.data.paths import same_file
from dskv.errors import InputError

EMBEDDINGS = ("input", "enroll", "test", "train", "cohort")
OTHERS = ("trials", "key", "scores", "enroll_map", "num_utts", "model", "utt2spk", "metadata")


def require_inputs_kept(arguments: Namespace, *may_replace: str) -> None:
    """Refuse an output that is an input too, unless it is among `may_replace`."""
    from dskv.formats.vectors import source_files

    given = vars(arguments)
    outputs = [given[name] for name in arguments.outputs if given[name] and name not in may_replace]
    for output in (output for output in outputs if located(output).exists()):
        for name in filter(given.get, EMBEDDINGS + OTHERS):
            for path in given[name] if isinstance(given[name], list) else [given[name]]:
                files = source_files(path) if name in EMBEDDINGS else [path]
                if any(same_file(output, file) for file in files):
                    raise InputError(f"{output} is also an input ({path}): give the output another name")
