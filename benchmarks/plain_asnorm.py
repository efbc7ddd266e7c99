"""The peer of the AS-norm job: a blocked NumPy script, from files to an EER."""

from pathlib import Path

import numpy as np

vectors, cohort = np.load("vox.npy"), np.load("cohort.npy")
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
cohort /= np.linalg.norm(cohort, axis=1, keepdims=True)
row = {name: place for place, name in enumerate(Path("vox.ids").read_text().split())}
words = Path("key").read_text().split()
is_target = np.array(words[::3]) == "1"
first, second = (np.array([row[name] for name in words[side::3]]) for side in (1, 2))

means, deviations = np.empty((2, len(vectors)), np.float32)
for start in range(0, len(vectors), 1024):
    part = slice(start, start + 1024)
    block = vectors[part] @ cohort.T
    block.partition(-300, axis=1)
    means[part], deviations[part] = block[:, -300:].mean(axis=1), block[:, -300:].std(axis=1)

scores = np.empty(len(first), np.float32)
for start in range(0, len(first), 4096):
    part = slice(start, start + 4096)
    scores[part] = np.einsum("ij,ij->i", vectors[first[part]], vectors[second[part]])
scores = sum((scores - means[side]) / deviations[side] for side in (first, second)) / 2

labels = is_target[np.argsort(scores)]
p_miss, p_fa = np.cumsum(labels) / labels.sum(), 1 - np.cumsum(~labels) / (~labels).sum()
print(p_miss[np.argmin(np.abs(p_miss - p_fa))], (p_miss + 99 * p_fa).min())
