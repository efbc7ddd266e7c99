"""Compiled pair rules, against SQLite's answer for every pair."""

import sqlite3

import numpy as np
import polars as pl
import pytest

from dskv import InputError
from dskv.data import pair_tests
from dskv.data.pair_rules import compile_rule, listed_passing
from dskv.data.pair_tests import Equal, Not, blocks_of, required_parts

# Each term as a user writes it, and in plain SQL over the tables m and t.
TERMS = {
    "same.gender": "m.gender = t.gender",
    "SAME.Session": "m.session = t.session",
    "same.segment": "m.segment = t.segment",
    "same.session is not null": "(m.session = t.session) is not null",
    "same.session is null": "(m.session = t.session) is null",
    "same.gender = same.session": "(m.gender = t.gender) = (m.session = t.session)",
    "model.gender = f": "m.gender = 'f'",
    "test.gender != 'f'": "t.gender != 'f'",
    "model.gender != test.gender": "m.gender != t.gender",
    "test.session == model.age": "t.session = m.age",
    "model.age between 2 and 5": "m.age between 2 and 5",
    "test.session in (1, 3)": "t.session in (1, 3)",
    "model.age < test.age": "m.age < t.age",
    "abs(model.age-test.age) <= 2": "abs(m.age - t.age) <= 2",
    "test.age is not null": "t.age is not null",
}


def random_side(rng, count, has_gaps):
    table = pl.DataFrame(
        {
            "gender": rng.choice(["f", "m"], count),
            "session": np.sort(rng.integers(0, 5, count)),
            "age": rng.integers(0, 8, count).astype(float),
        }
    )
    if has_gaps:
        table = table.select(column.scatter(int(rng.integers(count)), None) for column in table)
    return pl.Series([f"s{place}" for place in range(count)]), table


def random_rule(rng, terms, depth):
    if not depth or rng.random() < 0.2:
        term = str(rng.choice(list(terms)))
        return term, terms[term]
    first, second = random_rule(rng, terms, depth - 1), random_rule(rng, terms, depth - 1)
    shape = str(rng.choice(["({}) and ({})", "({}) or ({})", "not ({}) and ({})", "not (({}) or ({}))"]))
    return shape.format(first[0], second[0]), shape.format(first[1], second[1])


def by_sqlite(sql, models, tests):
    """1 where the rule holds, 0 where it fails and 0.5 where it is unknown."""
    database = sqlite3.connect(":memory:")
    for name, (ids, table) in (("m", models), ("t", tests)):
        database.execute(f"create table {name} (gender, session, age, segment)")
        database.executemany(f"insert into {name} values (?, ?, ?, ?)", table.with_columns(ids).rows())
    answers = database.execute(f"select coalesce({sql}, 0.5) from m, t order by m.rowid, t.rowid").fetchall()
    database.close()
    return np.reshape(answers, (len(models[0]), len(tests[0])))


@pytest.mark.parametrize("seed", range(60))
def test_a_rule_equals_sqlite(seed, monkeypatch):
    monkeypatch.setattr(pair_tests, "BLOCK_SHAPE", (4, 6))
    rng = np.random.default_rng(seed)
    triangle, has_gaps = seed % 2 == 1, seed % 3 == 0
    models = random_side(rng, 11, has_gaps)
    tests = models if triangle else random_side(rng, 9, has_gaps)
    text, sql = random_rule(rng, TERMS, 2)
    ordered = by_sqlite(sql, models, tests)
    rows, columns = np.indices(ordered.shape).reshape(2, -1)
    if (ordered == 0.5).any():
        with pytest.raises(InputError, match=f"cannot decide {(ordered == 0.5).sum()} pairs"):
            listed_passing(text, *models, *tests, rows, columns, pl.DataFrame())
    else:
        listed = listed_passing(text, *models, *tests, rows, columns, pl.DataFrame())
        assert np.array_equal(listed, ordered.ravel())

    is_cell = np.triu(np.ones(ordered.shape, bool), 1) if triangle else np.ones(ordered.shape, bool)
    expected = np.maximum(ordered, ordered.T) if triangle else ordered
    if count := (expected[is_cell] == 0.5).sum():
        with pytest.raises(InputError, match=f"cannot decide {count} pairs"):
            compile_rule(text, *models, *tests, triangle)
        return
    rule = compile_rule(text, *models, *tests, triangle)
    assert rule.n_pairs == expected[is_cell].sum()
    assert np.array_equal(rule.test.passes(rows, columns), expected.ravel() == 1)
    for block in blocks_of(rule.shape):
        assert np.all(rule.test.block(*block) == (expected[block] == 1))
        kept = np.ones(expected[block].shape, np.float32)
        rule.test.fill_others(kept, *block, 0)
        assert np.array_equal(kept, expected[block] == 1)
    speakers = rng.integers(0, 3, 11)
    shares = speakers[:, None] == speakers[: rule.shape[1]]
    assert rule.n_pairs_sharing(speakers, speakers[: rule.shape[1]]) == expected[is_cell & shares].sum()


def test_the_parts_that_every_pair_must_pass_are_exposed():
    side = random_side(np.random.default_rng(0), 9, has_gaps=False)
    text = "same.gender and not same.session and model.age > 2 and test.age > 2"
    parts = required_parts(compile_rule(text, *side, *side, triangle=True).test)
    assert [type(part) for part in parts] == [Equal, Not, pair_tests.ModelIs, pair_tests.TestIs]


def test_pairs_of_very_many_values_are_counted_without_visiting_them():
    ids = pl.Series(np.arange(400_000)).cast(pl.String)
    table = pl.DataFrame({"session": np.arange(400_000) // 2, "gender": np.arange(400_000) // 4 % 2})
    rule = compile_rule("same.gender and not same.session", ids, table, ids, table, triangle=True)
    assert rule.n_pairs == 200_000 * 199_999 - 200_000


def test_a_list_has_its_own_columns():
    ids, table = pl.Series(["a", "b"]), pl.DataFrame({"source": ["phone", "video"]})
    key = pl.DataFrame({"source": ["phone", "phone", "video"], "gap": [1, None, 3]})
    trials = ids, table, ids, table, np.array([0, 1, 1]), np.array([1, 0, 1]), key
    assert listed_passing("Source = phone", *trials).tolist() == [True, True, False]
    assert listed_passing("source = model.source", *trials).tolist() == [True, False, True]
    assert listed_passing("same.source or (gap = 1 and gap is not null)", *trials).tolist() == [1, 0, 1]
    with pytest.raises(InputError, match=r"'b' against 'a': that trial has no 'gap'.*and gap is not null"):
        listed_passing("gap > 1", *trials)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("not same.sesion", r"no column 'sesion' \(did you mean session\?\).*gender, session, age"),
        ("source = phone", "no column 'source'"),
        ("gender = f", "model.gender, test.gender or same.gender"),
        ("model.age", "not a condition on each pair"),
        ("model.age + test.age", "not a condition on each pair"),
        ("model.age > avg(test.age)", "not a condition on each pair"),
        ("same.gender and", "cannot apply"),
        ("model.gender > 3", "compares 'model.gender' with the number 3"),
        ("model.age in (select 1)", "cannot hold a query"),
        (" or ".join(["same.age"] * 201), "the limit"),
        ("not same.session", r"has no 'session'.*and same.session is not null"),
    ],
)
def test_refusals(text, message):
    side = random_side(np.random.default_rng(0), 9, has_gaps=True)
    with pytest.raises(InputError, match=message):
        compile_rule(text, *side, *side)
