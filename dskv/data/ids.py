"""Matching the ids in one file with those in another.

Ids are text where they are read and written. Everything in between uses their row numbers.
"""

import os
import re
from collections.abc import Iterator, KeysView, ValuesView

import numpy as np
import polars as pl

from dskv import kernels
from dskv.data.arrays import as_array, is_tensor
from dskv.data.id_hints import likely_rewrites, nearest
from dskv.errors import InputError, option

# The audio that dskv reads itself, and then other audio.
AUDIO_SUFFIXES = (".wav", ".flac", ".sph")
OTHER_AUDIO_SUFFIXES = (
    ".aac", ".aif", ".aiff", ".au", ".m4a", ".mp3", ".ogg", ".opus", ".wma", ".wv1", ".wv2"
)  # fmt: skip
# Raw audio, and video that corpora take their audio from.
MEDIA_SUFFIXES = (".alaw", ".amr", ".gsm", ".mkv", ".mp4", ".pcm", ".raw", ".ulaw", ".wave", ".webm")
VECTOR_SUFFIXES = (
    ".ark", ".emb", ".h5", ".hdf5", ".ivec", ".mat", ".npy", ".npz", ".pkl", ".pt", ".pth", ".safetensors",
    ".vec", ".xvec",
)  # fmt: skip
_AUDIO = f"(?i:{'|'.join(map(re.escape, AUDIO_SUFFIXES + OTHER_AUDIO_SUFFIXES + MEDIA_SUFFIXES))})"
_VECTOR = f"(?i:{'|'.join(map(re.escape, VECTOR_SUFFIXES))})"
# Of `a.gsm.wav`, only `.wav` is the suffix: `a.amr.wav` is another recording.
_SUFFIXES = f"(?:{_AUDIO}{_VECTOR}?|{_VECTOR})$"
_SECOND_SUFFIX = f"({_AUDIO})(?:{_AUDIO}{_VECTOR}?|{_VECTOR})$"
# What stands in place of the row of an id that matches no known id, or several.
ABSENT = -1
AMBIGUOUS = -2
# Polars' categories leave the cache at about so many ids, and a list this long then repays loading numba.
MANY_IDS, LONG_LIST = 1 << 17, 6_000_000


def as_text(values: object, what: str) -> pl.Series:
    """Return ids or labels from any sequence as a text column. `what` names them in errors."""
    if isinstance(values, KeysView | ValuesView | Iterator):
        values = list(values)
    if not isinstance(values, pl.Series | list):
        array = as_array(values, what)
        if array.ndim != 1:
            raise InputError(f"{what} must be a flat sequence, not of shape {array.shape}")
        values = array.tolist() if array.dtype.kind in "OT" else array
    if isinstance(values, list) and not set(map(type, values)) <= {str, int}:
        values = list(map(_plain, values))
    series = pl.Series(values, strict=False)
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise InputError(f"{what} must be a flat sequence of text, numbers or paths")
    if series.dtype.is_float():
        series = series.fill_nan(None)
    series = series.cast(pl.String).rename("id")
    if series.has_nulls():
        raise InputError(f"{what}: entry {series.is_null().arg_max()} is missing")
    return series


def _plain(value: object) -> object:
    """A path is its text. Among text, pandas and xarray mark a gap by NaN, which is no id."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_tensor(value):
        return value.tolist()
    return None if isinstance(value, float) and value != value else value


def row_numbers(count: int) -> pl.Series:
    """Return the ids "0", "1" and so on, which vectors get if they have no others."""
    return pl.int_range(count, eager=True).cast(pl.String).rename("id")


def are_row_numbers(ids: pl.Series) -> bool:
    """Whether these are the ids that `row_numbers` gives."""
    return ids[0] == "0" and ids.equals(row_numbers(len(ids)))


def has_repeats(ids: pl.Series) -> bool:
    """Whether any id appears more than once."""
    # Sorting hashes is several times quicker than a table of the ids, and nearly always settles it.
    hashes = np.sort(ids.hash().to_numpy())
    return bool((hashes[1:] == hashes[:-1]).any()) and ids.n_unique() != len(ids)


def require_unique(ids: pl.Series, origin: str, hint: str = "") -> None:
    """Refuse ids of which one appears twice. `origin` names their file in the error, which `hint` ends."""
    if has_repeats(ids):
        repeated = ids.filter(~ids.is_first_distinct())[0]
        first, second = (ids == repeated).arg_true()[:2]
        raise InputError(
            f"{origin}: the id {repeated!r} appears twice (entries {first + 1} and {second + 1}); "
            f"ids must be unique{hint}"
        )


def factorize(values: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return the distinct values in order of first appearance, and each entry's index among them."""
    numbering = Numbering()
    places = numbering.places(numbering.coded(values.cast(pl.String)))
    return numbering.distinct(), places


