"""Slow float64 versions of the definitions, which share no code with dskv."""

import math

import numpy as np
from scipy.stats import multivariate_normal


def cosine(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    return first @ second.T / np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))


def neighbours(query, background, size, measure="cosine", own=None):
    """One fixed-order sum a pair, so that equal rows tie; ties go to the lower row."""
    query, background = np.asarray(query, float), np.asarray(background, float)
    if measure == "cosine":
        nearness = (background * query).sum(axis=1) / np.sqrt((background**2).sum(axis=1))
    else:
        nearness = -((background - query) ** 2).sum(axis=1)
    return set([row for row in np.argsort(-nearness, kind="stable") if row != own][:size])


def snns(models, tests, background, size, measure="cosine"):
    first, second = ([neighbours(v, background, size, measure) for v in side] for side in (models, tests))
    return np.array([[len(a & b) for b in second] for a in first]) / size


def plda(enrolled, test, mean, between, within):
    """The log likelihood ratio of several enrolment vectors and one test, from joint densities."""

    def log_density(vectors):
        count = len(vectors)
        covariance = np.kron(np.ones((count, count)), between) + np.kron(np.eye(count), within)
        return multivariate_normal(np.tile(mean, count), covariance).logpdf(np.ravel(vectors))

    return log_density([*enrolled, test]) - log_density(enrolled) - log_density([test])


def roc(scores, is_target):
    """Pmiss and Pfa at every distinct score, then at rejecting everything."""
    scores, is_target = np.asarray(scores, float), np.asarray(is_target, bool)
    points = [((scores[is_target] < t).mean(), (scores[~is_target] >= t).mean()) for t in np.unique(scores)]
    return np.array([*points, (1.0, 0.0)]).T


def eer(scores, is_target):
    p_miss, p_fa = roc(scores, is_target)
    return np.interp(0, p_miss - p_fa, p_miss)


def dcf(p_miss, p_fa, prior, c_miss=1.0):
    return (c_miss * prior * p_miss + (1 - prior) * p_fa) / min(c_miss * prior, 1 - prior)


def cllr(scores, is_target):
    scores, is_target = np.asarray(scores, float), np.asarray(is_target, bool)
    nats = np.logaddexp(0, -scores[is_target]).mean() + np.logaddexp(0, scores[~is_target]).mean()
    return nats / (2 * math.log(2))


def figures(result):
    """What must be exactly equal between two ways to the same result."""
    names = ("n_target", "n_nontarget", "eer", "eer_rocch", "min_dcf", "min_cllr", "miss_at_fa")
    return {name: result[name] if isinstance(result, dict) else getattr(result, name) for name in names}
