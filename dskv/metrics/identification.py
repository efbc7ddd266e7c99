"""Error rates of a search: which of the enrolled speakers is this, if any?"""

from typing import Any

import numpy as np

from dskv.metrics.counting import count_errors
from dskv.metrics.streams import KeyedArrays

FALSE_POSITIVE_RATES = (0.1, 0.01, 0.001)


def identification_rates(
    top_scores: np.ndarray, is_right: np.ndarray, is_enrolled: np.ndarray
) -> dict[str, Any]:
    """`is_right[test, rank]` says that the model is the test's speaker; `top_scores` are those of rank 1.

    Accuracy is over the enrolled tests. The open-set rates need others too. A false positive is one of
    those whose best score reaches the threshold. `detection_eer` counts a miss when an enrolled test's
    best score falls short; `identification_eer` also when its best model is wrong.
    """
    enrolled = int(is_enrolled.sum())
    rates: dict[str, Any] = {"n_enrolled": enrolled, "n_unenrolled": len(is_enrolled) - enrolled}
    found = np.logical_or.accumulate(is_right[is_enrolled], axis=1).sum(axis=0)
    rates["top_k_accuracy"] = (found / enrolled).tolist() if enrolled else None
    rates |= dict.fromkeys(("detection_eer", "identification_eer", "miss_at_false_positive"))
    if 0 < enrolled < len(is_enrolled):
        named = np.where(is_enrolled & ~is_right[:, 0], -np.inf, top_scores)
        detection, naming = (
            count_errors(KeyedArrays(scores, is_enrolled)).curve for scores in (top_scores, named)
        )
        rates["detection_eer"], rates["identification_eer"] = detection.eer()[0], naming.eer()[0]
        rates["miss_at_false_positive"] = {
            str(rate): naming.miss_at(rate)[0] for rate in FALSE_POSITIVE_RATES
        }
    return rates
