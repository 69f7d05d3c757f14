"""docs/methods.md against the code."""

import re

import pytest

import deyo
from deyo.catalogue import BUILT_IN
from deyo.settings import setting_names
from tests.deyo.support import build, clean_batches, images, network, suited
from tests.shared import ROOT

MANUAL = (ROOT / "docs" / "methods.md").read_text(encoding="utf-8")


def test_its_code_runs():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(block, names)
    assert names["logits"].shape == (8, 1000) and names["adapted"].position == 8
    method = build(names["Margin"], margin=0)
    method(images(4))
    assert method.records["selected"].all() and method.backward_images == 4


def test_the_modules_that_it_names_can_be_imported_from():
    from deyo.defaults import rule
    from deyo.views import jitter

    assert (rule, jitter) == (deyo.defaults.rule, deyo.views.jitter)


def test_it_names_every_method_setting_and_public_name():
    for name, cls in BUILT_IN.items():
        assert f"| `{name}` | `{cls.__name__}` |" in MANUAL
        assert [setting for setting in setting_names(cls) if f"`{setting}`" not in MANUAL] == []
    assert [name for name in deyo.__all__ if not re.search(rf"[`.]{name}\b", MANUAL)] == []


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_method_makes_the_passes_that_its_table_says(name):
    cls, (row,) = BUILT_IN[name], re.findall(rf"^\| `{name}` \| `\w+` \|.*", MANUAL, re.MULTILINE)
    count = 64 if "update_every" in setting_names(cls) else 4 if cls.uses_order else 1
    few_clean = {setting: 12 for setting in setting_names(cls) if setting.endswith("samples")}
    method = cls(network(suited(cls)), batch_size=count, **few_clean)
    method.prepare(clean_batches())
    method(images(count))
    for cell, found in zip(row.split("|")[5:7], (method.forward_images, method.backward_images), strict=True):
        said = [int(number) for number in re.findall(r"\d+", cell)]
        assert (0 if "≤" in cell else min(said)) <= found / count <= max(said)
