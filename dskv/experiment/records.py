"""Measurements kept in the work folder, as JSON and plain arrays."""

import dataclasses
import io
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

import dskv.metrics.details  # noqa: F401 (loads the last of the types that a record can hold)
from dskv.engine.settings import work_folder
from dskv.engine.sharing import stored

TYPES_PACKAGE = "dskv.metrics."


def remembered(name: str, make: Callable[[], Any]) -> Any:
    """The value kept under `name`, which `make` supplies the first time."""

    def packed() -> np.ndarray:
        arrays: list[np.ndarray] = []
        tree, stream = json.dumps(_encode(make(), arrays)), io.BytesIO()
        np.savez(stream, *arrays, tree=np.frombuffer(tree.encode(), np.uint8))
        return np.frombuffer(stream.getbuffer(), np.uint8)

    with np.load(io.BytesIO(stored(work_folder(), name, packed)[...].data), allow_pickle=False) as arrays:
        return _decode(json.loads(arrays["tree"].tobytes()), arrays)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"arr_{len(arrays) - 1}"}
    if isinstance(value, pl.DataFrame):
        return {"table": value.to_dict(as_series=False)}
    if isinstance(value, dict):
        return {"items": [[key, _encode(part, arrays)] for key, part in value.items()]}
    if isinstance(value, list | tuple):
        parts = [_encode(part, arrays) for part in value]
        return parts if isinstance(value, list) else {"tuple": parts}
    if dataclasses.is_dataclass(value):
        fields = {each.name: _encode(getattr(value, each.name), arrays) for each in dataclasses.fields(value)}
        module = type(value).__module__.removeprefix(TYPES_PACKAGE)
        return {"module": module, "type": type(value).__name__, "fields": fields}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: Any) -> Any:
    match value:
        case list():
            return [_decode(part, arrays) for part in value]
        case {"array": name}:
            return arrays[name]
        case {"table": columns}:
            return pl.DataFrame(columns)
        case {"items": items}:
            return {key: _decode(part, arrays) for key, part in items}
        case {"tuple": parts}:
            return tuple(_decode(parts, arrays))
        case {"module": module, "type": name, "fields": fields}:
            # Only a dataclass of the metrics package can be named.
            kinds = vars(sys.modules[TYPES_PACKAGE + module])
            (kind,) = filter(dataclasses.is_dataclass, [kinds[name]])
            return kind(**{field: _decode(part, arrays) for field, part in fields.items()})  # type: ignore[operator]
    return value
