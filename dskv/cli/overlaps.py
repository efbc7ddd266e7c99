"""`--overwrite` is for an earlier output, never for what the command reads."""

from argparse import Namespace

from dskv.data.locations import located
from dskv.data.paths import same_file
from dskv.data.store import names_store
from dskv.errors import InputError

EMBEDDINGS = ("input", "enroll", "test", "train", "cohort", "embeddings")
OTHERS = (
    "trials",
    "key",
    "scores",
    "enroll_map",
    "num_utts",
    "model",
    "utt2spk",
    "metadata",
    "inputs",
    "models",
    "audio",
    "ubm",
    "mean",
    "transform",
    "plda",
)


def require_inputs_kept(arguments: Namespace) -> None:
    """Refuse an output that is an input too. Only `import` may replace a store by a part of itself."""
    given = vars(arguments)
    for output in filter(None, map(given.get, arguments.outputs)):
        if not located(output).exists() or (arguments.run == "data:convert" and names_store(output)):
            continue
        from dskv.formats.vectors import source_files

        for name in (
            name for name in EMBEDDINGS + OTHERS if given.get(name) and name not in arguments.outputs
        ):
            for path in given[name] if isinstance(given[name], list) else [given[name]]:
                files = source_files(path) if name in EMBEDDINGS and located(path).exists() else [path]
                if any(same_file(output, file) for file in files):
                    raise InputError(f"{output} is also an input ({path}): give the output another name")
