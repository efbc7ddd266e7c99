import gc
import math
import re
import time
import weakref

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dskv
from dskv.engine import graph, packing
from dskv.engine.tiles import (
    Matrix,
    Side,
    Tile,
    block_spans,
    group_by,
    pieces_of,
    run_pass,
    scattered,
    task_rectangles,
)
from dskv.engine.workdir import Scratch
from tests import oracles


@settings(max_examples=30)
@given(st.integers(1, 3_000_000), st.integers(1, 3_000_000), st.sampled_from([1, 3, 300]))
def test_tasks_cover_the_matrix_once_and_stay_bounded(rows, columns, cost):
    tasks = task_rectangles((rows, columns), cost=cost)
    sides = [sorted({(task[side].start, task[side].stop) for task in tasks}) for side in (0, 1)]
    for side, length in zip(sides, (rows, columns), strict=True):
        assert [start for start, _ in side] + [length] == [0] + [stop for _, stop in side]
    assert len({(a.start, b.start) for a, b in tasks}) == len(tasks) == len(sides[0]) * len(sides[1])
    assert max(map(trials_in, tasks)) <= 2**30


def trials_in(task):
    return math.prod(side.stop - side.start for side in task)


@pytest.mark.parametrize(
    ("shape", "triangle", "cost"),
    [
        ((140_000, 140_000), True, 1),
        ((1_092_009, 1_092_009), True, 1),
        ((2_000, 5_000_000), False, 1),
        ((3_000_000, 3_000), False, 1),
        ((1_306, 96_340), False, 100),
    ],
)
def test_twenty_seconds_of_work_fill_hundreds_of_threads(shape, triangle, cost):
    sizes = list(map(trials_in, task_rectangles(shape, triangle=triangle, cost=cost)))
    assert sum(sizes) / max(sizes) > 256


class Layout:
    """Writes down the tiles of each task, and the order of the merges."""

    def map(self, tiles):
        for tile in (tiles := list(tiles)):
            assert tile.row_block == range(tile.rows.start, tile.rows.stop)
            assert tile.column_block == range(tile.columns.start, tile.columns.stop)
        return "+".join(f"{tile.shape[0] * tile.shape[1]}" for tile in tiles)

    @staticmethod
    def merge(results):
        return f"({' + '.join(results)})"


@pytest.mark.parametrize("shape", [(9_000, 9_000), (700, 70_001), (33_000, 1_300)])
def test_bundles_of_tasks_change_neither_tiles_nor_merges(shape, monkeypatch):
    sides = [Side([range(s.start, s.stop) for s in block_spans(length)], length) for length in shape]
    layouts, tasks, merged = set(), [], graph.merged
    monkeypatch.setattr(
        graph, "merged", lambda calls, *rest: tasks.append(len(calls)) or merged(calls, *rest)
    )
    for threads in (1, 3, 64):
        with dskv.cluster(threads=threads):
            layouts.add(run_pass(Matrix(None, *sides, cost=200), Layout(), "test"))
    (layout,) = layouts
    assert sum(map(int, re.findall(r"\d+", layout))) == math.prod(shape)
    assert tasks[0] < tasks[-1] / 3


@given(st.integers(1, 3_000_000), st.integers(1, 10_000))
def test_pieces_cover_their_blocks_and_pairs_of_blocks_grow_with_the_side(length, least):
    blocks = block_spans(length)
    pieces = [piece for block in blocks for piece in pieces_of(block, length, least)]
    assert [piece.start for piece in pieces] + [length] == [0] + [piece.stop for piece in pieces]
    assert (len(blocks) - 1) ** 2 <= length / 256


@given(st.lists(st.integers(0, 9)))
def test_grouping_is_a_stable_sort(keys):
    places, groups = group_by(np.array(keys, int), 10)
    entries = scattered(np.arange(len(keys)), places)
    assert [list(entries[group]) for group in groups] == [
        [entry for entry, key in enumerate(keys) if key == wanted] for wanted in range(10)
    ]


@pytest.mark.parametrize("share", [0.0005, 0.05, 0.3])
def test_a_list_of_any_density_has_the_scores_of_the_grid(share, monkeypatch):
    monkeypatch.setattr("dskv.engine.tiles.TILE_SHAPE", (64, 128))
    monkeypatch.setattr("dskv.engine.lists.TASK_TRIALS", 20_000)
    random = np.random.default_rng(0)
    models, tests = random.standard_normal((1100, 6)), random.standard_normal((1500, 6))
    backend = dskv.Backend().with_norm("zt", random.standard_normal((20, 6)))
    rows, columns = np.divmod(random.integers(1100 * 1500, size=int(share * 1100 * 1500)), 1500)
    listed = backend.score(models, tests, trials=dskv.trials(rows, columns)).to_numpy()
    assert np.array_equal(listed, backend.score(models, tests).to_numpy()[rows, columns])


