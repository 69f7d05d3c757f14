import math
import warnings

import numpy as np
import pyarrow as pa
import pytest
from scipy import special, stats
from sklearn import metrics as sklearn

from pipeline.plan.scenarios import Continual, Mixed
from pipeline.scoring.metrics import METRICS, calibration_bins
from pipeline.scoring.predictions import per_image
from pipeline.scoring.scores import Scores, score


def rows(logits, labels, **columns):
    return pa.table({"label": labels, **per_image(np.asarray(logits), np.asarray(labels)), **columns})


def answering(predictions, labels, classes=10, **columns):
    return rows(np.eye(classes, dtype=np.float32)[predictions], labels, **columns)


def plain_ece(confidence, correct):
    total = 0.0
    for index in range(15):
        inside = [(float(c), k) for c, k in zip(confidence, correct, strict=True) if index < 15 * float(c) <= index + 1]
        if inside:
            mean_confidence, accuracy = np.mean(inside, axis=0)
            total += len(inside) / len(confidence) * abs(mean_confidence - accuracy)
    return 100 * total


@pytest.fixture(params=[6, 10, 200])
def sample(request):
    classes = request.param
    random = np.random.default_rng(classes)
    labels = random.choice(classes - 1, 1501, p=random.dirichlet(np.full(classes - 1, 5)))  # The last class is absent.
    logits = 2 * random.normal(size=(len(labels), classes)) + 4 * np.eye(classes)[labels]
    return logits.astype(np.float32), labels, classes


def test_each_image_agrees_with_scipy(sample):
    logits, labels, _ = sample
    before, columns = logits.copy(), per_image(logits, labels)
    p = special.softmax(logits.astype(float), axis=1)
    assert columns["prediction"].tolist() == p.argmax(axis=1).tolist()
    np.testing.assert_allclose(columns["confidence"], p.max(axis=1), rtol=1e-6)
    np.testing.assert_allclose(columns["entropy"], stats.entropy(p, axis=1), rtol=1e-6)
    np.testing.assert_allclose(columns["nll"], -np.log(p[np.arange(len(p)), labels]), rtol=1e-6)
    np.testing.assert_array_equal(logits, before)


def test_an_outlier_has_an_energy_but_nothing_that_needs_a_label():
    logits, labels = np.array([[0, 1, 9], [0, 1, 9], [3e38, 0, 0], [np.inf, 0, 0]], np.float32), [2, -1, -1, -1]
    columns = per_image(logits, labels, energy=True)
    np.testing.assert_allclose(columns["energy"], [*special.logsumexp(logits[:3].astype(float), 1), np.nan], rtol=1e-6)
    assert columns["energy"].dtype == np.float32
    assert columns["top5"].tolist() == (~np.isnan(columns["nll"])).tolist() == [True, False, False, False]
    assert "energy" not in per_image(logits, labels)


def test_each_metric_agrees_with_an_independent_implementation(sample):
    logits, labels, classes = sample
    p = special.softmax(logits.astype(float), axis=1)
    predicted, group = p.argmax(axis=1), labels % 3
    by_group = [100 * sklearn.accuracy_score(labels[group == g], predicted[group == g]) for g in range(3)]
    with warnings.catch_warnings(action="ignore"):  # About the absent class.
        balanced = sklearn.balanced_accuracy_score(labels, predicted)
    expected = {
        "accuracy": 100 * sklearn.accuracy_score(labels, predicted),
        "error": 100 * sklearn.zero_one_loss(labels, predicted),
        "top5_accuracy": 100 * sklearn.top_k_accuracy_score(labels, p, k=5, labels=range(classes)),
        "balanced_accuracy": 100 * balanced,
        "nll": sklearn.log_loss(labels, p, labels=range(classes)),
        "ece": plain_ece(p.max(axis=1), predicted == labels),
        "mean_entropy": stats.entropy(p, axis=1).mean(),
        "information": stats.entropy(np.bincount(predicted)) - stats.entropy(p, axis=1).mean(),
        "group_mean_accuracy": sum(by_group) / 3,
        "worst_group_accuracy": min(by_group),
    }
    scores = score(rows(logits, labels, group=group), classes, "abc")
    assert expected.keys() == METRICS.keys()
    assert scores.metrics == pytest.approx(expected, rel=1e-5)
    assert scores.group_accuracy == pytest.approx(dict(zip("abc", by_group, strict=True)))
    assert not scores.collapsed


def test_huge_logits_do_not_overflow():
    columns = per_image(np.array([[1e4, 0, -1e4], [3e38, 3e38, -3e38]], np.float32), np.array([2, 2]))
    assert columns["confidence"].tolist() == [1, 0.5]
    assert columns["entropy"] == pytest.approx([0, math.log(2)])
    assert columns["nll"][0] == 2e4
    assert score(pa.table({"label": [2, 2], **columns}), 3, ()).metrics["nll"] is None


def test_a_tie_admits_five_classes_and_no_more():
    metrics = score(rows(np.zeros((20, 20)), np.arange(20)), 20, ()).metrics
    assert (metrics["accuracy"], metrics["top5_accuracy"]) == (5, 25)


