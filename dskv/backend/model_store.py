"""Models as arrays and JSON. A part is stored by its `kind` and its field names, so those are the format."""

import dataclasses
import pkgutil
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from dskv.backend.scorers.base import SCORERS, Scorer
from dskv.backend.sklearn_steps import FittedTransformer
from dskv.backend.steps import TRANSFORMS
from dskv.backend.transforms import Transform
from dskv.data.arrays import Rows
from dskv.data.contents import Contents, column_values
from dskv.engine.codec import Decoder, Encoder, UnstorableValue
from dskv.engine.settings import is_too_large
from dskv.errors import InputError
from dskv.io.locations import PathLike
from dskv.io.stores.store import damage_reported, open_store, write_store

# Scorers and transforms are found through their registries. These are the other parts, loaded when needed.
OTHER_PARTS = {
    "system": "dskv.backend.backend:Backend",
    "normalisation": "dskv.backend.normalisation:Normalisation",
    "calibration": "dskv.backend.calibration:Calibration",
    "reference-set": "dskv.backend.scorers.base:ReferenceSet",
    "dt-plda": "dskv.backend.scorers.discriminative:DiscriminativePlda",
    "hinge-dt-plda": "dskv.backend.scorers.discriminative:HingePlda",
    "gallery": "dskv.backend.gallery:GalleryRecord",
    "enrolled": "dskv.backend.ready:Enrolled",
    "seen": "dskv.data.overlap:Seen",
    "names": "dskv.data.overlap:Names",
    "fusion": "dskv.combining.fusion:Fusion",
    "feature-settings": "dskv.frontend.models:FeatureSettings",
    "ubm": "dskv.frontend.models:Ubm",
    "extractor": "dskv.frontend.models:Extractor",
}


def save_model(model: object, path: PathLike, overwrite: bool, store_kind: str = "model") -> None:
    """Write a model, which is a dataclass with a `kind`, as a store."""
    encoder = Encoder(_storable_kind)
    contents = Contents(store_kind, {})
    try:
        contents.attrs = encoder.encode(model, "model")
    except UnstorableValue as error:
        raise InputError(
            f"the model cannot be saved, because {error}. A field must be an array, a number, text, a tuple "
            "of those or a dict of JSON values"
        ) from None
    contents.least_format = encoder.least_format
    for name, value in encoder.arrays.items():
        array = column_values(value) if isinstance(value, pl.Series) else value
        contents.variables[name] = (tuple(f"{name}_{axis}" for axis in range(len(array.shape))), array)
    write_store(path, contents, overwrite)


def load_model(path: PathLike, store_kind: str = "model") -> Any:
    """Return the model in a store. A very large array stays there, if its field allows that."""
    store = open_store(path, store_kind)

    def read_array(name: str, is_lazy: bool) -> Rows:
        array = store.array(name)
        return array if is_lazy and is_too_large(array) else array[...]

    decoder = Decoder(
        class_of=lambda kind, fields: _stored_class(kind, fields, store.origin),
        read_array=read_array,
        read_ids=store.ids,
    )
    with damage_reported(store.origin, "its model"):
        return decoder.decode(store.attrs)


def part_class(kind: str) -> type | None:
    """Return the class that a stored kind names, or None. A store never says which module to import."""
    if kind in OTHER_PARTS:
        return pkgutil.resolve_name(OTHER_PARTS[kind])
    if kind in SCORERS.built_in:
        SCORERS[kind]  # This imports its module.
    own = [each for each in _defined_parts(kind) if each.__module__.startswith("dskv.")]
    if own:
        return own[0]
    # A package's method has the name of what it fits, and loading the one defines the other.
    methods = [registry[kind] for registry in (SCORERS, TRANSFORMS) if kind in registry.names()]
    modules = {method.__module__ for method in methods}
    found = _defined_parts(kind)
    beside_method = [each for each in found if each.__module__ in modules]
    return next(reversed(beside_method or found), None)  # In a notebook, the last definition counts.


def _defined_parts(kind: str) -> list[type]:
    """The scorers and transforms that this process has defined with this kind."""
    classes = [*_descendants(Scorer), *_descendants(Transform)]
    return [each for each in classes if vars(each).get("kind") == kind]


def _descendants(base: type) -> Iterator[type]:
    children: list[type] = base.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


def _storable_kind(part: object) -> str:
    """Return the kind of a part, or refuse one that would not load as itself."""
    kind = getattr(part, "kind", None)
    own = type(part)
    if isinstance(part, FittedTransformer):
        raise InputError(
            f"the model cannot be saved, because its step {part} is not affine. A store holds arrays, never "
            "code: use the model without saving it, or write the step as a dskv.Step"
        )
    if not isinstance(kind, str):
        raise InputError(f"the model cannot be saved, because {own.__name__} has no `kind` to be stored by")
    loaded = part_class(kind)
    if loaded is None:
        raise InputError(f"the model cannot be saved, because {own.__name__} is not a scorer or a transform")
    if (loaded.__module__, loaded.__qualname__) != (own.__module__, own.__qualname__):
        raise InputError(
            f"the model cannot be saved, because its {own.__name__} would load as {loaded.__module__}."
            f"{loaded.__name__}, which also has the kind {kind!r}: give {own.__name__} a kind of its own"
        )
    return kind


def _stored_class(kind: str, fields: Iterable[str], origin: str) -> type:
    """The class of a stored part, once it is known to have those fields."""
    part = part_class(kind)
    if part is None:
        raise InputError(
            f"{origin} holds a part of the kind {kind!r}, which is unknown here: install the package that "
            "adds that scorer or step or, if it came from a later dskv, upgrade dskv"
        )
    unknown = sorted(set(fields) - {field.name for field in dataclasses.fields(part)})
    if unknown:
        package = part.__module__.partition(".")[0]
        raise InputError(
            f"{origin} holds a {kind!r} with the field {unknown[0]!r}, which this version of {package} "
            f"does not know: upgrade {package}"
        )
    return part
