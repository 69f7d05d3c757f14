"""Scoring a stream with outliers or a time limit. The worked examples come from UniEnt's and STAMP's code."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.metrics import roc_auc_score

from pipeline.scoring.metrics import METRICS
from pipeline.scoring.open_set import OPEN_SET
from pipeline.scoring.predictions import per_image
from pipeline.scoring.scores import Scores, score
from pipeline.store.prediction_files import storing
from tests.pipeline.synthetic import make_scenario, make_stream, predictions_from_logits

NAMES = ("accuracy", "auroc", "fpr95", "oscr", "h_score")
EXAMPLES = [  # The known images' scores, which of them are right, the outliers' scores, and the figures of NAMES.
    ([9, 7, 6, 3], [1, 1, 0, 1], [8, 5, 2, 1], (75, 75, 50, 50, 75)),
    ([5, 5, 4, 2, 2, 1], [1, 0, 1, 1, 0, 1], [5, 2, 1, 1, 0], (66.66666667, 73.33333333, 68, 33.33333333, 69.84126984)),
    (range(2, 41, 2), [1, 1, 0, 1] * 5, [1, 2.5, 3, 3.5, 9, 21, 33, 41], (75, 66.875, 87.5, 48.125, 70.70484581)),
]
LOGITS = [[4, 0, 0], [1, 3, 0], [2, 2.5, 2], [-1, -4, -5], [3, 3, 3], [0, 1, 0], [-2, -1, 2.5], [1, 1, 0.5]]
LABELS = [0, 1, 2, 0, -1, -1, -1, -1]


def open_set(name="mild", stream_speed=None, **outliers):
    return make_scenario(name, outliers={"dataset": "letters", **outliers}, stream_speed=stream_speed, batch_size=8)


def rows(logits, labels, **columns):
    found = per_image(np.asarray(logits, np.float32), labels, energy=True)
    return pa.table({"label": labels, "outlier": np.less(labels, 0), **found, **columns})


def scoring(known, right, outliers, **columns):
    """Rows with exactly these energies."""
    labels = [0] * len(known) + [-1] * len(outliers)
    logits = np.eye(2)[[1 - each for each in right] + [0] * len(outliers)]
    return rows(logits, labels, energy=np.array([*known, *outliers], np.float32), **columns)


def numbers(table, scenario):
    return score(table, 10, (), scenario=scenario).numbers(scenario)


@pytest.mark.parametrize(("known", "right", "outliers", "expected"), EXAMPLES)
def test_the_metrics_are_the_authors(known, right, outliers, expected):
    found = numbers(scoring(known, right, outliers), open_set())
    assert [found[name] for name in NAMES] == pytest.approx(expected, abs=1e-8)


def test_the_scores_are_the_authors_and_one_result_holds_both():
    stored = Scores.model_validate_json(score(rows(LOGITS, LABELS), 3, (), scenario=open_set()).model_dump_json())
    energy, entropy = (stored.numbers(open_set(score=name)) for name in ("energy", "entropy"))
    assert [energy[name] for name in NAMES[:4]] == pytest.approx([75, 56.25, 100, 34.375])
    assert [entropy[name] for name in ("accuracy", "auroc", "h_score")] == pytest.approx([75, 75, 75])


def test_corruptions_are_scored_apart_and_then_averaged_the_h_score_too():
    parts = [
        scoring(known, right, outliers, corruption=[name] * (len(known) + len(outliers)))
        for name, (known, right, outliers, _) in zip("abc", EXAMPLES, strict=True)
    ]
    table = pa.concat_tables(parts)
    found = numbers(table.take(np.random.default_rng(0).permutation(len(table))), open_set("mixed"))
    assert [found[name] for name in NAMES[1:]] == pytest.approx(np.mean([own[3] for own in EXAMPLES], axis=0)[1:])


@pytest.mark.parametrize(
    "table",
    [scoring([1, 2], [1, 1], []), scoring([], [], [1, 2]), scoring([3], [1], [np.nan]), scoring([np.inf], [1], [0])],
)
def test_the_metrics_need_both_kinds_of_image_and_finite_scores(table):
    found = numbers(table, open_set())
    assert [found[name] for name in OPEN_SET] == [None] * 4


def test_with_no_right_answer_the_h_score_is_zero():
    found = numbers(scoring([2], [0], [1]), open_set())
    assert [found[name] for name in NAMES] == [0, 100, 0, 0, 0]


@pytest.mark.parametrize("name", ["mixed", "continual", "recurring"])
def test_all_that_needs_a_label_is_as_without_the_outliers(name, tmp_path):
    scenario = open_set(name, mix="shuffled")
    stream = make_stream("deyo", ("fog", "snow", "fog")[: 2 + (name == "continual")], scenario=scenario, samples=60)
    table = predictions_from_logits(stream, groups="ab")
    # Logits that are not finite predict -1, which is an outlier's label too.
    broken = pc.and_(table["outlier"], pc.less(table["position"], 20))
    table = table.set_column(3, "prediction", pc.if_else(broken, -1, table["prediction"]))
    with storing(tmp_path / "predictions.parquet", [table]) as stored:
        mixed = score(stored, 10, "ab", scenario=scenario)
    alone = score(table.filter(pc.invert(table["outlier"])), 10, "ab", scenario=make_scenario(name))

    labelled = [metric.name for metric in METRICS.values() if metric.uses_labels]
    assert None not in [alone.metrics[name] for name in labelled]
    assert [mixed.metrics[name] for name in labelled] == [alone.metrics[name] for name in labelled]
    fields = {"group_accuracy", "corruption_accuracy", "visit_accuracy", "collapsed"}
    assert mixed.model_dump(include=fields) == alone.model_dump(include=fields)
    assert bool(mixed.visit_accuracy) == (name != "mixed")
    # What needs no label must not learn from one which images are outliers.
    frame = table.to_pandas()
    assert mixed.metrics["mean_entropy"] == pytest.approx(frame.entropy.mean())
    assert mixed.recorded == pytest.approx({"mean_plpd": frame.plpd.mean(), "mean_selected": frame.selected.mean()})


def test_an_outlier_belongs_to_the_visit_of_the_known_image_before_it():
    scenario = open_set("continual")
    frame = predictions_from_logits(make_stream("tent", ("fog",) * 2, scenario=scenario, samples=40)).to_pandas()
    auroc = score(pa.table(frame), 10, (), scenario=scenario).breakdowns(scenario)["auroc"]
    visits = [100 * roc_auc_score(~own.outlier, own.energy) for own in (frame[:40], frame[40:])]
    assert auroc.visits == {"fog": pytest.approx(visits)}
    assert auroc.whole == pytest.approx(100 * roc_auc_score(~frame.outlier, frame.energy))


def test_a_window_of_outliers_alone_has_no_accuracy():
    table = scoring([1] * 12, [1] * 11 + [0], [0] * 12)
    assert score(table, 2, (), scenario=open_set()).curve == [(8, 100, None), (16, 75, None), (24, None, None)]


def test_log_probabilities_have_a_constant_energy_whatever_the_missed_batches_hold():
    logits = np.array(LOGITS, np.float32)
    logarithms = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    missed = np.arange(8) > 5
    timed = rows(np.where(missed[:, None], logits, logarithms), LABELS, missed=missed)
    assert score(rows(logarithms, LABELS), 3, (), scenario=open_set()).constant_energy
    assert score(timed, 3, (), scenario=open_set(stream_speed=1)).constant_energy
    assert not score(rows(logits / 1000, LABELS), 3, (), scenario=open_set()).constant_energy


def test_a_missed_image_is_wrong_in_the_strict_accuracy_alone():
    missed, selected = [False, True] * 3 + [True] * 2, [True, None, False, None, True, None, None, None]
    scores = score(rows(LOGITS, LABELS, missed=missed, selected=selected), 3, (), scenario=open_set(stream_speed=1))
    found = scores.numbers(open_set(stream_speed=1))
    assert [found[name] for name in ("accuracy", "strict_accuracy", "missed_percent")] == [75, 25, 62.5]
    assert (scores.selected, scores.recorded) == (2, {"mean_selected": pytest.approx(2 / 3)})


def test_in_an_ordinary_stream_these_columns_are_the_methods_own():
    table = rows(LOGITS[:4], LABELS[:4], energy=[1.0] * 4, outlier=[True] * 4, missed=[True, False] * 2)
    found = numbers(table, make_scenario("mild"))
    assert [found[name] for name in ("accuracy", "mean_energy", "mean_outlier", "mean_missed")] == [75, 1, 1, 0.5]
    assert not found.keys() & {"auroc", "missed_percent"}