def test_metrics_that_do_not_apply_are_none():
    scores = score(answering([0, 1], [0, 4], classes=5), 5, ())
    missing = {name for name, value in scores.metrics.items() if value is None}
    assert missing == {"top5_accuracy", "group_mean_accuracy", "worst_group_accuracy"}
    assert scores.selected is None


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_logits_that_are_not_finite_are_wrong_and_a_collapse(bad):
    logits = np.tile(np.eye(10)[0], (4, 1))
    logits[3, 1] = bad
    with warnings.catch_warnings(action="error"):
        table = rows(logits, [0, 0, 0, 0])
        scores = score(table, 10, (), adapts=False)
    assert table["prediction"].to_pylist() == [0, 0, 0, -1]
    assert all(math.isnan(table[name][3].as_py()) for name in ("confidence", "entropy", "nll"))
    assert [scores.metrics[name] for name in ("accuracy", "top5_accuracy", "nll", "ece")] == [75, 75, None, None]
    assert scores.metrics["mean_entropy"] is scores.metrics["information"] is None
    assert scores.collapsed
    assert Scores.model_validate_json(scores.model_dump_json()) == scores


def test_groups_are_named_apart_from_the_accuracy_and_empty_ones_are_left_out():
    predictions = [0] * 8 + [0, 0, 1, 1] + [0, 1, 1, 1] + [0, 0, 0, 1]
    scores = score(answering(predictions, [0] * 20, 2, group=np.repeat([0, 1, 3, 4], [8, 4, 4, 4])), 2, "abcde")
    assert scores.group_accuracy == {"a": 100, "b": 50, "d": 25, "e": 75}
    names = ("accuracy", "group_mean_accuracy", "worst_group_accuracy")
    assert [scores.metrics[name] for name in names] == [70, 62.5, 25]


@pytest.mark.parametrize("encode", [pa.array, lambda names: pa.array(names).dictionary_encode()])
def test_each_corruption_has_its_accuracy_however_the_rows_are_chunked(encode):
    first = answering([0, 0, 1], [0, 0, 0], corruption=encode(["snow", "fog", "snow"]), key=list("abc"))
    second = answering([0, 1, 1], [0, 0, 0], corruption=encode(["fog", "snow", "snow"]), key=list("def"))
    assert score(pa.concat_tables([first, second]), 10, ()).corruption_accuracy == {"snow": 25, "fog": 100}


def test_calibration_bins_are_closed_on_the_right_and_skip_nan():
    count, confidence, correct = calibration_bins(np.array([0.2, 0.2001, 1.0, np.nan]), np.array([1, 0, 1, 0], bool))
    assert len(count) == 15
    assert np.flatnonzero(count).tolist() == [2, 3, 14]
    assert (confidence[count > 0].tolist(), correct[count > 0].tolist()) == ([0.2, 0.2001, 1], [1, 0, 1])


@pytest.mark.parametrize(("images", "windows"), [(1, 1), (199, 1), (2501, 25), (50_017, 100)])
def test_the_curve_covers_every_image_once(images, windows):
    random = np.random.default_rng(0)
    predictions, selected = random.integers(2, size=images), random.random(images) < 0.3
    scores = score(answering(predictions, np.zeros(images, int), 2, selected=selected), 2, ())
    ends, accuracy, share = np.array(scores.curve).T
    sizes = np.diff(ends, prepend=0)
    assert (len(ends), ends[-1], sizes.max() - sizes.min() <= 1) == (windows, images, True)
    assert np.average(accuracy, weights=sizes) == pytest.approx(scores.metrics["accuracy"])
    assert share @ sizes / 100 == pytest.approx(selected.sum())
    assert scores.selected == selected.sum()


def test_a_batch_without_a_record_selected_nothing():
    assert score(answering([0, 0, 0], [0, 0, 0], selected=[True, None, False]), 10, ()).selected == 1


def stream(classes, shifted, accuracy=0.7, images=4000):
    random = np.random.default_rng(classes)
    labels = random.integers(classes, size=images)
    labels = np.sort(labels) if shifted else labels
    wrong = (labels + random.integers(1, classes, size=images)) % classes
    return np.where(random.random(images) < accuracy, labels, wrong), labels


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("classes", [2, 10, 200])
def test_collapse(classes, shifted):
    def collapsed(predictions, **options):
        return score(answering(predictions, labels, classes), classes, (), **options).collapsed

    healthy, labels = stream(classes, shifted)
    late = np.arange(len(labels)) > 0.7 * len(labels)
    assert not collapsed(healthy)
    assert collapsed(np.where(late, 0, healthy))
    assert not collapsed(np.where(late, 0, healthy), adapts=False)
    assert not collapsed(np.zeros_like(labels)), "a model that never knew better has not collapsed"
    if classes > 2:
        assert not collapsed(np.where(late, stream(classes, shifted, 0)[0], healthy)), "no class has taken over"


def test_a_collapse_early_in_the_first_tenth_is_seen():
    healthy, labels = stream(200, shifted=False)
    assert score(answering(np.where(np.arange(4000) < 40, healthy, 7), labels, 200), 200, ()).collapsed


def test_one_lucky_image_of_a_short_stream_is_no_evidence_of_a_collapse():
    labels = np.arange(100) % 9 + 1
    assert not score(answering(np.where(np.arange(100) == 0, labels, 0), labels), 10, ()).collapsed


def test_repeated_images_are_visits_only_where_the_parts_come_in_turn():
    table = answering([0, 1, 0, 0], [0, 1, 1, 1], key=["a", "b", "a", "b"], corruption=["fog"] * 4)
    assert score(table, 10, (), scenario=Continual(label="")).visit_accuracy == {"fog": [100, 0]}
    assert score(table, 10, (), scenario=Mixed(label="")).visit_accuracy == {}
