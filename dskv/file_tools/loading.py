"""`dskv.load`, which opens a model of any kind."""

from typing import TYPE_CHECKING

from dskv.backend.model_store import load_model
from dskv.io.locations import PathLike
from dskv.io.stores.store import has_record, open_store

if TYPE_CHECKING:
    from dskv.backend.backend import Backend
    from dskv.backend.gallery import Gallery
    from dskv.combining.fusion import Fusion
    from dskv.frontend.models import Extractor, Ubm


def load(path: PathLike) -> "Backend | Gallery | Fusion | Ubm | Extractor":
    """Open a saved model.

    Parameters
    ----------
    path
        The model's store.

    Returns
    -------
    What was saved there: a `Backend`, a `Gallery`, a `Fusion`, a UBM or an i-vector extractor.
    """
    if has_record(path) and open_store(path).kind == "gallery":
        from dskv.backend.gallery import load_gallery

        return load_gallery(path)
    return load_model(path)
