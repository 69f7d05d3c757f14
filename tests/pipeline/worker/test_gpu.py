"""A GPU that was asked for or granted, but that torch cannot use."""

import pytest
import torch

from cluster import Link, NeedsWholeGpu, Unfit
from cluster.link import Mailbox
from cluster.sizing import Shape
from pipeline.worker.gpu import require_gpu

EXCLUSIVE = "CUDA error: CUDA-capable device(s) is/are busy or unavailable\nCUDA kernel errors might be reported later."


@pytest.fixture
def fails_with(monkeypatch):
    ones = torch.ones

    def plant(error, available=False):
        def failing(*args, **kwargs):
            if kwargs.get("device") == "cuda":
                raise error
            return ones(*args, **kwargs)

        monkeypatch.setattr(torch, "ones", failing)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return plant


def test_a_run_in_this_process_ends_unless_the_cpu_will_do(lab, fails_with, monkeypatch):
    fails_with(RuntimeError("The NVIDIA driver on your system is too old (found version 12020).\nMore."))
    grid = {"methods": ["bn"], "limit": 8}
    said = lab.run(gpus_per_worker=1, code=2, **grid).err
    assert all(words in said for words in ("too old", "driver 580", "CUDA 12.6", "gpus_per_worker: 0"))
    assert lab.counts() == {"pending": 1}
    lab.run(**grid)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "cannot use a GPU" in lab.run("--rerun", code=2, **grid).err
    lab.run(gpus_per_worker=0, **grid)
    fails_with(RuntimeError("CUDA error: no kernel image is available"), available=True)
    assert "older than Turing" in lab.run("--rerun", code=2, **grid).err


@pytest.mark.parametrize(
    ("error", "available", "raised", "words"),
    [
        (AssertionError("Torch not compiled with CUDA enabled"), False, Unfit, "built without CUDA"),
        (RuntimeError("CUDA error: no kernel image is available"), True, Unfit, "no kernel image.*older than Turing"),
        (RuntimeError("CUDA error: out of memory"), True, NeedsWholeGpu, "out of memory"),
        (RuntimeError(EXCLUSIVE), True, NeedsWholeGpu, "busy or unavailable"),
    ],
)
def test_a_worker_that_was_given_a_gpu_names_the_cause(fails_with, error, available, raised, words):
    fails_with(error, available)
    with pytest.raises(raised, match=words):
        require_gpu(Link(Mailbox(), Shape(1, 0.25), fetch=None))


@pytest.mark.parametrize("error", [EXCLUSIVE, "CUDA error: out of memory"])
def test_a_whole_card_that_another_process_holds_is_tried_again_and_nothing_is_to_be_installed(lab, fails_with, error):
    fails_with(RuntimeError(error), available=True)
    said = lab.run(methods=["bn"], limit=8, code=1).err
    assert "Another process" in said and "CUDA 12.6" not in said
