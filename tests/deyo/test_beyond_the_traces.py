"""The parts of single methods that no conformance trace reaches."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

import deyo
from tests.deyo.support import assert_identical, build, images, network, run, stream


def linear(weight):
    """A model whose features are the pixels of a [D, 1, 1] image."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(len(weight[0]), len(weight), bias=False)).double()
    model[1].weight.data = torch.tensor(weight, dtype=torch.float64)
    return model


def as_images(rows):
    return torch.tensor(rows, dtype=torch.float64)[:, :, None, None]


def unmoved(method):
    return all(map(torch.equal, method.learning, method.source_values))


def test_sentry_on_a_case_worked_out_by_hand(monkeypatch):
    # BatchNorm turns one channel into ±1 + b, where b = 0 is its shift. The logits are (k·ln 3·(±1 + b), 0), with
    # k = 1 in the plain pass and k = 1, 2, 3 in the three views, so that it matters which view counts:
    #
    #   image   plain   views     verdict         counts     its term's slope in b
    #   0       +       + + −     consistent      2nd, +     −2 ln 3 · s(2 ln 3)
    #   1       +       − − +     inconsistent    2nd, −     −2 ln 3 · s(2 ln 3)
    #   2       −       − − −     consistent      3rd, −     +3 ln 3 · s(3 ln 3)
    #   3       −       + + +     inconsistent    3rd, +     +3 ln 3 · s(3 ln 3)
    #
    # Here s(z) = z·σ(z)·σ(−z) = −dH/dz.
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.calls = nn.BatchNorm1d(1, eps=1e-15), 0

        def forward(self, x):
            scale, self.calls = (1, 1, 2, 3)[self.calls], self.calls + 1
            return nn.functional.pad(self.norm(x[:, :1, 0, 0]) * scale * math.log(3), (0, 1))

    def pixels(signs):
        return (
            torch.tensor([255 * (sign == "+") for sign in signs], dtype=torch.uint8).view(4, 1, 1, 1).repeat(1, 3, 1, 1)
        )

    drawn = iter(map(pixels, ["+--+", "+--+", "-+-+"]))
    monkeypatch.setattr(deyo.SENTRY, "view", lambda self, _: next(drawn))
    method = build(deyo.SENTRY, Scaled().double(), layers="all", lr=1.0)
    method.queue = torch.tensor([1] * 100 + [0] * 200)
    logits = method(method.normalise(pixels("++--")))

    assert logits.softmax(1)[:, 0].tolist() == pytest.approx([3 / 4, 3 / 4, 1 / 4, 1 / 4])
    assert method.records["consistent"].tolist() == [True, False, True, False]
    ln3 = math.log(3)
    second, third = 2 * ln3 * (9 / 10) * (1 / 10), 3 * ln3 * (27 / 28) * (1 / 28)  # s(2 ln 3) and s(3 ln 3).
    selective = (-2 * second * 2 * ln3 + 2 * third * 3 * ln3) / 4
    # The queue keeps 52 + 2 of class 1 and 200 + 2 of class 0, and dp/db = (3/16)·ln 3 for every plain image.
    diversity = 3 / 16 * ln3 * math.log(202 / 54)
    assert method.model.norm.bias.item() == pytest.approx(-(selective + 0.1 * diversity), abs=1e-7)


def test_cottas_confidence_is_the_anchors():
    batch = images(4)
    confidence = build(deyo.BN)(batch).softmax(1).amax(1).mean().item()
    for threshold, augments in [(confidence - 0.01, False), (confidence + 0.01, True)]:
        method = build(deyo.CoTTA, confidence_threshold=threshold)
        for model in (method.model, method.teacher):
            model.fc.weight.data *= 100 if augments else 0
        method(batch)
        assert method.records["augmented"].tolist() == [augments] * 4


