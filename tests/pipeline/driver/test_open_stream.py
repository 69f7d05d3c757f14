"""`pipeline.open_stream`."""

import pytest
import torch

import pipeline
from pipeline.store.folder import RunFolder

EATA = {"name": "eata", "fisher_samples": 8, "lr": 0.05, "entropy_threshold": 1.0, "similarity_threshold": 1.0}
MODEL = """
import timm

def build(**kwargs):
    return timm.create_model("resnet18", **kwargs)
"""


def test_a_reopened_stream_repeats_the_run(lab):
    lab.write("net.py", MODEL)
    lab.run(models=[lab.model | {"name": "net.py:build"}], methods=["source", EATA], limit=20, save_logits=True)
    folder = RunFolder(lab.out)
    source, eata = (folder.predictions(stream).to_pydict() for stream in folder.plan.streams)
    with pipeline.open_stream(lab.out, "method=eata") as stream:
        images, labels = zip(*stream.batches, strict=True)
        adapted = torch.cat([stream.method(batch) for batch in images])
        unadapted = stream.model(torch.cat(images))
    torch.testing.assert_close(adapted, torch.tensor(eata["logits"]), atol=1e-4, rtol=0)
    torch.testing.assert_close(unadapted, torch.tensor(source["logits"]), atol=1e-4, rtol=0)
    assert torch.cat(labels).tolist() == eata["label"]
    assert (stream.title, list(stream.classes)) == (folder.plan.streams[1].title, ["cat", "dog", "fox"])

    with pytest.raises(pipeline.InputError, match="2 match"), pipeline.open_stream(lab.out):
        pass
    for path in (lab.out / "weights").iterdir():
        path.unlink()
    with pytest.raises(pipeline.InputError, match="no weights yet"), pipeline.open_stream(lab.out, "method=eata"):
        pass