@pytest.mark.parametrize("one_set", [True, False])
def test_streamed_metrics_equal_those_of_the_whole_matrix(one_set):
    data = dskv.simulate(300, 9, 16).isel(segment=np.random.default_rng(0).permutation(2700))
    other = data if one_set else data.isel(segment=slice(1000))
    scores = dskv.train(data, scorer="plda", shrinkage=0).score(data, None if one_set else other)
    values, same = scores.to_numpy(), data.speaker.values[:, None] == other.speaker.values
    is_trial = ~np.isnan(values) & (data.segment.values[:, None] != other.segment.values)
    streamed, whole = scores.evaluate(), dskv.evaluate(values[is_trial], same[is_trial])
    assert len(scores) == (2700 * 2699 // 2 if one_set else 2_700_000)
    assert streamed.n_target + streamed.n_nontarget == len(scores) - (0 if one_set else 1000)
    assert oracles.figures(streamed) == oracles.figures(whole)
    assert (streamed.act_dcf, streamed.cllr) == pytest.approx((whole.act_dcf, whole.cllr), rel=1e-9)


def everything(folder):
    """Results of each kind of pass, as arrays."""
    dev, test = dskv.simulate(900, 5, 24), dskv.simulate(440, 5, 24, seed=1)
    models = {f"m{place}": list(ids) for place, ids in enumerate(test.segment.values.reshape(-1, 5))}
    sparse = dskv.trials(test.segment.values[::3], test.segment.values[::-3])
    results = []
    for scorer, options in (("snns", {"neighbors": 700}), ("plda", {})):
        backend = dskv.train(dev, "center,lda:20,length-norm", scorer, **options)
        scores, store = backend.score(test), folder / f"{scorer}.zarr"
        scores.save(store)
        result, normalised = scores.evaluate(), backend.with_norm("as", dev, top=50, cohort_means=True)
        results += [
            dskv.read_scores(store).to_numpy(),
            scores.top_k(3).best.rows,
            scores.select(sparse).to_numpy(),
        ]
        results += [
            result.det().p_fa,
            [result.cllr or 0],
            normalised.score(test, dev, enroll_map=models).to_numpy(),
        ]
    return results


def test_threads_and_worker_processes_give_the_same_bits(on_two_workers, tmp_path_factory):
    def run():
        return everything(tmp_path_factory.mktemp("run"))

    expected = run()
    with dskv.cluster(threads=1):
        runs = [run()]
    with on_two_workers() as client:
        runs.append(run())
        with dask.annotate(workers=list(client.nthreads())[:1]), dskv.cluster(client.scheduler.address):
            runs.append(run())
    for results in runs:
        for ours, theirs in zip(results, expected, strict=True):
            assert np.array_equal(ours, theirs, equal_nan=True)


def test_a_worker_reports_bad_input_by_name(on_two_workers):
    vectors = np.ones((3000, 16))
    vectors[2345] = np.nan
    with on_two_workers(), pytest.raises(dskv.InputError, match="'2345' holds NaN"):
        dskv.Backend().score(vectors).to_numpy()


def test_scores_outlive_the_cluster_that_prepared_them(on_two_workers):
    scores = dskv.Backend().score(dskv.simulate(30, 3, 5))
    with on_two_workers():
        first, values = scores.evaluate(), scores.to_xarray().values
    assert scores.evaluate() == first
    assert np.array_equal(values, scores.to_numpy(), equal_nan=True)


def test_a_spilled_block_is_freed_as_soon_as_its_task_is_done_with_it():
    scratch = Scratch("prepared")
    spilled = packing.spill({"vectors": np.ones((1000, 100))}, scratch)
    assert isinstance(spilled, packing.Spilled)
    gc.disable()
    try:
        vectors = weakref.ref(packing.unpacked(spilled)["vectors"])
        assert vectors() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("options", [{}, {"ci": True}])
def test_two_threads_score_their_tiles_at_the_same_time(options, monkeypatch):
    """A lock around a tile's product would give right results on one core of however many."""
    dense, inside, most_inside = Tile.dense, [], []

    def slow(tile):
        inside.append(tile)
        time.sleep(0.02)
        most_inside.append(len(inside))
        inside.pop()
        return dense(tile)

    monkeypatch.setattr(Tile, "dense", slow)
    with dskv.cluster(threads=2):
        dskv.Backend().score(dskv.simulate(400, 8, 8)).evaluate(**options)
    assert max(most_inside) == 2
