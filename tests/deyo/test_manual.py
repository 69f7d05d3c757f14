"""docs/methods.md against the code."""

import re

import deyo
from deyo.catalogue import BUILT_IN
from deyo.defaults import setting_names
from tests.deyo.support import build, images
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


def test_it_names_every_method_setting_and_public_name():
    for name, cls in BUILT_IN.items():
        assert f"| `{name}` | `{cls.__name__}` |" in MANUAL
        assert [setting for setting in setting_names(cls) if f"`{setting}`" not in MANUAL] == []
    assert [name for name in deyo.__all__ if not re.search(rf"[`.]{name}\b", MANUAL)] == []
