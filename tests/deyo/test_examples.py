"""What each example is for. test_every_method.py runs and resumes the plug-ins."""

import pytest
import torch
from PIL import Image
from torch import nn

import deyo
from tests.deyo.support import build, clean_batches, example, images, network


def test_the_filter_example_selects_the_images_whose_mirror_agrees():
    method, batch = build(example("sample_filter.py", "MirrorFilter"), network("gn"), max_drop=1e-4), images(8)
    batch[:2] = batch[:2] + batch[:2].flip(3)
    method(batch)
    assert method.records["selected"][:2].all() and not method.records["selected"].all()


def test_the_prompt_example_learns_its_prompt_alone():
    method = build(example("input_prompt.py", "InputPrompt"), lr=0.01)
    before, *_, after = (deyo.entropy(method(images(8))).mean() for _ in range(5))
    assert after < before and [name for name, p in method.named_parameters() if p.requires_grad] == ["prompt"]


def test_the_prototypes_example_starts_from_each_classes_mean_feature():
    method, model = build(example("prototypes.py", "Prototypes")), network().eval()
    for layer in deyo.batch_norms(model):
        layer.training = True
    features = torch.cat([model.forward_head(model.forward_features(x), pre_logits=True) for x, _ in clean_batches()])
    mean = nn.functional.normalize(features)[::5].mean(0)
    torch.testing.assert_close(method.prototypes[0], mean / mean.norm())


@pytest.mark.parametrize("seed", [0, 1])
def test_the_condition_predicts_which_real_steps_are_harmful(seed):
    entropy, product, change = example("proposition_1.py", "experiment")(seed, count=300)
    assert torch.equal(product < 0, change < 0)
    assert 0.2 < (change < 0).double().mean() < 0.8
    assert (change[entropy <= entropy.quantile(0.25)] < 0).any(), "low entropy does not make a sample safe"


def test_the_example_draws_its_plot(tmp_path, capsys):
    example("proposition_1.py", "main")(tmp_path / "plot.png")
    assert "right for 600 of 600 samples" in capsys.readouterr().out
    assert Image.open(tmp_path / "plot.png").size == (1050, 630)
