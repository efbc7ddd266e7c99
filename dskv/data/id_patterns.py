"""Speakers and other columns that are parts of the ids, as in the pattern `{speaker}/{session}/*`."""

import re

import polars as pl

from dskv.data.ids import stems
from dskv.errors import InputError, option

EXAMPLE = "{speaker}/{session}/*"
_PART = re.compile(r"\{(?P<name>[^\W\d]\w*)?(?::(?P<width>[1-9]\d?))?\}|.", re.DOTALL)


class IdPattern:
    """A pattern that whole ids fit, leaving aside any audio or vector suffix.

    `{name}` is a column: a run of characters that holds no `/`, nor a punctuation mark that is next to it
    in the pattern. `{name:4}` is four characters. `{}` is such a run that is not kept, `?` is one character,
    and `*` is any text.

    >>> IdPattern("{speaker}-*").columns(pl.Series(["id1-x6-Yq-001.wav", "other"]), "").rows()
    [('id1-x6-Yq-001.wav', 'id1'), ('other', None)]
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"{option('from_id')} takes a pattern such as {EXAMPLE!r}, not {text!r}")
        self.text = text
        self.names: list[str] = []
        parts = list(_PART.finditer(stems(pl.Series([text]))[0]))
        texts = ["", *(part[0] for part in parts), ""]
        self._pieces = [self._piece(part, texts[place], texts[place + 2]) for place, part in enumerate(parts)]
        if not self.names:
            raise self._fault("it names no column")

    def __str__(self) -> str:
        return option("from_id", self.text)

    def _fault(self, cause: str) -> InputError:
        return InputError(f"{self} is not a pattern such as {EXAMPLE!r}: {cause}")

    def _piece(self, part: re.Match[str], before: str, after: str) -> str:
        """The regular expression for one part of the pattern, given its neighbours."""
        if part[0] in ("{", "}"):
            raise self._fault("a name in braces may have only letters, digits and underscores")
        if len(part[0]) == 1:
            return {"*": ".*", "?": "."}.get(part[0]) or pl.escape_regex(part[0])
        if part["width"]:
            run = f".{{{part['width']}}}"
        elif "*" in (before, after) or re.fullmatch(r"\{\w*\}", after):
            raise self._fault(f"nothing shows where {part[0]} starts or ends")
        else:
            marks = [mark for mark in (before, after) if len(mark) == 1 and not mark.isalnum()]
            run = f"[^/{pl.escape_regex(''.join(marks).replace('?', ''))}]+"
        if part["name"] is None:
            return run
        name = "speaker" if part["name"].lower() in ("speaker", "spk") else part["name"]
        if name in self.names:
            raise self._fault(f"it has {{{name}}} twice")
        self.names.append(name)
        return f"({run})"

    def columns(self, ids: pl.Series, origin: str) -> pl.DataFrame:
        """The ids and then a text column for each name, which is null where an id does not fit.

        An id that fits in two ways is an error, which names `origin`.
        """
        bare = stems(ids)
        # An id fits in only one way if greedy and lazy matching agree.
        longest = self._extracted(bare, self._pieces)
        lazy = [piece + "?" if piece.endswith((".*", "]+")) else piece for piece in self._pieces]
        shortest = self._extracted(bare, [piece.replace("]+)", "]+?)") for piece in lazy])
        for name in self.names:
            if (differs := longest[name] != shortest[name]).any():
                row = differs.arg_true()[0]
                raise InputError(
                    f"{origin}: under {self}, the {name} of {ids[row]!r} could be {shortest[name][row]!r} or "
                    f"{longest[name][row]!r}; replace a * with the text that the ids have there, or write "
                    "{} for each part to skip"
                )
        return pl.DataFrame([ids.rename(""), *longest])

    def _extracted(self, ids: pl.Series, pieces: list[str]) -> pl.DataFrame:
        groups = ids.str.extract_groups(f"^{''.join(pieces)}$")
        return groups.struct.rename_fields(self.names).struct.unnest()
