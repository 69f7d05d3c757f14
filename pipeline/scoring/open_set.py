"""How well a score tells known images from outliers, as UniEnt (CVPR 2024) and STAMP (ECCV 2024) measure it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pipeline.plan.scenarios import Scenario
from pipeline.scoring.breakdowns import Breakdown, Figures, break_down
from pipeline.scoring.metrics import Metric
from pipeline.scoring.predictions import Array, Predictions, percent

# A high score means known. Each is made from the predictions' column of its name.
SCORES: dict[str, Callable[[Array], Array]] = {"energy": np.positive, "entropy": np.negative}
RECALL = 0.95
ZERO_ENERGY = 0.02  # Log-probabilities have an energy of 0, up to this rounding in bfloat16.

_metric = partial(Metric, unit="%", needs_outliers=True)
OPEN_SET = {
    metric.name: metric
    for metric in (
        _metric("auroc", "AUROC"),
        _metric("fpr95", "FPR95", higher_is_better=False),
        _metric("oscr", "OSCR"),
        _metric("h_score", "H-score"),
    )
}


def by_score(rows: Predictions, scenario: Scenario) -> dict[str, dict[str, Breakdown]]:
    """The metrics under every score. The scenario's own is not in the stream's id, so it may change afterwards."""

    def under(scores: Array) -> dict[str, Breakdown]:
        def measure(own: Array) -> Figures:
            return separation(scores[own], rows.is_known[own], rows.correct[own])

        return break_down(measure, rows, scenario, averaged=True)

    return {name: under(score(rows[name])) for name, score in SCORES.items()}


def separation(scores: Array, known: Array, correct: Array) -> Figures:
    """The metrics of images with these scores, each [N]."""
    if known.all() or not known.any() or not np.isfinite(scores).all():
        return dict.fromkeys(OPEN_SET)

    # These imports take longer than a whole table.
    from scipy.stats import hmean
    from sklearn.metrics import auc, roc_curve

    fpr, tpr, thresholds = roc_curve(known, scores, drop_intermediate=False)
    auroc = 100 * float(auc(fpr, tpr))
    after = np.searchsorted(tpr, RECALL, side="right")
    around = slice(after - 1, after + 1)
    right = np.sort(scores[correct])
    ccr = (len(right) - np.searchsorted(right, thresholds, side="right")) / known.sum()  # Strictly above each.
    return {
        "auroc": auroc,
        "fpr95": 100 * float(np.interp(RECALL, tpr[around], fpr[around])),
        "oscr": 100 * float(auc(fpr, ccr)),
        "h_score": float(hmean([percent(correct[known]), auroc])),
    }


def has_constant_energy(rows: Predictions, scenario: Scenario) -> bool:
    """Whether the method returned log-probabilities. A missed batch has the network's logits, and so does not tell."""
    energy = rows["energy"] if scenario.stream_speed is None else rows["energy"][~rows["missed"]]
    finite = energy[np.isfinite(energy)]
    return bool(len(finite) and np.abs(finite).max() < ZERO_ENERGY)
