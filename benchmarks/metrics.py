"""All metrics of scores in memory."""

import numpy as np
from llreval.quick_eval import scoreslabels_2_eer_cllr_mincllr
from sklearn.metrics import roc_curve

import dskv
from benchmarks.harness import Table, best_time

TRIALS = 12_582_004


def plain_numpy(scores, is_target):
    """EER and minDCF alone, by one sort and two running sums."""
    labels = is_target[np.argsort(scores)]
    p_miss = np.cumsum(labels) / labels.sum()
    p_fa = 1 - np.cumsum(~labels) / (~labels).sum()
    return p_miss[np.argmin(np.abs(p_miss - p_fa))], (p_miss + 99 * p_fa).min()


def run(folder):
    return [job(share, target) for share, target in ((0.001, 10), (0.5, 5))]


def job(share, target):
    random = np.random.default_rng(0)
    is_target = random.random(TRIALS) < share
    scores = 3.5 * random.standard_normal(TRIALS) + np.where(is_target, 6.0, -6.0)
    table = Table(f"Metrics: {TRIALS:,} float64 scores, {share:.1%} targets")
    seconds = table.time("dskv, all metrics", best_time(lambda: dskv.evaluate(scores, is_target), 5))
    peers = {
        "plain NumPy, EER and minDCF only": lambda: plain_numpy(scores, is_target),
        "llreval": lambda: scoreslabels_2_eer_cllr_mincllr(scores, is_target.astype(int)),
        "scikit-learn, the ROC only": lambda: roc_curve(is_target, scores),
    }
    fastest = min(table.time(name, best_time(peer, 2, warm=False)) for name, peer in peers.items())
    table.target("times as fast as the fastest peer", fastest / seconds, at_least=target)
    return table
