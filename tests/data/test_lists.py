"""Numbering ids and joining trial lists, against dictionaries."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dskv import kernels
from dskv.data import ids, trials
from dskv.data.ids import Numbering
from dskv.data.streaming import GrowingArray, map_ahead
from dskv.errors import InputError
from dskv.inputs.conversion import trial_list

PAIRS = st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("vwxyz")), min_size=1, max_size=20)


def listed(pairs):
    return trial_list(*map(list, zip(*pairs, strict=True)))


@given(
    st.lists(st.lists(st.text("a\u00ff\0", max_size=3), min_size=1), min_size=1), st.sampled_from([0, 3, 99])
)
def test_batches_are_numbered_in_order_of_first_appearance(batches, many_ids):
    numbering, places = Numbering(ids.LONG_LIST), GrowingArray()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ids, "MANY_IDS", many_ids)
        for coded in map_ahead(numbering.coded, map(pl.Series, batches)):
            places.append(numbering.places(coded))
    texts = [text for batch in batches for text in batch]
    distinct = list(dict.fromkeys(texts))
    assert numbering.distinct().to_list() == distinct
    assert places.values.tolist() == list(map(distinct.index, texts))


@pytest.mark.parametrize("distinct_hashes", [1, 7, 2**32])
def test_texts_with_the_same_hash_stay_apart(distinct_hashes):
    table, known = kernels.TextTable(), {}
    for values in np.random.default_rng(0).integers(500, size=(6, 200)):
        texts = [b"1" * (value % 50) + b"2" * (value // 50) for value in values]
        hashes = 2**32 - 1 - values * 2654435761 % distinct_hashes
        lengths, hashes = (kernels.uniform(part, np.uint32) for part in (list(map(len, texts)), hashes))
        batch = kernels.Texts(np.frombuffer(b"".join(texts), np.uint8), lengths, hashes)
        numbers, is_new = table.numbers(batch)
        count = len(known)
        assert numbers.tolist() == [known.setdefault(text, len(known)) for text in texts]
        assert numbers[is_new].tolist() == list(range(count, len(known)))


@pytest.mark.parametrize("share", [0, 100])
@given(own=PAIRS, wanted=PAIRS)
def test_trials_are_found_by_table_and_by_sorting(share, own, wanted):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "TABLE_FROM_SHARE", share)
        patch.setattr(trials, "RUN_TRIALS", 2)
        places = listed(own).places_of(listed(wanted))
        assert listed(own).count_repeats() == len(own) - len(set(own))
    assert [own[place] if place >= 0 else None for place in places] == [
        pair if pair in own else None for pair in wanted
    ]
    assert listed(own).has_same_trials(listed(wanted)) == (own == wanted)


def test_a_grid_of_more_cells_than_32_bits_count():
    ids, last = pl.int_range(1 << 17, eager=True).cast(pl.String), (1 << 17) - 1
    own = trials.TrialList(ids, ids, np.int32([0, 1 << 15, last]), np.int32([0, 0, last]))
    assert (own.count_repeats(), own.places_of(own.take(np.array([2, 1, 0]))).tolist()) == (0, [2, 1, 0])


def test_codes_too_wide_to_share_a_number_with_their_places():
    wanted, held = np.array([-1, 1 << 61, 5, 7]), np.array([5, 6, 1 << 61])
    assert trials._search(wanted, held, 1 << 62).tolist() == [-1, 2, 0, -1]


def test_a_repeat_with_another_score_is_named():
    own = listed([("a", "x"), ("b", "x"), ("a", "y"), ("b", "x")])
    with pytest.raises(InputError, match=r"trial 4 \(b x\) repeats trial 2 with another score"):
        own.count_repeats(np.arange(4))


def test_equal_ids_that_are_different_objects_are_one_id():
    first, again = ("".join(["m", "1"]) for _ in range(2))
    own = trial_list(np.array([first, "m2", again, first], object), np.array(list("wxyz"), object))
    assert (own.models.to_list(), own.rows.tolist()) == (["m1", "m2"], [0, 1, 0, 0])
    with pytest.raises(InputError, match="entry 2 is missing"):
        trial_list(np.array([first, first, None], object), list("xyz"))