class Numbering:
    """Does what `factorize` does, for values that arrive a batch at a time.

    Any thread may call `coded`. Its results then go to `places` in their order. If a long list is
    `expected`, and it turns out to have many distinct values, a compiled table takes over from polars.
    """

    def __init__(self, expected: int = 0) -> None:
        # With categories of its own, the codes stay small, and their memory is freed with this object.
        self._type = pl.Categorical(pl.Categories.random())
        self._places = np.empty(0, np.int32)
        self._distinct = pl.Series("id", [], self._type)
        self._is_long = expected >= LONG_LIST
        self._table: kernels.TextTable | None = None

    def coded(self, texts: pl.Series) -> pl.Series:
        """Return a batch as categories, which is the slow step, or as it is once the table has taken over."""
        return texts.cast(self._type) if self._table is None else texts

    def places(self, coded: pl.Series) -> np.ndarray:
        """Return each entry's index among the distinct values so far."""
        if self._table is None and self._is_long and len(self._distinct) >= MANY_IDS:
            self._table = kernels.TextTable()
            self._distinct = self.distinct()
            self._table.numbers(_texts(self._distinct))
        if self._table is not None:
            texts = coded.cast(pl.String)
            places, is_new = self._table.numbers(_texts(texts))
            if is_new.any():
                self._distinct.append(texts.filter(is_new) + "")  # A copy, so that the batch is freed.
            return places
        codes = coded.to_physical().to_numpy()
        if (needed := int(codes.max(initial=0)) + 1) > len(self._places):
            self._places = np.pad(self._places, (0, 2 * needed - len(self._places)), constant_values=-1)
        places = self._places.take(codes)
        if (is_new := places < 0).any():
            new = coded.filter(is_new).unique(maintain_order=True)
            self._places[new.to_physical().to_numpy()] = len(self._distinct) + np.arange(len(new))
            self._distinct.append(new)
            places = self._places.take(codes)
        return places

    def distinct(self) -> pl.Series:
        """Return the distinct values in order of first appearance."""
        return self._distinct.rechunk().cast(pl.String)


def _texts(texts: pl.Series) -> "kernels.Texts":
    data = np.frombuffer(texts.str.join("").cast(pl.Binary).item(), np.uint8)
    lengths, hashes = texts.str.len_bytes().to_numpy(), texts.hash().to_numpy()
    return kernels.Texts(data, kernels.uniform(lengths, np.uint32), kernels.uniform(hashes, np.uint32))


def positions(wanted: pl.Series, known: pl.Series) -> np.ndarray:
    """Return the row of each wanted id among the unique `known` ones, or -1. Only exact matches count."""
    if wanted.equals(known):
        return np.arange(len(known), dtype=np.int32)
    left, right = (ids.rename("id").to_frame().with_row_index("row") for ids in (wanted, known))
    # An inner join hashes whichever side is smaller.
    found = left.join(right, on="id")
    rows = np.full(len(wanted), -1, np.int32)
    rows[found["row"].to_numpy()] = found["row_right"].to_numpy()
    return rows


def matches(wanted: pl.Series, known: pl.Series) -> np.ndarray:
    """The row of each wanted id among the unique `known` ones, or `ABSENT`, or `AMBIGUOUS`.

    An exact match wins. Failing that, ids match if they differ only in how their accents are encoded, or in
    an audio or vector suffix.

    >>> matches(pl.Series(["a.wav", "b", "c.sph", "d"]), pl.Series(["a.npy", "b.wav", "b.mp3", "c"])).tolist()
    [0, -2, 3, -1]
    """
    rows = positions(wanted, known)
    missing = np.flatnonzero(rows < 0)
    if not len(missing):
        return rows
    absent = wanted.gather(missing)
    known_has_suffix, absent_has_suffix = _has_suffix(known), _has_suffix(absent)
    if not (known_has_suffix.any() or absent_has_suffix.any()) and _is_ascii(absent):
        return rows
    # `a.wav` is `a.wav.npy`, even beside `a.mp3.npy`.
    closest = _unique_positions(_recording_names(absent), _recording_names(known))
    rows[missing] = closest
    is_loose = closest == ABSENT
    found = _unique_positions(stems(absent.filter(is_loose)), stems(known))

    # Wanted together, `a.wav` and `a.mp3` are two recordings. `a` names both, but `a.npy` cannot.
    claims = np.flatnonzero(absent_has_suffix[is_loose] & (found >= 0))
    claims = claims[known_has_suffix[found[claims]]]
    is_first = composed(absent.filter(is_loose).gather(claims)).is_first_distinct().to_numpy()
    is_contested = np.bincount(found[claims[is_first]], minlength=len(known)) > 1
    is_taken = np.zeros(len(known), bool)
    is_taken[rows[rows >= 0]] = True
    claimed = found[claims]
    found[claims] = np.select([is_taken[claimed], is_contested[claimed]], [ABSENT, AMBIGUOUS], claimed)
    rows[missing[is_loose]] = found
    return rows


