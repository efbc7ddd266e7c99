"""A fast, exact speaker-verification back end on Dask and Zarr."""

import importlib
from typing import TYPE_CHECKING, Any

from dskv.errors import InputError
from dskv.version import __version__

if TYPE_CHECKING:
    from dskv.api.adaptation import *  # noqa: F403
    from dskv.api.audio import *  # noqa: F403
    from dskv.api.backend import *  # noqa: F403
    from dskv.api.combining import *  # noqa: F403
    from dskv.api.data import *  # noqa: F403
    from dskv.api.evaluation import *  # noqa: F403
    from dskv.api.gmm import *  # noqa: F403
    from dskv.api.planning import *  # noqa: F403
    from dskv.api.reporting import *  # noqa: F403
    from dskv.api.search import *  # noqa: F403
    from dskv.engine.cluster import *  # noqa: F403
    from dskv.training.steps import *  # noqa: F403

# Names load on first use, because importing the whole stack takes as long as many jobs.
_MODULES = {
    "api.adaptation": ("adapt", "adaptation_table", "interpolate", "train_dt"),
    "api.audio": ("compute_features", "extract", "train_extractor", "train_ubm"),
    "api.gmm": ("score_gmm",),
    "api.combining": ("Fusion", "calibrate", "concatenate", "fuse", "switch"),
    "api.reporting": ("compare", "report"),
    "api.backend": ("Backend", "import_kaldi", "import_wespeaker", "load", "train"),
    "api.data": (
        "embeddings",
        "read_embeddings",
        "read_enroll_map",
        "read_trials",
        "save_embeddings",
        "simulate",
        "trials",
    ),
    "api.evaluation": ("evaluate",),
    "api.planning": ("Plan",),
    "api.scores": ("Scores", "read_scores"),
    "api.search": ("Matches",),
    "engine.cluster": ("cluster",),
    "metrics.costs": ("Cost",),
    "metrics.result": ("Result",),
    "training.steps": ("Center", "Lda", "LengthNorm", "Wccn", "Whiten"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = ["InputError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "experiment":
        return importlib.import_module("dskv.experiment")
    if name not in _HOMES:
        raise AttributeError(f"module 'dskv' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dskv.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
