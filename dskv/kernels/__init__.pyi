from .best import NO_ENTRY, Pools, push_tile, scores_and_rows
from .compile import uniform
from .counting import (
    add_gaps,
    add_ranks,
    add_sums,
    bucket_indices,
    bucket_starts,
    find_gaps,
    gather_class,
    nontarget_sums,
    sift,
)
from .grouping import sorted_places
from .index_lists import dense_overlaps, inverted, listed_overlaps
from .losses import add_cosine_term, add_moments, add_terms, mark_signs, pair_losses
from .mixtures import add_scatter, best_components, divide_by_totals, mean_log_ratios, powers, subtract_peaks
from .nearest import Strip, mark_neighbours, push_neighbours
from .products import INTEGER_RUN, ROWS, Panels, dense_products, listed_products, pack
from .rounding import Rounding, rounded
from .scaling import (
    AVERAGED,
    BY_MODEL,
    BY_TEST,
    IN_TURN,
    divide_rows,
    fill_mismatches,
    fill_unless,
    standardise_list,
    standardise_tile,
)
from .selection import WORD_BITS, moments_at, top_moments, top_places
from .signal import linear_prediction_cepstra, window_ranks, windowed_frames
from .symmetric import Cholesky, add_product, pack_triangle, packed_size
from .tallies import add_errors, count_pairs, merge_counts, weigh_pairs
from .text_table import Texts, TextTable

__all__ = [
    "AVERAGED",
    "BY_MODEL",
    "BY_TEST",
    "INTEGER_RUN",
    "IN_TURN",
    "NO_ENTRY",
    "ROWS",
    "WORD_BITS",
    "Cholesky",
    "Panels",
    "Pools",
    "Rounding",
    "Strip",
    "TextTable",
    "Texts",
    "add_cosine_term",
    "add_errors",
    "add_gaps",
    "add_moments",
    "add_product",
    "add_ranks",
    "add_scatter",
    "add_sums",
    "add_terms",
    "best_components",
    "bucket_indices",
    "bucket_starts",
    "count_pairs",
    "dense_overlaps",
    "dense_products",
    "divide_by_totals",
    "divide_rows",
    "fill_mismatches",
    "fill_unless",
    "find_gaps",
    "gather_class",
    "inverted",
    "linear_prediction_cepstra",
    "listed_overlaps",
    "listed_products",
    "mark_neighbours",
    "mark_signs",
    "mean_log_ratios",
    "merge_counts",
    "moments_at",
    "nontarget_sums",
    "pack",
    "pack_triangle",
    "packed_size",
    "pair_losses",
    "powers",
    "push_neighbours",
    "push_tile",
    "rounded",
    "scores_and_rows",
    "sift",
    "sorted_places",
    "standardise_list",
    "standardise_tile",
    "subtract_peaks",
    "top_moments",
    "top_places",
    "uniform",
    "weigh_pairs",
    "window_ranks",
    "windowed_frames",
]
