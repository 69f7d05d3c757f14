"""What a worker's errors and warnings come to, in a whole run."""

import pytest
import torch

from cluster import NeedsWholeGpu, Spoiled
from pipeline.worker.gpu_errors import classifying_gpu_errors
from tests.pipeline.lab import deyo

ILLEGAL = "CUDA error: an illegal memory access was encountered"
PLUG_IN = f"""
import warnings
import deyo

class Spoils(deyo.Tent):
    def step(self, images):
        if self.seed < 3 and self.position == 8:
            raise RuntimeError("{ILLEGAL}")
        return super().step(images)

class Warns(deyo.Tent):
    def step(self, images):
        if self.position:
            warnings.warn("this kernel is not deterministic")
        return super().step(images)
"""


@pytest.mark.parametrize(
    ("error", "shared", "whole"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2 GiB"), NeedsWholeGpu, torch.OutOfMemoryError),
        (RuntimeError("CUDA error: out of memory"), NeedsWholeGpu, RuntimeError),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), NeedsWholeGpu, RuntimeError),
        (RuntimeError(ILLEGAL), Spoiled, Spoiled),
        (ValueError("bad shape"), ValueError, ValueError),
    ],
    ids=repr,
)
def test_what_the_pool_is_told(error, shared, whole):
    for shared_device, expected in ((True, shared), (False, whole)):
        with pytest.raises(expected, match=str(error)), classifying_gpu_errors(shared_device):
            raise error


def test_any_error_after_which_the_gpu_does_not_answer_has_spoiled_the_process(monkeypatch):
    def synchronize():
        raise RuntimeError(ILLEGAL)

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    with pytest.raises(Spoiled, match="ValueError: in other words"), classifying_gpu_errors(False):
        raise ValueError("in other words")


def test_in_process_a_cuda_error_stops_the_run_and_a_resume_does_the_rest_first(lab):
    lab.write("ours.py", PLUG_IN)
    ended = lab.run(code=1, methods=["ours.py:Spoils"], seeds=[1, 2, 3, 4], limit=16)
    assert ILLEGAL in ended.err and "the run stops here" in ended.err and "deyo resume" in ended.err
    assert lab.counts() == {"failed": 1, "pending": 3}
    for counts in ({"failed": 2, "pending": 2}, {"failed": 2, "done": 2}):
        assert deyo("resume", lab.out, "--in-process").code == 1
        assert lab.counts() == counts


def test_a_methods_warning_is_shown_once_for_the_run(lab):
    lab.write("ours.py", PLUG_IN)
    ended = lab.run(methods=["ours.py:Warns"], seeds=[1, 2], limit=24)
    assert ended.err.count("UserWarning: this kernel is not deterministic") == 1
