"""Reading a cluster file, and refusing a faulty one before anything starts."""

from pathlib import Path

import yaml
from pydantic import ValidationError

from dskv.clusters.schema import KINDS, ClusterFile
from dskv.errors import InputError, option, remedy, require_choice

MAX_FILE_BYTES = 64 << 10


def read_cluster_file(path: str, **overrides: int | None) -> ClusterFile:
    """Return the file's settings. `overrides` come from the caller, and replace keys of the same name."""
    try:
        content = _parse(Path(path))
        if not isinstance(content, dict) or "kind" not in content:
            raise InputError(f"needs the key 'kind': one of {', '.join(KINDS)}")
        kind = require_choice(content["kind"], KINDS, "kind")
        for name, value in overrides.items():
            if value is not None:
                if name not in KINDS[kind].model_fields:
                    raise InputError(
                        f"{option(name)} does not apply to the kind {kind}; set the cluster's size in its "
                        "file"
                    )
                content[name] = value
        given = {key: value for key, value in content.items() if value is not None}
        try:
            return KINDS[kind].model_validate(given, context=Path(path).absolute().parent)
        except ValidationError as error:
            raise InputError(_explained(error, kind)) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class _Loader(yaml.SafeLoader):
    """YAML without its surprises: 1:00:00 and 0123 stay text, and a repeated key is an error."""

    def construct_number(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if node.value.lstrip("-").isdecimal() and _plain(node.value) else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if len(mapping) < len(keys) and key.value in keys[:place]:
                raise InputError(f"line {key.start_mark.line + 1}: {key.value!r} is given twice; keep one")
        return mapping

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):  # Nested aliases grow exponentially.
            line = self.peek_event().start_mark.line + 1
            raise InputError(f"line {line}: aliases are not supported; write the value out")
        return super().compose_node(parent, index)


def _plain(digits: str) -> bool:
    return digits == "0" or not digits.startswith("0")


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)


def _parse(path: Path) -> object:
    if not path.is_file():
        raise InputError("there is no such cluster file; check the path")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is over the limit of {MAX_FILE_BYTES >> 10} KB for a cluster file")
        return yaml.load(path.read_bytes(), _Loader)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read it ({error.strerror})") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: not valid YAML ({error.problem})") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"not YAML in UTF-8 ({str(error).splitlines()[0]})") from None


def _explained(error: ValidationError, kind: str) -> str:
    faults = error.errors()
    unknown = [str(fault["loc"][0]) for fault in faults if fault["type"] == "extra_forbidden"]
    if unknown:
        key = unknown[0]
        return f"the kind {kind} has no key {key!r}{remedy(key, KINDS[kind].model_fields)}"
    fault = faults[0]
    where = "".join(f"{key}: " for key in fault["loc"][:1])
    if fault["type"] == "missing":
        return f"the kind {kind} needs the key {fault['loc'][0]!r}"
    if fault["type"] == "value_error":
        return f"{where}{fault['ctx']['error']}"
    return f"{where}{fault['msg'].split(' ', 1)[1]}, not {fault['input']!r}"
