import pytest
import torch
from PIL import Image

from tests.deyo.support import example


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
