"""A file that a plug-in reads is in its streams' ids, or the plug-in is refused."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.pipeline.lab import FED

OURS = """
import inspect, json, pathlib
import deyo, numpy, torch
from safetensors.torch import load_file

{top}

class Ours(deyo.BN):
    class Settings(deyo.BN.Settings):
        file: str = "scale.txt"

    def setup(self):
        super().setup()
        {setup}

    def step(self, images):
        {step}
        return super().step(images)
"""
NETWORK = """
import torch

def build(file="scale.txt"):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3))
    {}
    return network
"""
GRID = {"methods": ["ours.py:Ours"], "limit": 8}


def write(lab, top="", setup="pass", step="pass"):
    lab.write("ours.py", OURS.format(top=top, setup=setup, step=step))
    lab.write("scale.txt", "2")


@pytest.mark.parametrize(
    ("place", "code", "name"),
    [
        ("setup", "open('scale.txt').read()", "scale.txt"),
        ("top", "SCALE = json.loads(pathlib.Path('scale.txt').read_text())", "scale.txt"),
        ("step", "numpy.load(pathlib.Path.cwd() / 'bank.npy')", "bank.npy"),
        ("setup", "numpy.memmap('bank.npy')", "bank.npy"),
        ("setup", "torch.jit.load('teacher.pt')", "teacher.pt"),
        ("setup", "torch.load('bank.pt')", "bank.pt"),
        ("setup", "load_file('bank.safetensors')", "bank.safetensors"),
    ],
)
def test_a_file_that_the_grid_does_not_name_is_refused_with_the_line_to_add(lab, place, code, name):
    write(lab, **{place: code})
    np.save("bank.npy", np.ones(2))
    torch.save(torch.ones(2), "bank.pt")
    torch.jit.script(torch.nn.Identity()).save("teacher.pt")
    save_file({"bank": torch.ones(2)}, "bank.safetensors")
    for _ in range(2):
        assert f'file: "{lab.path / name}"' in lab.refusal(**GRID)


@pytest.mark.parametrize("path", ["self.settings.file", "'scale.txt'"])
def test_once_it_is_named_a_change_of_the_file_reruns_its_streams(lab, path):
    write(lab, setup=f"open({path}).read()")
    named = {"name": "ours.py:Ours", "file": "scale.txt", "label": "named"}
    assert "methods.Ours reads" in lab.refusal(**GRID | {"methods": [named, "ours.py:Ours"]})
    lab.run(**GRID | {"methods": [named]})
    lab.write("scale.txt", "3")
    assert "1 of 1 streams to run" in lab.run(**GRID | {"methods": [named]}).err


def test_a_log_an_import_and_a_file_of_a_library_are_no_inputs(lab):
    lab.write("helper.py", "X = 1")
    reads = "open(numpy.__file__).read(); open('/proc/meminfo').read(); import helper; inspect.getsource(helper)"
    write(lab, setup=reads, step="print(1, file=open('log.txt', 'a')); open('log.txt').read()")
    lab.run(**GRID)


def test_a_file_that_is_looked_for_beside_the_copy_comes_with_advice(lab):
    write(lab, setup="(pathlib.Path(__file__).parent / 'scale.txt').read_text()")
    assert "Name any other file in a setting" in lab.refusal(**GRID)


def test_a_network_may_load_weights_by_itself_but_not_settings(lab):
    write(lab)
    torch.save(torch.ones(3), "bias.pt")
    model, grid = {"name": "net.py:build", **FED}, {"methods": ["source"], "limit": 8}
    lab.write("net.py", NETWORK.format("network.scale = float(open(file).read())"))
    assert f'kwargs: {{file: "{lab.path}/scale.txt"}}' in lab.refusal(models=[model], **grid)
    lab.run(models=[model | {"kwargs": {"file": "scale.txt"}}], **grid)
    lab.write("net.py", NETWORK.format("network[2].bias.data = torch.load('bias.pt')"))
    lab.run(models=[model], **grid)


def test_a_cache_may_be_a_link_to_another_disk(lab, monkeypatch):
    (lab.path / "cache").mkdir()
    (lab.path / "cache/torch").symlink_to(lab.write("scratch/teacher.txt", "1").parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.path / "cache"))
    write(lab, setup=f"open({str(lab.path / 'cache/torch/teacher.txt')!r}).read()")
    lab.run("--dry-run", **GRID)


def test_a_result_of_another_version_does_not_spare_its_plug_in_the_check(lab, monkeypatch):
    write(lab, step="pathlib.Path('scale.txt').exists() and open('scale.txt').read()")
    (lab.path / "scale.txt").unlink()
    lab.run(**GRID)
    lab.write("scale.txt", "2")
    monkeypatch.setattr("pipeline.driver.planning.version", lambda: "a later one")
    assert "scale.txt" in lab.run("--dry-run", code=2, **GRID).err
