"""The parts of RoTTA, CMF, FOA, SPA, ZeroSiam, NEO and T3A that no conformance trace reaches."""

import math

import pytest
import torch

import deyo
from tests.deyo.support import assert_identical, build, images, network, run, stream
from tests.deyo.test_beyond_the_traces import as_images, linear, unmoved
from tests.deyo.test_settings import filled


@pytest.mark.parametrize(
    ("method", "kind", "batch_size", "expected"),
    [
        ("rotta", "vit", 1, {"lr": 1e-3, "optimizer": "adam", "layers": "all", "memory_size": 64, "update_every": 64}),
        ("rotta", "bn", 64, {"teacher_momentum": 0.999, "statistics_momentum": 0.95, "age_weight": 1}),
        ("cmf", "bn", 1, {"lr": 2e-4, "process_noise": 0.00025, "source_momentum": 0.99, "hidden_momentum": 0.99}),
        ("cmf", "vit", 64, {"lr": 2.5e-4, "process_noise": 0.005, "layers": "all"}),
        ("foa", "vit", 64, {"prompts": 3, "population": 27, "alignment_weight": 0.4, "shift_momentum": 0.9}),
        ("spa", "vit", 1, {"lr": 0.01, "predictor_lr": 0.05, "mask_ratio": 0.2, "noise_ratio": 0.4, "layers": "all"}),
        ("spa", "gn", 64, {"lr": 0.0025, "predictor_lr": 0.025, "mask_ratio": 0.1, "noise_ratio": 0.1}),
        ("zerosiam", "gn", 64, {"lr": 2.5e-3, "predictor_lr": 2.5e-2, "alignment_weight": 1, "layers": "all"}),
        ("zerosiam", "bn", 1, {"lr": 1.5625e-4, "predictor_lr": 1.5625e-3}),
        ("zerosiam", "vit", 64, {"lr": 5e-3, "predictor_lr": 5e-3}),
        ("zerosiam", "vit", 1, {"lr": 1.5625e-4, "predictor_lr": 1.5625e-4}),
        ("neo", "vit", 64, {"rate": None}),
        ("t3a", "bn", 64, {"supports": 20}),
    ],
)
def test_the_defaults_are_the_authors_on_any_dataset(method, kind, batch_size, expected):
    settings = filled(method, kind, batch_size, dataset="waterbirds")
    assert {name: settings[name] for name in expected} == pytest.approx(expected)


def test_rotta_ousts_the_highest_class_and_then_the_youngest_among_equal_costs():
    method = build(deyo.RoTTA, memory_size=4, age_weight=0)
    method.memory = [{"label": c, "age": age, "uncertainty": 0.5} for c, age in [(1, 4), (1, 3), (0, 2), (0, 1)]]
    assert not method.offer({"label": 2, "uncertainty": 0.5}, classes=3)
    assert method.offer({"label": 2, "uncertainty": 0.4}, classes=3)
    assert [(entry["label"], entry["age"]) for entry in method.memory] == [(1, 4), (0, 2), (0, 1), (2, 0)]


def test_rotta_updates_on_one_value_per_channel_and_only_its_layers():
    method = build(deyo.RoTTA, update_every=1, layers=["layer4"])
    method(images(1, (32, 32)))
    assert not unmoved(method) and len(method.learning) == 6
    assert_identical(method.teacher.layer4[0].bn1.running_var, 0.95 * network().layer4[0].bn1.running_var)
    assert not torch.equal(method.teacher.bn1.running_mean, network().bn1.running_mean)


def test_rotta_counts_the_teachers_passes_and_the_students_over_its_memory():
    method = build(deyo.RoTTA, update_every=8, memory_size=20)
    first, second = (step[2:4] for step in run(method, stream((4, 4))))
    assert (held := len(method.memory)) > 1 and (first, second) == ((4, 0), (8 + 2 * held, held))


def test_rotta_stores_copies_and_gives_the_same_results_at_any_batch_size_that_divides_its_interval(monkeypatch):
    monkeypatch.setattr(deyo.RoTTA, "view", lambda self, images: images.flip(3))
    model = network().double()
    whole, single = (build(deyo.RoTTA, model, batch_size=size, update_every=4) for size in (4, 1))
    torch.testing.assert_close(
        torch.cat([whole(batch) for batch in images(12).split(4)]),
        torch.cat([single(batch) for batch in images(12).split(1)]),
    )
    assert all(entry["image"].untyped_storage().nbytes() == entry["image"].nbytes for entry in whole.memory)


def test_cmf_without_process_noise_is_roid_and_too_much_is_refused():
    cmf, roid = build(deyo.CMF, process_noise=0, hidden_momentum=0.8), build(deyo.ROID, source_momentum=0.8)
    assert_identical(run(cmf, stream((4, 4, 4))), run(roid, stream((4, 4, 4))))
    with pytest.raises(ValueError, match="process_noise must be below"):
        build(deyo.CMF, process_noise=50)


def test_cmfs_variance_shrinks_by_the_clipped_share():
    method = build(deyo.CMF)
    method.noise = 0.5
    method.pull_weights()
    assert method.variance == pytest.approx(0.89 * 0.5)


def test_foa_at_batch_size_1_reaches_the_state_of_batches_of_its_window():
    single, whole = (build(deyo.FOA, network("vit"), batch_size=size, window_length=3) for size in (1, 3))
    for batch in stream((3, 3)):
        assert_identical([single(image) for image in batch.split(1)][-1], whole(batch)[-1:])
    assert_identical((single.prompt, single.recent), (whole.prompt, whole.recent))
    assert_identical(vars(single.search), vars(whole.search))
    assert single.forward_images == 2 * (2 + 3 * 7)


