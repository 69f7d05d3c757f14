"""The parts of UniEnt, OSTTA, REM and DPCore that no conformance trace reaches."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

import deyo
from deyo.methods.unient import lower_posteriors
from tests.deyo.support import (
    NEED_A_BATCH,
    assert_identical,
    build,
    clean_batches,
    images,
    network,
    run,
    stream,
)
from tests.deyo.test_beyond_the_traces import unmoved
from tests.deyo.test_settings import filled

SGD = {"lr": 1e-3, "optimizer": "sgd", "momentum": 0.9, "layers": "all"}
EATA = {"entropy_threshold": 0.4, "similarity_threshold": 0.05, "fisher_weight": 2000, "fisher_samples": 2000}


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("unient", SGD | EATA | {"base": "eata", "split": "soft", "outlier_weight": 0.2, "diversity_weight": 1}),
        ("ostta", SGD | {"diversity_weight": 0.5}),
        ("rem", {"lr": 1e-3, "optimizer": "adam", "weight_decay": 0, "layers": "lower"}),
        ("rem", {"views": 2, "mask_step": 0.1, "ranking_weight": 1, "margin": 0}),
        ("dpcore", {"lr": 0.1, "optimizer": "adamw", "weight_decay": 0.01, "prompts": 8, "new_steps": 50}),
        ("dpcore", {"temperature": 3, "reuse_below": 0.8, "core_rate": 0.999}),
        ("dpcore", {"source_samples": 400, "source_entropy": 0.355}),
    ],
)
def test_the_defaults_are_the_published_ones_at_any_batch_size_and_on_any_dataset(method, expected):
    for settings in (filled(method, "vit"), filled(method, "vit", 8, dataset="waterbirds")):
        assert {name: settings[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("cls", "settings", "forward", "backward"),
    [
        (deyo.UniEnt, {}, 2, 1),
        (deyo.UniEnt, {"entropy_threshold": 0}, 2, 1),
        (deyo.OSTTA, {}, 2, 1),
        (deyo.REM, {"views": 1}, 2, 2),
        (deyo.REM, {"views": 3}, 4, 4),
    ],
)
def test_passes_for_each_image(cls, settings, forward, backward):
    method = build(cls, network("vit"), **settings)
    run(method, stream((4, 3)))
    assert (method.forward_images, method.backward_images) == (7 * forward, 7 * backward)


@pytest.mark.parametrize("cls", NEED_A_BATCH)
def test_batch_size_1_is_refused_but_a_last_image_is_predicted_and_changes_nothing(cls):
    with pytest.raises(ValueError, match="batch size of at least 2"):
        build(cls, network("vit"), batch_size=1)
    (first, lone, last), method, other = stream((4, 1, 4)), *(build(cls, network("vit")) for _ in range(2))
    method(first), other(first)
    assert_identical(method(lone), method.model(lone).detach())  # Without a prompt.
    assert not method.records.get("new", method.records.get("selected")).any()
    assert_identical([method(last), method.learning], [other(last), other.learning])


def test_the_fit_is_scikit_learns_from_the_best_cut():
    from sklearn.mixture import GaussianMixture

    random = np.random.RandomState(0)
    for size in (2, 3, 5, 16, 64, 200) * 3:
        scores = np.sort(random.beta(*random.uniform(0.3, 3, 2), size))
        cut = min(range(1, size), key=lambda cut: sum(len(side) * side.var() for side in np.split(scores, [cut])))
        sides = np.split(scores, [cut])
        start = {
            "weights_init": [len(side) / size for side in sides],
            "means_init": [[side.mean()] for side in sides],
            "precisions_init": [[[1 / (side.var() + 1e-6)]] for side in sides],
        }
        mixture = GaussianMixture(2, init_params="random", random_state=0, **start).fit(scores[:, None])
        expected, order = mixture.predict_proba(scores[:, None])[:, mixture.means_.argmin()], random.permutation(size)
        np.testing.assert_allclose(lower_posteriors(torch.from_numpy(scores[order])), expected[order], atol=1e-8)


def test_scores_that_repeat_stay_on_one_side():
    assert lower_posteriors(torch.tensor([0.0, 1, 0, 0, 1], dtype=torch.float64)).tolist() == [1, 0, 1, 1, 0]


@pytest.mark.parametrize(("base", "split"), [("eata", "soft"), ("eata", "hard"), ("tent", "soft"), ("tent", "hard")])
def test_a_batch_of_equal_scores_makes_no_step_even_on_momentum(base, split):
    method, other = (build(deyo.UniEnt, network("gn"), base=base, split=split) for _ in range(2))
    first, last = stream((4, 4))
    method(first), other(first)
    assert method(images(1).repeat(4, 1, 1, 1)).isfinite().all()
    assert method.records["known"].isnan().all() and not method.records.get("selected", torch.tensor(False)).any()
    assert_identical([method(last), method.learning], [other(last), other.learning])
    assert not unmoved(method)


def unient_loss(method, logits, source, batch):
    known, entropy = method.records["known"], deyo.entropy(logits)
    return (known * entropy).mean() - 0.2 * ((1 - known) * entropy).mean()


def ostta_loss(method, logits, source, batch):
    before, classes = source(batch).softmax(1).max(1)
    kept = logits.softmax(1)[range(len(batch)), classes] >= before - 1e-12
    assert_identical(method.records["selected"], kept)
    return deyo.entropy(logits)[kept].mean()


@pytest.mark.parametrize(
    ("cls", "settings", "loss"), [(deyo.UniEnt, {"base": "tent"}, unient_loss), (deyo.OSTTA, {}, ostta_loss)]
)
def test_on_group_norm_they_match_a_plain_loop(cls, settings, loss):
    model, source = (network("gn").double().eval() for _ in range(2))
    method = build(cls, model, prepared=False, diversity_weight=0.7, **settings)  # Neither needs clean images here.
    norms = [p for layer in model.modules() if isinstance(layer, nn.GroupNorm) for p in layer.parameters()]
    optimizer = torch.optim.SGD(norms, 0.05, momentum=0.9)
    for batch in map(torch.Tensor.double, stream((6, 6, 6))):
        torch.testing.assert_close(method(batch), logits := model(batch))
        mean = logits.softmax(1).mean(0)
        optimizer.zero_grad()
        (loss(method, logits, source, batch) + 0.7 * (mean * mean.log()).sum()).backward()
        optimizer.step()
    torch.testing.assert_close(method.learning, norms)


def test_unient_steps_on_its_other_terms_when_eata_selects_nothing():
    method = build(deyo.UniEnt, entropy_threshold=0)
    method(images(4))
    assert not method.records["selected"].any() and not unmoved(method)


def test_until_its_first_step_ostta_selects_every_row_whatever_the_rounding():
    method = build(deyo.OSTTA, lr=0)
    method.source.register_forward_hook(lambda layer, inputs, logits: logits * 1.001)  # A little more certain.
    method(images(1, (32, 32)))  # BatchNorm meets one value, so there is no step.
    method(images(4))
    assert method.records["selected"].all()
    method(images(4))
    assert not method.records["selected"].any()


@pytest.mark.parametrize("cls", [deyo.REM, deyo.DPCore])
def test_rem_and_dpcore_need_a_vit(cls):
    with pytest.raises(ValueError, match="needs a ViT"):
        cls(network("gn"))


@pytest.mark.parametrize(("views", "mask_step"), [(2, 0.5), (3, 0.4), (1, 0.95)])
def test_a_view_without_patches_is_refused_as_soon_as_the_images_size_is_known(views, mask_step):
    settings = {"model": network("vit"), "views": views, "mask_step": mask_step}
    with pytest.raises(ValueError, match="keeps none"):
        build(deyo.REM, image_hw=(32, 32), **settings)
    method = build(deyo.REM, **settings)
    with pytest.raises(ValueError, match="keeps none"):
        method(images(2, (32, 32)))


def test_rem_rounds_a_views_patches_down():
    assert deyo.REM(network("vit")).view_sizes(196) == [176, 156]
    method = build(deyo.REM, network("vit"), views=1, mask_step=0.95, image_hw=(35, 40))  # Padded to 25 patches.
    assert method(images(2, (35, 40))).isfinite().all() and method.view_sizes(25) == [1]


def test_dpcores_first_prompt_follows_the_seed():
    bound = math.sqrt(6 / (3 * 8 * 8 + 16))
    method = build(deyo.DPCore, network("vit").double(), seed=2024)
    assert method.prompt.tolist() == np.random.RandomState(2024).uniform(-bound, bound, (8, 16)).tolist()


@pytest.mark.parametrize(("reuse_below", "passes", "entries"), [(0, (2 + 5, 5), 2), (100, (3, 1), 1)])
def test_dpcore_counts_every_pass_of_a_new_prompt_and_of_a_reused_one(reuse_below, passes, entries):
    method = build(deyo.DPCore, network("vit"), new_steps=5, reuse_below=reuse_below)
    (_, first, forward, backward, *_), (_, second, *counts) = run(method, stream((4, 3)))
    assert first["new"].all() and (forward, backward) == (4 * (1 + 5), 4 * 5)
    assert (counts[0] - forward, counts[1] - backward) == (3 * passes[0], 3 * passes[1])
    assert second["new"].tolist() == [entries == 2] * 3 and len(method.core_prompts) == entries


def test_dpcore_needs_two_confident_clean_images_unless_it_is_only_tried():
    method = build(deyo.DPCore, network("vit"))
    clean = torch.cat([batch for batch, _ in clean_batches()])
    entropies = (deyo.entropy(method.vit(clean, method.prompt)[0]) / math.log(5)).sort()
    one, two = entropies.values[:3].unfold(0, 2, 1).mean(1).tolist()
    features = method.vit(clean[entropies.indices[:2]])[1][:, -1]
    found = build(deyo.DPCore, network("vit"), source_entropy=two).clean
    torch.testing.assert_close(found, torch.stack([features.mean(0), features.std(0)]))

    method = build(deyo.DPCore, network("vit"), prepared=False, source_entropy=one)
    with pytest.raises(ValueError, match=r"found 1 among 12\. Raise `source_entropy`"):
        method.prepare(clean_batches())
    method.prepare(clean_batches(), at_most=4)
    assert method(images(4)).isfinite().all()


def test_a_batch_with_a_nan_does_not_enter_dpcores_core():
    (first, broken, last), method, other = stream((4, 4, 4)), *(build(deyo.DPCore, network("vit")) for _ in range(2))
    broken[0] = torch.nan
    method(first), other(first)
    assert method(broken).isnan().any(1).tolist() == [True, False, False, False]
    assert_identical([method(last), method.core_statistics], [other(last), other.core_statistics])


def test_dpcore_refuses_steps():
    with pytest.raises(ValueError, match=r"no setting 'steps'.*`new_steps`"):
        deyo.DPCore(network("vit"), steps=2)


def test_dpcore_predicts_a_missed_batch_with_the_latest_prompt_or_else_with_none():
    method, batch = build(deyo.DPCore, network("vit")), images(3, seed=2)
    assert_identical(method.predict_frozen(batch), method.model(batch))
    method(images(4))
    assert_identical(method.predict_frozen(batch), method.vit(batch, method.core_prompts[-1])[0])


@pytest.mark.parametrize(
    ("cls", "same", "others"),
    [
        (deyo.UniEnt, {"split": "hard", "lr": 0.01}, [{"layers": "lower"}, {"fisher_samples": 8}]),
        (deyo.DPCore, {"new_steps": 3, "lr": 0.01}, [{"prompts": 2}, {"source_samples": 8}, {"source_entropy": 0.9}]),
    ],
)
def test_streams_share_a_study_of_clean_images_only_where_it_is_the_same(cls, same, others):
    first, second = build(cls, network("vit")), build(cls, network("vit"), prepared=False, **same)
    assert first.preparation_key() == second.preparation_key() is not None
    second.load_state_dict(first.state_dict())
    assert_identical(run(second, stream((4, 4))), run(build(cls, network("vit"), **same), stream((4, 4))))
    for settings in others:
        assert build(cls, network("vit"), prepared=False, **settings).preparation_key() != first.preparation_key()


def test_a_study_may_stop_once_enough_clean_images_have_passed_its_filter():
    class Picky(deyo.Source):
        clean_samples = 1000

        def study(self, batches):
            self.kept = []
            for _, labels in batches:
                self.kept += labels[labels < 2].tolist()
                if len(self.kept) >= 4:
                    break

    method, batches = Picky(network()), iter(clean_batches())
    method.prepare(batches)
    assert method.kept == [0, 1, 0, 1] and len(list(batches)) == 1


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_clearing_its_state_gives_a_new_optimizer(optimizer):
    method, (first, second) = build(deyo.Tent, optimizer=optimizer), stream((4, 4))
    method(first)
    fresh = build(deyo.Tent, copy.deepcopy(method.model), optimizer=optimizer)
    method.optimizer.state.clear()
    method(second), fresh(second)
    assert_identical(method.learning, fresh.learning)
