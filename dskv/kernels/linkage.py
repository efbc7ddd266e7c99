"""Average linkage from lists of neighbours, and walks over its tree.

A tree of n leaves has the nodes 0 to 2n - 2. The leaves come first, and each parent after its children.
"""

import numpy as np

from dskv.kernels.compile import kernel


@kernel(reorder=True, fuse=True)
def _similarity(means: np.ndarray, terms: np.ndarray, first: int, second: int) -> float:
    total = np.float32(0)
    for axis in range(means.shape[1]):
        total += means[first, axis] * means[second, axis]
    return total + (terms[first] + terms[second])


@kernel()
def _rename(candidates: np.ndarray, cluster: int, owners: np.ndarray) -> None:
    """Name each candidate by the cluster that now holds it. Repeats and the cluster itself become -1."""
    for place in range(len(candidates)):
        other = candidates[place]
        if other < 0:
            continue
        while owners[other] != other:
            owners[other] = owners[owners[other]]
            other = owners[other]
        is_known = other == cluster
        for earlier in range(place):
            is_known |= candidates[earlier] == other
        candidates[place] = -1 if is_known else other


@kernel()
def _join_lists(
    means: np.ndarray, terms: np.ndarray, lists: np.ndarray, owners: np.ndarray, kept: int, gone: int
) -> float:
    """Give the merged cluster the best candidates of both parts. Return the best score that is left off."""
    width = lists.shape[1]
    candidates, scores = np.empty(2 * width, lists.dtype), np.empty(2 * width)
    for place in range(width):
        candidates[place], candidates[width + place] = lists[kept, place], lists[gone, place]
    _rename(candidates, kept, owners)
    for place in range(2 * width):
        other = candidates[place]
        scores[place] = -np.inf if other < 0 else _similarity(means, terms, kept, other)
    for place in range(width):
        best = np.argmax(scores)
        lists[kept, place] = candidates[best] if scores[best] > -np.inf else -1
        scores[best] = -np.inf
    return scores.max()


@kernel()
def merge_neighbours(
    means: np.ndarray,
    terms: np.ndarray,
    sizes: np.ndarray,
    lists: np.ndarray,
    bounds: np.ndarray,
    nodes: np.ndarray,
    children: np.ndarray,
    heights: np.ndarray,
    done: int,
) -> int:
    """Make each merge of average linkage that the lists prove right, and return how many are then `done`.

    The mean score between two clusters is the product of their `means` plus their `terms`. No cluster outside
    a cluster's row of `lists` scores over its entry of `bounds`, and a merge averages the two bounds. It
    follows nearest neighbours until two are mutual, and stops at a cluster whose best candidate is under its
    bound. All the arrays change. A cluster that has joined another gets -1 in `nodes`.
    """
    count = len(means)
    owners = np.arange(count)
    chain, links = np.empty(count, np.int64), np.empty(count)
    is_waiting, is_chained = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    for start in range(count):
        depth = 0
        while depth or (owners[start] == start and not is_waiting[start]):
            if not depth:
                chain[0], links[0], is_chained[start], depth = start, -np.inf, True, 1
            cluster = chain[depth - 1]
            # A tie goes to the cluster before it in the chain.
            nearest, best = -1, links[depth - 1]
            _rename(lists[cluster], cluster, owners)
            for other in lists[cluster]:
                if other >= 0 and not is_chained[other]:
                    score = _similarity(means, terms, cluster, other)
                    if score > best:
                        nearest, best = other, score
            is_blocked = nearest >= 0 and is_waiting[nearest] and best < bounds[nearest]
            if is_blocked or best == -np.inf or best < bounds[cluster]:
                while depth:
                    depth -= 1
                    is_waiting[chain[depth]], is_chained[chain[depth]] = True, False
            elif nearest >= 0:
                chain[depth], links[depth], is_chained[nearest] = nearest, best, True
                depth += 1
            else:
                depth -= 2
                kept = chain[depth]
                is_chained[kept] = is_chained[cluster] = False
                share = sizes[cluster] / (sizes[kept] + sizes[cluster])
                for axis in range(means.shape[1]):
                    means[kept, axis] += share * (means[cluster, axis] - means[kept, axis])
                terms[kept] += share * (terms[cluster] - terms[kept])
                sizes[kept] += sizes[cluster]
                owners[cluster] = kept
                left_off = _join_lists(means, terms, lists, owners, kept, cluster)
                bounds[kept] = max((1 - share) * bounds[kept] + share * bounds[cluster], left_off)
                node = len(children) + 1 + done
                children[done, 0], children[done, 1] = nodes[kept], nodes[cluster]
                heights[node] = min(best, heights[nodes[kept]], heights[nodes[cluster]])
                nodes[kept], nodes[cluster] = node, -1
                done += 1
    return done


@kernel()
def subtree_totals(parents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the sum of the values of each node and of all those under it."""
    totals = values.copy()
    for node in range(len(parents) - 1):
        totals[parents[node]] += totals[node]
    return totals


@kernel()
def beats_its_parts(parents: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return whether each node gains as much as the best partition of it into smaller nodes."""
    parts = np.zeros(len(parents))
    for node in range(len(parents) - 1):
        parts[parents[node]] += max(gains[node], parts[node])
    return gains >= parts


@kernel()
def highest_marked(parents: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Return each node's highest marked ancestor, or the node itself if it has none."""
    highest = np.arange(len(parents))
    for node in range(len(parents) - 2, -1, -1):
        parent = parents[node]
        if is_marked[parent] or highest[parent] != parent:
            highest[node] = highest[parent]
    return highest
