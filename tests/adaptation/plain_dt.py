"""Discriminative PLDA in float64, straight from its definition."""

import numpy as np
from scipy.special import expit


def terms_of(plda):
    """P, Q, c and k of a generative model, in the space of its input."""
    back = np.linalg.inv(plda.transform)
    between, total = back * plda.psi @ back.T, back * (1 + plda.psi) @ back.T
    precision = np.linalg.inv(total)
    rest = np.linalg.inv(total - between @ precision @ between)
    cross, square = precision @ between @ rest / 2, (precision - rest) / 2
    pulled = (cross + square) @ plda.mean
    constant = (np.linalg.slogdet(total)[1] + np.linalg.slogdet(rest)[1]) / 2 + 2 * plda.mean @ pulled
    return cross, square, -2 * pulled, constant


def scores(vectors, cross, square, linear, constant):
    """Of each unordered pair."""
    own = (vectors @ square * vectors).sum(axis=1) + vectors @ linear
    grid = vectors @ (cross + cross.T) @ vectors.T + own[:, None] + own + constant
    return grid[np.triu_indices(len(vectors), 1)]


def four_scores(vectors, terms):
    """Each pair's four terms, one a column."""
    parts = [[term * (place == kept) for place, term in enumerate(terms)] for kept in range(4)]
    return np.column_stack([scores(vectors, *part) for part in parts])


def supervised(values, is_target, threshold, hinge):
    prior = expit(-threshold)
    margins = np.where(is_target, 1, -1) * (values - threshold)
    losses = np.maximum(1 - margins, 0) if hinge else np.logaddexp(0, -margins)
    entropy = -prior * np.log(prior) - (1 - prior) * np.log(1 - prior)
    return (prior * losses[is_target].mean() + (1 - prior) * losses[~is_target].mean()) / entropy


def unsupervised(values, is_target, threshold, cosines, weight):
    """The paper's N E + b D, over N."""
    prior, losses = expit(-threshold), np.logaddexp(0, np.where(is_target, -values, values))
    targets, others = is_target.sum(), (~is_target).sum()
    regulariser = -(1 / targets + 1 / others) * cosines @ expit(values - threshold) + cosines.sum() / others
    loss = prior * losses[is_target].mean() + (1 - prior) * losses[~is_target].mean()
    return loss + weight * regulariser / len(values)
