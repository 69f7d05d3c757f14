import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import InputError
from pipeline.plan.order import subset_indices
from pipeline.plan.scenarios import SCENARIOS, Scenario, read_order
from pipeline.store.folder import RunFolder
from tests.pipeline.data import builders

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
part = st.lists(st.integers(0, 9).map(lambda label: 7 * label), min_size=1, max_size=60).map(np.array)
parts = st.lists(part, min_size=1, max_size=4)
seeds = st.integers(0, 2**32 - 1)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def made(name, **settings):
    return SCENARIOS[name](label=name, **{"order": "order.npy"} | settings)


def stream_order(scenario, labels, seed, replay=None):
    return scenario.draw(labels, np.random.RandomState(seed), lambda _: npy(replay))


def test_defaults():
    names = ["mild", "biased", "label_shift", "mixed", "continual", "gradual", "dirichlet", "recurring", "replay"]
    assert {name: made(name).batch_size for name in SCENARIOS} == dict.fromkeys(names, 64) | {"batch_size_1": 1}
    assert made("label_shift").imbalance_ratio == 500_000
    assert [name for name, kind in SCENARIOS.items() if kind.spans_parts] == names[3:-1]
    assert made("label_shift", batch_size=64, imbalance_ratio=10).departures == ("imbalance_ratio=10",)


def test_a_new_scenario_is_one_class(lab, monkeypatch):
    monkeypatch.setitem(SCENARIOS, "backwards", None)  # So that it is taken out again afterwards.

    class Backwards(Scenario):
        name: str = "backwards"
        stride: int = 1

        def draw(self, labels, random, files):
            return np.arange(len(labels[0]))[:: -self.stride]

        def length(self, labels, files):
            return len(labels[0][:: self.stride])

    table = lab.run(scenarios=[{"name": "backwards", "stride": {"sweep": [1, 20]}}], methods=["bn"]).out
    assert "backwards (stride=20)" in table
    folder = RunFolder(lab.out)
    assert [stream.samples for stream in folder.plan.streams] == [60, 3]
    assert folder.predictions(folder.plan.streams[1])["label"].to_pylist() == [2, 1, 0]


@seeded
@given(st.sampled_from(["mild", "biased", "batch_size_1"]), part, seeds)
def test_a_uniform_order_is_numpys_permutation(name, labels, seed):
    order = stream_order(made(name), [labels], seed)
    assert order.tolist() == np.random.RandomState(seed).permutation(len(labels)).tolist()


@seeded
@given(parts, seeds)
def test_mixed_is_one_permutation_of_all_parts(labels, seed):
    order = stream_order(made("mixed"), labels, seed)
    assert order.tolist() == np.random.RandomState(seed).permutation(sum(map(len, labels))).tolist()


@seeded
@given(parts, seeds)
def test_continual_takes_the_parts_in_turn_each_permuted_afresh(labels, seed):
    order, random, start = stream_order(made("continual"), labels, seed), np.random.RandomState(seed), 0
    for size in map(len, labels):
        assert (order[start : start + size] - start).tolist() == random.permutation(size).tolist()
        start += size
    assert len(order) == start


@seeded
@given(part, seeds)
def test_label_shift_gives_each_class_one_equal_segment(labels, seed):
    classes = np.unique(labels)
    segments = labels[stream_order(made("label_shift", imbalance_ratio=1e300), [labels], seed)].reshape(
        len(classes), -1
    )
    assert segments.shape[1] == 2 * len(labels) // len(classes)
    assert (segments == segments[:, :1]).all()
    assert sorted(segments[:, 0]) == classes.tolist()


@pytest.mark.parametrize("ratio", [1, 3, 100])
def test_label_shift_has_the_stated_probabilities(ratio):
    labels = np.repeat([0, 1, 2, 3], [20_000, 10_000, 9_990, 10])
    order = stream_order(made("label_shift", imbalance_ratio=ratio), [labels], 2024)
    for segment in labels[order].reshape(4, -1):
        shares = np.sort(np.bincount(segment)) / len(segment)
        assert shares == pytest.approx(np.array([1, 1, 1, ratio]) / (ratio + 3), abs=0.012)
    assert np.bincount(order)[-10:] == pytest.approx(2_000, rel=0.1)  # With replacement, and uniformly in a class.