def test_cottas_one_sided_loss_is_the_cross_entropy_against_the_teacher():
    model = network().double()
    method = deyo.CoTTA(model, one_sided_loss=True, lr=0.5, momentum=0, restore_probability=0)
    method.teacher.fc.weight.data *= 3  # A student that equals its teacher has no gradient.
    student, batch = copy.deepcopy(method.model), images(4).double()
    nn.functional.cross_entropy(student(batch), method(batch).softmax(1)).backward()
    assert student.fc.weight.grad.abs().max() > 1e-3
    stepped = [parameter - 0.5 * parameter.grad for parameter in student.parameters()]
    torch.testing.assert_close(method.learning, stepped, atol=1e-8, rtol=0)


def test_cotta_learns_every_weight_and_bias_but_no_token_and_never_saves_its_anchor():
    method = build(deyo.CoTTA, network("vit"))
    assert {name for name, p in method.model.named_parameters() if not p.requires_grad} == {"cls_token", "pos_embed"}
    method(images(4))
    saved = {name.split(".")[0] for name in method.state_dict()}
    assert {"model", "teacher"} <= saved and "anchor" not in saved


def test_cotta_restores_each_element_with_its_probability():
    method = build(deyo.CoTTA, restore_probability=0.1)
    with deyo.seeded(0):
        draws = [method.draw_restored(50) for _ in range(2000)]
    assert all(len(set(draw)) == len(draw) for draw in draws)
    assert np.bincount(np.concatenate(draws)) / 2000 == pytest.approx([0.1] * 50, abs=0.025)
    assert np.var([len(draw) for draw in draws]) == pytest.approx(50 * 0.1 * 0.9, rel=0.15)
    always = build(deyo.CoTTA, network().to(memory_format=torch.channels_last), restore_probability=1)
    always(images(4))
    assert unmoved(always) and not torch.equal(always.teacher.fc.weight, network().fc.weight)


def test_lames_linear_affinity_keeps_negative_values():
    # Two opposite features give W = [[1, −1], [−1, 1]]. By symmetry, y = Y[0, 0] solves y = σ(1 + 2·(2y − 1)).
    # Clipping at zero would give y = σ(1 + (2y − 1)) = 0.844.
    y = 0.5
    for _ in range(200):
        y = 1 / (1 + math.exp(-(1 + 2 * (2 * y - 1))))
    probabilities = deyo.LAME(linear([[1.0], [0.0]]), affinity="linear")(as_images([[1], [-1]])).exp()
    assert probabilities.flatten().tolist() == pytest.approx([y, 1 - y, 1 - y, y], abs=1e-6)


@pytest.mark.parametrize(
    ("batch", "settings"),
    [(images(1), {}), (images(4), {"neighbours": 1}), (images(1), {"affinity": "knn"})],
)
def test_lame_returns_the_plain_prediction_where_there_are_no_neighbours(batch, settings):
    torch.testing.assert_close(build(deyo.LAME, **settings)(batch).exp(), build(deyo.Source)(batch).softmax(1))


def test_roids_prior_correction_changes_the_prediction_alone():
    corrected, plain = build(deyo.ROID), build(deyo.ROID, prior_correction=False)
    assert (corrected.calibrated, plain.calibrated) == (False, True)
    for batch in stream((4, 4)):
        logits = plain(batch)
        mean = logits.softmax(1).mean(0)
        smoothing = (1 / 4) / mean.max()
        torch.testing.assert_close(corrected(batch), logits * (mean + smoothing) / (1 + smoothing * 5))
    assert_identical(corrected.learning, plain.learning)


