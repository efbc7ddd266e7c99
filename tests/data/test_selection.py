import numpy as np
import pytest

import dskv

DATA = dskv.embeddings(
    np.eye(4),
    list("abcd"),
    ["007", "7", "007", "x y"],
    age=[6, 18, 40, np.nan],
    room=["age", "b=1", "age", "c"],
)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("speaker=007", "ac"),
        ("speaker == '7' or speaker = \"x y\"", "bd"),
        ("age >= 18 and age is not null", "bc"),
        ("room = age", "ac"),
        ("speaker < '1' and room < segment", "c"),
        ('room < "segment"', "cd"),
        ("segment < lower(room)", "ab"),
        ("room in ('b=1', 'c')", "bd"),
        ("segment != a AND (room = c OR age < 20)", "bd"),
    ],
)
def test_where(condition, expected):
    assert "".join(dskv.read_embeddings(DATA, where=condition).segment.values) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("height > 2", '"height". Its columns are segment, speaker, age, room'),
        ("age >", "cannot apply"),
        ("age", "not a condition"),
        ("age > 1", "'d' lacks a value"),
        ("room = attic", "selects no segment; room has .*'c'"),
        ("segment = e and age > 99", "segment has 'a', 'b', 'c', 'd'; age has"),
        ("speaker >= 7", "with the number 7, but that column is text, such as 'x y'"),
    ],
)
def test_a_bad_condition_is_refused(condition, message):
    with pytest.raises(dskv.InputError, match=message):
        dskv.read_embeddings(DATA, where=condition)
