"""Cards that are cut into MIG slices. `nvidia-smi` is a stand-in, and Ray is real."""

import os

import pytest

from cluster.mig import sliced_gpus
from tests.cluster.toys import devices, results, run, toy_pool

SLICES = [f"MIG-{letter * 8}-0984-50db" for letter in "abcd"]
SLICED = "GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-0)\n" + "".join(
    f"  MIG 1g.20gb     Device  {number}: (UUID: {name})\n" for number, name in enumerate(SLICES)
)
WHOLE = "GPU 1: NVIDIA A100-SXM4-80GB (UUID: GPU-1)\n"


@pytest.fixture
def machine(tmp_path_factory, monkeypatch):
    def has(listing, visible=None):
        (command := tmp_path_factory.mktemp("bin") / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'")
        command.chmod(0o755)
        monkeypatch.setenv("PATH", str(command.parent), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return has


@pytest.mark.parametrize(
    ("listing", "visible", "expected"),
    [
        (SLICED + WHOLE, None, [*SLICES, "GPU-1"]),
        (SLICED, ",".join(SLICES[1:3]), SLICES[1:3]),
        (SLICED + WHOLE, "1", []),
        (SLICED, "", []),
        (WHOLE, None, []),
        ("No devices were found", None, []),
    ],
    ids=["all", "granted by Slurm", "only the whole card", "hidden", "no slices", "no card"],
)
def test_only_the_slices_that_we_may_use_count(machine, listing, visible, expected):
    machine(listing, visible)
    assert sliced_gpus() == expected


def test_four_slices_of_one_card_get_a_worker_each(machine, tmp_path):
    machine(SLICED)
    with toy_pool() as pool:
        found = results(run(pool, *devices(tmp_path, "abcd")))
    assert sorted(found.values()) == [(name, 1, False) for name in SLICES]