def locate(wanted: pl.Series, known: pl.Series, source: str = "") -> np.ndarray:
    """Return what `matches` does, but refuse an ambiguous id. `source` names the known ids' file."""
    rows = matches(wanted, known)
    ambiguous = wanted.filter(rows == AMBIGUOUS).unique(maintain_order=True)
    if not len(ambiguous):
        return rows
    place = f" in {source}" if source else ""
    candidates = _namesakes(ambiguous[0], known)
    if len(candidates) > 1:
        raise InputError(
            f"the id {ambiguous[0]!r} could be {candidates[0]!r} or {candidates[1]!r}{place}: "
            "spell it as the one that is meant"
        )
    first, second = _namesakes(ambiguous[0], ambiguous).head(2)
    raise InputError(
        f"the ids {first!r} and {second!r} are two recordings, but there is only {candidates[0]!r}{place}: "
        "give each an entry of its own, or spell them alike if they are one recording"
    )


def _namesakes(example: str, ids: pl.Series) -> pl.Series:
    """The ids that differ from `example` in their suffixes at most."""
    own = pl.Series([example])
    return ids.filter((stems(ids) == stems(own)[0]) | (_recording_names(ids) == _recording_names(own)[0]))


def _unique_positions(wanted: pl.Series, known: pl.Series) -> np.ndarray:
    """`positions` among ids that may repeat. Those that do are `AMBIGUOUS`."""
    if not has_repeats(known):
        return positions(wanted, known)
    distinct, places = factorize(known)
    rows = np.full(len(distinct) + 1, ABSENT, np.int32)  # The last entry answers the position -1.
    rows[places] = np.arange(len(known))
    rows[np.flatnonzero(np.bincount(places) > 1)] = AMBIGUOUS
    return rows[positions(wanted, distinct)]


def composed(texts: pl.Series) -> pl.Series:
    """Text with accents in one form, so that labels that look the same are the same."""
    return texts if _is_ascii(texts) else texts.str.normalize("NFC")


def _is_ascii(texts: pl.Series) -> bool:
    return texts.str.len_bytes().equals(texts.str.len_chars())


def _has_suffix(ids: pl.Series) -> np.ndarray:
    return ids.str.contains(_SUFFIXES).fill_null(False).to_numpy()


def stems(ids: pl.Series) -> pl.Series:
    """Ids without their audio and vector suffixes, and with their accents in one form."""
    return composed(ids).str.replace(_SUFFIXES, "")


def _recording_names(ids: pl.Series) -> pl.Series:
    """Ids without any suffix that follows an audio suffix."""
    return composed(ids).str.replace(_SECOND_SUFFIX, "${1}")


def resolve(
    wanted: pl.Series, known: pl.Series, origin: str, what: str, source: str, if_none: str = ""
) -> np.ndarray:
    """The row of each wanted id. An unknown one is an error.

    The error says that `origin` asks for this `what` and that `source` lacks it. It ends with `if_none`
    when every id is unknown and no rewrite would help.
    """
    rows = locate(wanted, known, source)
    unknown = wanted.filter(rows < 0).unique(maintain_order=True)
    if len(unknown):
        others = f" (nor are {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
        raise InputError(
            f"{origin}: the {what} {unknown[0]!r} is not in {source}{others}; "
            f"{unknown_id_hint(wanted, known, if_none)}"
        )
    return rows


def unknown_id_hint(wanted: pl.Series, known: pl.Series, if_none: str = "") -> str:
    """The end of an error about the first wanted id that is not known.

    It shows the nearest known id. When no id is known, it adds the rewrite that finds them all if there
    is one, and else `if_none`.
    """
    is_unknown = matches(wanted, known) < 0
    example = wanted.filter(is_unknown)[0]
    hint = f"the nearest id there is {nearest(example, known)!r}"
    if not is_unknown.all():
        namesakes = _namesakes(example, wanted.filter(~is_unknown))
        if len(namesakes):
            return f"{hint}, but {namesakes[0]!r} is also asked for, so the two count as different recordings"
        return hint
    if rules := _evident_rewrite(wanted.unique(maintain_order=True), known.unique(maintain_order=True)):
        return f"{hint}. If these are the same recordings, pass {option('rewrite_ids', *rules)}"
    return hint + if_none


def _evident_rewrite(wanted: pl.Series, known: pl.Series) -> list[tuple[str, str]]:
    """Patterns and replacements under which every wanted id is found, and no two ids become one."""
    if are_row_numbers(known) or are_row_numbers(wanted):  # A number in an id need not be its row.
        return []
    for rules in likely_rewrites(stems(wanted.head(1))[0], stems(known)):
        sides = [wanted, known]
        for pattern, replacement in rules:
            sides = [ids.str.replace_all(pattern, replacement) for ids in sides]
        if not any(map(has_repeats, sides)) and (matches(*sides) >= 0).all():
            return rules
    return []


def with_left_out(ids: pl.Series, left_out: pl.Series | None) -> pl.Series:
    """Return a set's ids, followed by any that a selection removed from it."""
    return ids if left_out is None else pl.concat([ids, left_out])


def how_to_give_speakers() -> str:
    """The remedy in an error about missing speaker labels."""
    return f"pass {option('utt2spk')}, or {option('from_id')} if the ids name the speakers"


def renumbered(indices: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return `numbers[indices]`, with no copy if the numbers are already 0, 1, 2 and so on."""
    return indices if np.array_equal(numbers, np.arange(len(numbers))) else numbers[indices]
