import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core.codegen import get_host_cpu_features

from dskv.kernels.products import dense_products, listed_products, pack
from dskv.kernels.rounding import rounded
from dskv.kernels.selection import top_moments, top_places

sizes = st.integers(1, 150)


def matrix(random, rows, depth, dtype):
    if dtype == np.uint64:
        return random.integers(0, 2**64, (rows, depth), np.uint64)
    return random.standard_normal((rows, depth)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint64])
@given(sizes, sizes, st.integers(1, 70), st.integers(0, 99))
def test_a_pair_has_one_value_in_any_tile_or_list(dtype, rows, columns, depth, seed):
    random = np.random.default_rng(seed)
    left, right = matrix(random, rows, depth, dtype), matrix(random, columns, depth, dtype)
    terms = (None, None) if dtype == np.uint64 else (left[:, 0].copy(), right[:, 0].copy())
    tile = dense_products(left, pack(right), *terms)
    if dtype == np.uint64:
        assert np.array_equal(tile, np.bitwise_count(left[:, None] & right).sum(axis=2))
    else:
        expected = left.astype(float) @ right.T + terms[0][:, None] + terms[1]
        assert np.allclose(tile, expected, rtol=0, atol=300 * np.finfo(dtype).eps)
    places = random.integers(0, rows, 50), random.integers(0, columns, 50)
    assert np.array_equal(listed_products(left, right, *places, *terms), tile[places])
    assert np.array_equal(dense_products(right, pack(left), *terms[::-1]).T, tile)


ON_ANOTHER_PROCESSOR = """
import numpy as np
from dskv.kernels.products import dense_products, listed_products, pack

for name in ("floats", "words"):
    vectors = np.load(f"{name}.npy")
    places = np.divmod(np.arange(len(vectors) ** 2), len(vectors))
    both = dense_products(vectors, pack(vectors)).ravel(), listed_products(vectors, vectors, *places)
    np.save(f"{name}-products.npy", both)
"""


@pytest.mark.parametrize("features", ["+avx2,+fma", "+avx2,+fma,+avx512f,+avx512bw"])
def test_processors_with_no_vector_popcount_give_the_same_bits(features, tmp_path):
    if not set(features.split(",")) <= set(get_host_cpu_features().split(",")):
        pytest.skip("this processor lacks those instructions")
    random = np.random.default_rng(0)
    floats, words = (matrix(random, 70, 75, dtype) for dtype in (np.float32, np.uint64))
    words[:2] = 2**64 - 1  # These have the largest counts that a byte must hold.
    np.save(tmp_path / "floats.npy", floats)
    np.save(tmp_path / "words.npy", words)
    processor = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-c", ON_ANOTHER_PROCESSOR]
    subprocess.run(command, cwd=tmp_path, env=os.environ | processor, check=True)
    assert (np.load(tmp_path / "floats-products.npy") == dense_products(floats, pack(floats)).ravel()).all()
    shared = np.bitwise_count(words[:, None] & words).sum(axis=2)
    assert (np.load(tmp_path / "words-products.npy") == shared.ravel()).all()


@given(sizes, sizes, st.integers(1, 200), st.booleans())
def test_rounded_products_are_those_of_the_integers(rows, columns, depth, at_the_limit):
    random = np.random.default_rng(depth)
    values = (
        np.ones((rows + columns, depth)) if at_the_limit else matrix(random, rows + columns, depth, float)
    )
    integers, rounding = rounded(values, np.ones(len(values)), np.zeros(depth), 0.0)
    whole = integers.view(np.int16)[:, :depth].astype(np.int64)
    assert np.allclose(np.linalg.norm(values - whole * rounding.step, axis=1), rounding.residuals, atol=1e-13)
    tile = dense_products(integers[:rows], pack(integers[rows:]))
    assert np.allclose(tile, whole[:rows] @ whole[rows:].T, rtol=0, atol=2**11)


def test_rows_beyond_one_cache_group():
    left, right = (matrix(np.random.default_rng(0), rows, 3000, np.float32) for rows in (70, 130))
    assert np.allclose(dense_products(left, pack(right)), left.astype(float) @ right.T, atol=2e-3)


@given(st.integers(1, 300), st.sampled_from([1e-30, 1.0, 1e30]), st.booleans(), st.data())
def test_top_entries_match_a_sort(width, scale, tied, data):
    random, k = np.random.default_rng(width), data.draw(st.integers(1, width))
    scores = (random.integers(-2, 3, (4, width)) if tied else random.standard_normal((4, width))) * scale
    scores = scores.astype(np.float32)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    top = np.take_along_axis(scores, order, 1).astype(float)
    assert np.array_equal(top_places(scores, k), np.sort(order))
    assert np.allclose(
        top_moments(scores, np.full(4, k)), [top.mean(axis=1), top.std(axis=1)], atol=1e-9 * scale
    )