def test_label_shift_on_imagenet_c():
    labels = np.repeat(np.arange(1000), 50)
    segments = labels[stream_order(made("label_shift"), [labels], 2024)].reshape(1000, 100)
    turns = np.median(segments, axis=1)
    assert sorted(turns) == list(range(1000)) != turns.tolist()
    assert (segments != turns[:, None]).mean() == pytest.approx(999 / 500_999, rel=0.25)


def test_label_shift_never_changes_between_releases():
    order = stream_order(made("label_shift", imbalance_ratio=5), [np.repeat([0, 1, 2], 2)], 2024)
    assert order.tolist() == [3, 3, 2, 3, 4, 1, 5, 5, 1, 1, 2, 0]


@seeded
@given(st.sampled_from(list(SCENARIOS)), parts, seeds, st.integers(1, 200))
def test_order_is_pure_in_range_and_as_long_as_announced(name, labels, seed, batch_size):
    scenario, replay = made(name), np.array([0, 0, len(labels[0]) - 1])
    labels = labels * 5 if scenario.spans_severities else labels
    order = stream_order(scenario, labels, seed, replay)
    np.random.seed(batch_size)
    assert np.array_equal(
        order, stream_order(scenario.model_copy(update={"batch_size": batch_size}), labels, seed, replay)
    )
    assert order.dtype == np.int64
    assert 0 <= order.min() <= order.max() < sum(map(len, labels))
    assert len(order) == scenario.length(labels, lambda _: npy(replay))


@pytest.mark.parametrize("ratio", [0, -1, ".nan"])
def test_a_senseless_imbalance_ratio_is_refused(lab, ratio):
    refusal = lab.refusal("--set", f"scenarios={{name: label_shift, label: mine, imbalance_ratio: {ratio}}}")
    assert "scenarios.mine.imbalance_ratio: should be" in refusal


@pytest.mark.parametrize("dtype", ["float64", "int32", "uint8", ">i8"])
def test_replay_follows_the_file(dtype):
    replay = np.array([2, 0, 2], dtype)
    assert stream_order(made("replay"), [np.arange(3)], 1, replay).tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy(np.array([0, 1.5])), "1.5 at position 1"),
        (npy(np.array([-1])), "-1 at position 0"),
        (npy(np.array([np.nan])), "nan at position 0"),
        (npy(np.array([np.inf])), "inf at position 0"),
        (npy(np.zeros((2, 2))), r"shape \(2, 2\)"),
        (npy(np.array([])), "non-empty"),
        (npy(np.array([True])), "not bool"),
        (npy(np.array([{}], dtype=object)), "not a plain .npy"),
        (npy(np.arange(9))[:-4], "not a plain .npy"),
        (b"0\n1\n", "not a plain .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_order_file_is_named(data, message):
    with pytest.raises(InputError, match=f"order.npy .*{message}"):
        read_order(data, "order.npy")


def test_replay_must_fit_the_data():
    with pytest.raises(InputError, match=r"index 3 at position 1.* 3 images"):
        made("replay").length([np.arange(3)], lambda _: npy(np.array([0, 3])))


def test_subsets(tmp_path):
    dataset = builders.imagenet_c(tmp_path / "c")
    noise, fog = (dataset.index(part) for part in dataset.parts)
    five = subset_indices(noise, 5)
    assert noise.keys[five].tolist() == fog.keys[subset_indices(fog, 5)].tolist()
    assert five.tolist() == sorted(set(five)) != list(range(5))
    assert set(subset_indices(noise, 3)) < set(five)
    assert subset_indices(fog, [noise.keys[7], noise.keys[2], noise.keys[7]]).tolist() == [2, 7]
    with pytest.raises(InputError, match="is 13, but the part has 12 images"):
        subset_indices(noise, 13)
    with pytest.raises(InputError, match=r"1 of the 2 keys .* 'x\.JPEG'"):
        subset_indices(noise, [noise.keys[0], "x.JPEG"])
