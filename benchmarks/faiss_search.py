"""faiss's exact search: `python faiss_search.py GALLERY.npy TESTS.npy K` prints its seconds as JSON.

It imports nothing of dskv, so it can run in another Python, with its own OpenBLAS.
"""

import json
import sys
import time

import faiss
import numpy as np


def main():
    gallery, tests, k = np.load(sys.argv[1]), np.load(sys.argv[2]), int(sys.argv[3])
    times = []
    for _ in range(2):
        start = time.perf_counter()
        faiss.normalize_L2(gallery)
        faiss.normalize_L2(tests)
        index = faiss.IndexFlatIP(gallery.shape[1])
        index.add(gallery)
        _, rows = index.search(tests, k)
        times.append(time.perf_counter() - start)
    singles = []
    for test in tests[:50]:
        start = time.perf_counter()
        index.search(test[None], k)
        singles.append(time.perf_counter() - start)
    print(json.dumps({"all": min(times), "one": float(np.median(singles)), "best": rows[:, 0].tolist()}))


if __name__ == "__main__":
    main()