def test_foa_changes_nothing_on_a_last_batch_of_one_and_its_draws_follow_the_seed():
    method, other = (build(deyo.FOA, network("vit"), seed=seed) for seed in (0, 1))
    assert not torch.equal(method(images(4)), other(images(4)))
    assert_identical(method(images(1)), method(images(1)))
    assert (method.search.updates, method.records["winner"].tolist()) == (1, [-1])


def test_foas_clean_statistics_can_be_handed_to_a_stream_with_other_settings():
    first, settings = build(deyo.FOA, network("vit")), {"prompts": 1, "step_size": 0.1}
    second = build(deyo.FOA, network("vit"), prepared=False, **settings)
    assert first.preparation_key() == second.preparation_key() is not None
    second.load_state_dict(first.state_dict())
    assert_identical(run(second, stream((4, 4))), run(build(deyo.FOA, network("vit"), **settings), stream((4, 4))))


def test_the_search_has_the_constants_of_cma_for_a_vit_b():
    search = deyo.CMAES(2304, 27, 1.0)
    expected = {"mass": 7.82476262, "path_weight": 3.76334866e-7, "rank_weight": 2.33282342e-6}
    expected |= {"path_rate": 0.00173456862, "step_rate": 0.00424427921, "damping": 1.00424428}
    expected |= {"normal_length": 47.994792, "bad_total": 1.16132163, "refresh_gap": 16.0207611}
    assert {name: getattr(search, name) for name in expected} == pytest.approx(expected, rel=1e-8, abs=0)
    assert (search.weights == 0).nonzero().flatten().tolist() == [13, 14]


def test_the_search_finds_the_bottom_of_a_narrow_valley_and_ranks_nan_last_and_ties_in_order():
    search = deyo.CMAES(4, 12, 1.0)
    with deyo.seeded(0):
        for _ in range(120):
            candidates = torch.cat([search.draw(), search.mean[None]])
            search.update(candidates, ((candidates - 3) * torch.tensor([1, 10, 100, 1000])).square().sum(1))
        assert search.mean.tolist() == pytest.approx([3] * 4, abs=1e-5)
        candidates = torch.cat([search.draw(), search.mean[None]])
    assert search.update(candidates, torch.tensor([math.nan, 2, *[1] * 11])) == 2


def test_spa_masks_the_band_and_its_mirror_on_any_shape():
    batch = torch.randn(2, 3, 20, 35, dtype=torch.float64)
    zeroed = torch.fft.fft2(build(deyo.SPA, mask_ratio=1).masked(batch)).abs() < 1e-9
    tossed = {(k, j) for k in range(-2, 2) for j in range(-3, 4) if k < 0 or (k == 0 and j >= 0)}
    expected = {(sign * k % 20, sign * j % 35) for k, j in tossed for sign in (1, -1)}
    assert {tuple(place) for place in zeroed[1, 2].nonzero().tolist()} == expected


def test_spa_tosses_coins_for_each_channel_and_shares_its_noise_among_the_images():
    method, same = build(deyo.SPA, mask_ratio=0.3), torch.randn(100, 100, dtype=torch.float64).expand(4, 3, -1, -1)
    with deyo.seeded(0):
        zeroed = (torch.fft.fft2(method.masked(same)).abs() < 1e-9)[..., -10:, :10].flatten(0, 1).flatten(1)
        noisy = method.noisy(torch.zeros(2, 3, 100, 100), torch.full((7, 7), 0.1**0.5))
    assert len(zeroed.unique(dim=0)) == 12 and zeroed.double().mean() == pytest.approx(0.3, abs=0.04)
    assert torch.equal(noisy[0], noisy[1]) and not torch.equal(noisy[0, 0], noisy[0, 1])
    assert (noisy.mean().item(), noisy.std().item()) == pytest.approx((0, 0.1), abs=0.003)


def test_spa_has_narrower_last_tiles_and_clips_at_one_under_any_normalisation():
    method = build(deyo.SPA, std=[0.1] * 3)
    method(images(4, (35, 50)))
    assert method.amplitudes.shape == (3, 4) and method.amplitudes.square().mean().item() == pytest.approx(0.1)
    assert method.noisy(5 * images(2, (35, 50)), method.amplitudes).abs().max() == 1


def test_spa_selects_no_view_that_is_just_as_confident(monkeypatch):
    monkeypatch.setattr(deyo.SPA, "masked", lambda self, images: images)
    method = build(deyo.SPA)
    method(images(4))
    assert not method.records["selected_masked"].any()


def test_zerosiam_with_a_frozen_predictor_is_tent():
    model = network().double()
    zerosiam, tent = build(deyo.ZeroSiam, model, predictor_lr=0), build(deyo.Tent, model, layers="all")
    torch.testing.assert_close(run(zerosiam, stream((4, 4, 4))), run(tent, stream((4, 4, 4))))


def test_t3a_gives_zero_to_a_class_with_no_entry_and_keeps_the_older_of_two_equals():
    # The second row is entered under the first class, whose own row is more certain. A third feature changes no logit.
    method = deyo.T3A(linear([[2.0, 0, 0], [1.0, 0, 0]]), supports=1, batch_size=2)
    logits = method(as_images([[3, 4, 0], [3, 0, 4]]))
    assert logits.flatten().tolist() == pytest.approx([5, 0, 9 / 5, 0])
    assert not method.calibrated
