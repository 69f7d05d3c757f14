"""What docs/architecture.md says of the pipeline's files, and its examples as they are written."""

import json
import re

import numpy as np
from torchvision.transforms import Resize

from pipeline.models import libraries
from pipeline.plan.scenarios import SCENARIOS, Scenario
from pipeline.scoring import metrics
from pipeline.store.folder import RunFolder
from pipeline.tables import formats
from pipeline.tables.table import render_table
from tests.pipeline.lab import KWARGS, toy_model, toy_network
from tests.pipeline.models.photos import assert_predicts_as
from tests.pipeline.models.test_feeding import HALF, transform
from tests.shared import ROOT


def example(words):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    return next(block for block in blocks if words in block)


def test_a_scenario_a_metric_and_a_format_are_added_as_the_page_shows(lab, monkeypatch):
    for table, name in ((SCENARIOS, "by_class"), (metrics.METRICS, "rash")):
        monkeypatch.setitem(table, name, None)  # So that the name is taken out again afterwards.
        del table[name]
    exec(example("class ByClass"), {"Scenario": Scenario, "np": np, "__name__": __name__})
    exec(example("def rash"), vars(metrics).copy())
    mine = lab.write("formats/tsv.py", example("def render")).parent
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(mine)])
    monkeypatch.setattr("pipeline.tables.table.FORMATS", [*formats.FORMATS, "tsv"])

    lab.run(scenarios=[{"name": "by_class", "reverse": True}], methods=["source"])
    rows = (folder := RunFolder(lab.out)).predictions(folder.plan.streams[0]).to_pandas()
    assert rows.label.tolist() == [2] * 20 + [1] * 20 + [0] * 20
    rash = 100 * ((rows.confidence > 0.5) & (rows.prediction != rows.label)).mean()
    assert rash > 0
    assert render_table([folder], "tsv", ["rash"]).splitlines()[1].split("\t")[:2] == ["source", f"{rash:.1f}"]


def test_a_model_library_is_added_as_the_page_shows(lab, monkeypatch):
    imports = """
import json, os, timm
from pathlib import Path
from safetensors.torch import load_file
from pipeline.data.preprocessing import Preprocessing
from pipeline.digests import digest_of
from pipeline.models.library import Library, Pinned
from pipeline.models.state_dicts import fitting, load_weights
"""
    mine = lab.write("libraries/zoo.py", imports + example("class Zoo")).parent
    monkeypatch.setattr(libraries, "__path__", [*libraries.__path__, str(mine)])
    images = {"input_size": 24, "crop_pct": 1, "interpolation": "bilinear", **HALF}
    monkeypatch.setenv(
        "ZOO", str(lab.write("zoo/birds.json", json.dumps({"network": KWARGS, "images": images})).parent)
    )
    toy_model(lab.path / "zoo/birds.safetensors")
    entry = {"library": "zoo", "name": "birds"}
    assert_predicts_as(lab, entry, toy_network(), transform(Resize(24)), domains=["day"])
