"""`dirichlet`, `gradual` and `recurring` against what their authors' code gives.

The figures come from BIT-DA/RoTTA at 67e34c9, hthieu166/petta at 5b4de7f and qinenergy/cotta at c212a20.
"""

import hashlib

import numpy as np
import pytest

from tests.pipeline.plan.test_scenarios import made, stream_order

# Classes, images of each, concentration; over 20 seeds the classes in a batch, their deviation, and the run length;
# for seed 0 the first indices and the digest.
AUTHORS = [
    (10, 1000, 0.01, 1.1138, 0.02, 466.9451, [6000, 6001, 6002], "22d99492"),
    (10, 1000, 0.1, 1.3314, 0.03, 176.4403, [1000, 1001, 1002], "bb7753de"),
    (10, 1000, 1, 1.6160, 0.01, 101.3266, [7000, 7001, 7002], "f1732ceb"),
    (10, 1000, 10, 1.6186, 0.01, 100.9668, [9000, 9001, 9002], "0cca4d95"),
    (100, 100, 0.01, 4.6577, 0.14, 16.7107, [1700, 5200, 6300], "2f4f077a"),
    (100, 100, 0.1, 16.4519, 0.24, 3.9745, [6700, 6701, 3400], "49981fcd"),
    (1000, 50, 0.01, 7.7564, 0.08, 9.3011, [12950, 12951, 12952], "4406adff"),
    (1000, 50, 0.1, 26.2277, 0.09, 2.4953, [20550, 20551, 31250], "4dece619"),
    (1000, 50, 1, 55.5820, 0.07, 1.1533, [8900, 48000, 30600], "340acc54"),
    (1000, 5, 0.1, 62.2141, 0.15, 1.0258, [4370, 1975, 2360], "dff7df0c"),
]
TWICE = [np.repeat([0, 1, 2], 4)] * 2


def numbers(text):
    return [int(word) for word in text.split()]


@pytest.mark.parametrize(("classes", "each", "concentration", "variety", "deviation", "run", "first", "sha"), AUTHORS)
def test_dirichlet_meets_the_authors_figures(classes, each, concentration, variety, deviation, run, first, sha):
    labels, scenario = np.repeat(np.arange(classes), each), made("dirichlet", concentration=concentration)
    orders = [stream_order(scenario, [labels], seed) for seed in range(20)]
    assert orders[0][:3].tolist() == first
    assert hashlib.sha256(orders[0].astype("<i8").tobytes()).hexdigest()[:8] == sha
    streams = labels[np.stack(orders)]
    batches = np.sort(streams[:, : len(labels) // 64 * 64].reshape(20, -1, 64))
    distinct = (1 + np.count_nonzero(np.diff(batches), axis=2)).mean(axis=1)
    runs = len(labels) / (1 + np.count_nonzero(np.diff(streams), axis=1))
    assert (distinct.mean(), runs.mean()) == pytest.approx((variety, run), abs=5e-5)
    assert distinct.std(ddof=1) == pytest.approx(deviation, abs=5e-3)


@pytest.mark.parametrize("renumbered", [[0, 1, 2], [4, 70, 999]])
def test_dirichlet_gives_the_authors_whole_orders_whatever_the_labels_are_called(renumbered):
    def order(parts, concentration, seed):
        labels = [np.array(renumbered)[part] for part in parts]
        return stream_order(made("dirichlet", concentration=concentration), labels, seed).tolist()

    assert order(TWICE, 1, 0) == numbers("0 4 1 5 8 6 7 2 3 9 10 11 12 13 14 20 21 22 16 15 17 18 19 23")
    uneven = [numbers("0 0 0 1 1 2 2 2"), numbers("0 0 2 2 2 2")]
    assert order(uneven, 0.5, 1) == numbers("0 1 3 2 5 6 7 4 10 11 12 8 9 13")


def test_a_class_whose_shares_are_not_finite_goes_to_the_last_slot():
    lost = np.flatnonzero(~np.isfinite(np.random.RandomState(0).dirichlet([1e-4] * 10, 10)).all(axis=1))
    assert 0 < len(lost) < 10
    labels = np.tile(np.arange(10), 30)  # Not sorted by class, as in CIFAR.
    order = stream_order(made("dirichlet", concentration=1e-4), [labels], 0)
    assert sorted(order) == list(range(300))
    random = np.random.RandomState(0)
    late = np.flatnonzero(~(random.dirichlet([1e-4] * 10, 10)[:, :-1].sum(axis=1) > 0.5))
    last_turns = [random.permutation(10) for _ in range(10)][-1]
    tail = [label for label in labels[order[-30 * len(late) :]][::30] if label in lost]
    assert tail == [label for label in last_turns if label in lost]
    assert all((np.diff(order[labels[order] == label]) > 0).all() for label in range(10))


def test_one_slot_shows_each_class_in_one_run():
    labels = np.tile(np.arange(5), 8)
    assert np.count_nonzero(np.diff(labels[stream_order(made("dirichlet", slots=1), [labels], 3)])) == 4


def test_recurring_gives_the_authors_order_and_starts_with_every_shorter_one():
    first = numbers("0 1 2 8 9 10 11 3 4 5 6 7 12 13 14 16 17 18 19 15 20 21 22 23")
    second = numbers("8 9 10 4 5 6 0 7 1 2 3 11 12 13 14 20 21 22 16 17 15 18 19 23")
    assert stream_order(made("recurring", visits=2), TWICE, 2020).tolist() == first + second
    assert stream_order(made("recurring"), TWICE, 2020).reshape(20, 24)[:2].tolist() == [first, second]
    assert stream_order(made("dirichlet"), TWICE, 2020).tolist() == first


@pytest.mark.parametrize(
    ("first", "ramp", "visits"),
    [(1, "1 2 3 4 5 4 3 2 1 1 2 3 4 5 4 3 2 1", 135), (5, "5 4 3 2 1 1 2 3 4 5 4 3 2 1", 131)],
)
def test_gradual_climbs_and_falls_with_a_fresh_permutation_for_each_visit(first, ramp, visits):
    scenario, random = made("gradual", first_severity=first), np.random.RandomState(7)
    order = stream_order(scenario, [np.zeros(6, int)] * 10, 7).reshape(-1, 6)
    parts = order // 6
    assert (parts == parts[:, :1]).all()
    assert (parts[:, 0] % 5 + 1).tolist() == numbers(ramp)
    assert (parts[:, 0] // 5).tolist() == [0] * (len(order) - 9) + [1] * 9
    assert (order % 6).tolist() == [random.permutation(6).tolist() for _ in order]
    assert scenario.stages(75)[-1].visit == visits
