"""UniEnt, OSTTA, REM and DPCore in a grid."""

import pytest

from pipeline.store.folder import RunFolder
from tests.pipeline.lab import toy_vit

UNIENT, DPCORE = {"name": "unient", "fisher_samples": 4}, {"name": "dpcore", "source_samples": 20, "new_steps": 2}


@pytest.fixture
def vit(lab):
    """Its weights are random, so it is confident of no image."""
    return {"models": [toy_vit(lab.path / "vit.safetensors")]}


@pytest.mark.parametrize(
    ("method", "scenario", "words"),
    [
        (UNIENT, "batch_size_1", "batch size of at least 2"),
        (DPCORE, "batch_size_1", "batch size of at least 2"),
        ({"name": "rem", "mask_step": 0.48}, "mild", "keeps none"),
    ],
)
def test_what_cannot_work_is_refused_before_launch(lab, vit, method, scenario, words):
    refusal = lab.refusal(**vit, methods=[method], scenarios=[scenario])
    assert f"methods.{method['name']}" in refusal and words in refusal


@pytest.mark.parametrize("name", ["rem", "dpcore"])
def test_so_is_a_resnet(lab, name):
    assert f"methods.{name} on toy: This method needs a ViT" in lab.refusal(methods=[name])


def test_a_last_batch_of_one_works_and_the_records_are_stored(lab, vit):
    methods = [UNIENT, "ostta", "rem", DPCORE | {"source_entropy": 1.0}]
    assert "Warning" not in lab.run(**vit, methods=methods, limit=17).err
    folder = RunFolder(lab.out)
    found = {stream.method.name: folder.predictions(stream).to_pandas() for stream in folder.plan.streams}
    assert all(len(rows) == 17 and rows.confidence.notna().all() for rows in found.values())
    assert found["unient"].known.isna().tolist() == [False] * 16 + [True]
    assert found["ostta"].selected[:8].all() and found["dpcore"].new[:8].all() and not found["dpcore"].new[16]


def test_dpcore_is_tried_and_timed_on_weights_that_it_then_refuses(lab, vit, monkeypatch):
    monkeypatch.setattr("pipeline.worker.rehearsal.SECONDS", 0)
    ended = lab.run("--estimate", **vit, methods=[DPCORE])
    assert "dpcore" in ended.out and "Warning" not in ended.err
    assert "Raise `source_entropy`" in lab.run(**vit, methods=[DPCORE], code=1).err