@pytest.mark.parametrize("switch", ["weighting", "consistency"])
def test_roid_without_one_part_steps_on_the_rest(switch, monkeypatch):
    monkeypatch.setattr(deyo.ROID, "view", lambda self, images: images.flip(3))
    model, batch = network("gn").double().eval(), images(4).double()
    method = build(deyo.ROID, model, batch_size=8, lr=1.0, **{switch: False})
    method(batch)

    p = model(batch).softmax(1)
    q = p.clamp(max=0.99)
    losses = -(q * (q / (1 - q) + 1e-5).log()).sum(1)
    if switch == "weighting":
        other = model(batch.flip(3)).softmax(1)
        losses = losses - (p * other.log() + other * p.log()).sum(1) / 2
    else:
        d, certainty = (1 - 1 / (p.norm(dim=1) * math.sqrt(5))).detach(), (p * p.log()).sum(1).detach()
        d, certainty = ((v - v.min()) / (v.max() - v.min()) for v in (d, certainty))
        losses = ((3 * d * certainty).exp() * losses)[d >= d.mean()]
    (gradient,) = torch.autograd.grad(losses.sum() / 8, model.bn1.weight)
    torch.testing.assert_close(method.model.bn1.weight, model.bn1.weight - 0.99 * 1.9 * gradient)
    assert method.records["selected"].sum() == len(losses)


def test_roid_predicts_the_plain_logits_and_changes_nothing_where_its_weights_would_be_nan():
    method = build(deyo.ROID, network("gn"))
    assert_identical(method(images(1)), build(deyo.Source, network("gn"))(images(1)))
    assert unmoved(method) and method.recent is None and not method.records["selected"].any()


def test_roid_forwards_its_window_between_steps_only_where_batch_norm_needs_it():
    for kind, forwarded in [("bn", 1 + 2 + 3), ("vit", 3)]:
        method = build(deyo.ROID, network(kind), batch_size=1, window_length=4)
        last = run(method, stream((1, 1, 1)))[-1][0]
        plain = build(deyo.BN if kind == "bn" else deyo.Source, network(kind))(images(3))
        torch.testing.assert_close(last, plain[-1:])
        assert method.forward_images == forwarded
    with pytest.raises(ValueError, match="batch_size=1 and got 2"):
        method(images(2))


def test_a_fisher_can_be_handed_to_a_stream_with_other_settings_and_the_same_key():
    first, settings = build(deyo.EATA), {"lr": 0.01, "fisher_weight": 5, "entropy_threshold": 0.9}
    second = build(deyo.EATA, prepared=False, **settings)
    assert first.preparation_key() == second.preparation_key() is not None
    second.load_state_dict(first.state_dict())
    assert_identical(run(second, stream()), run(build(deyo.EATA, **settings), stream()))

    for other in ({"layers": "lower"}, {"layers": ["bn1"]}, {"fisher_samples": 8}):
        assert len({first.preparation_key(), build(deyo.EATA, **other).preparation_key(), None}) == 3
    assert build(type("Mine", (deyo.EATA,), {})).preparation_key() is None
    assert (first.clean_samples, build(deyo.EATA, fisher_weight=0).clean_samples) == (12, 0)


def test_rdumb_is_eta_started_afresh():
    batches = stream((4,) * 4)
    expected = [step[0] for half in (batches[:2], batches[2:]) for step in run(build(deyo.EATA, fisher_weight=0), half)]
    assert_identical([step[0] for step in run(build(deyo.RDumb, reset_every=2), batches)], expected)


def test_memos_views_follow_the_seed_and_the_image_but_not_the_position():
    batch = images(2)
    logits = build(deyo.MEMO)(batch)
    assert_identical(build(deyo.MEMO)(batch[[1, 1, 0]]), logits[[1, 1, 0]])
    assert not torch.equal(build(deyo.MEMO, seed=1)(batch), logits)


def test_comes_prior_is_the_number_of_classes_and_extreme_logits_stay_finite():
    assert_identical(run(build(deyo.COME), stream((4, 4))), run(build(deyo.COME, prior_mass=5), stream((4, 4))))
    for scale in (0, 1000):
        model = network()
        model.fc.weight.data *= scale
        model.fc.bias.data *= scale
        method = build(deyo.COME, model)
        method(images(4))
        assert all(parameter.isfinite().all() for parameter in method.learning)
