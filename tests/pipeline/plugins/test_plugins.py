import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import deyo as library
from pipeline.plugins.bundle import gather
from pipeline.store.folder import RunFolder
from tests.pipeline.lab import FED, LEARNING, deyo, predictions

OURS = '''
import deyo

class Ours(deyo.Method):
    """Tent with a loss from another file."""

    class Settings(deyo.Method.Settings):
        scale_file: str = ""

    def step(self, images):
        from losses import loss

        logits = self.model(images)
        scale = float(open(self.settings.scale_file).read()) if self.settings.scale_file else 1.0
        self.record(loss=loss(logits) * scale)
        self.update(loss(logits))
        return logits
'''
LOSSES = "import deyo\n\ndef loss(logits):\n    return deyo.entropy(logits) * 1\n"
NETWORK = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, width, 8, 8), nn.BatchNorm2d(width))
        self.head = nn.Linear(width * 16, 3)

    def forward(self, images):
        return self.head(self.body(images).view(len(images), -1))

def build(width=4):
    torch.manual_seed(0)
    return Net(width)
"""


@pytest.fixture
def ours(lab):
    lab.write("ours.py", OURS)
    lab.write("losses.py", LOSSES)
    return {"methods": ["bn", "ours.py:Ours"], "limit": 16}


def losses(lab):
    folder = RunFolder(lab.out)
    return [folder.predictions(s)["loss"][0].as_py() for s in folder.plan.streams if s.method.plugin]


def test_editing_a_plug_in_or_its_imports_reruns_its_streams_alone(lab, ours):
    lab.run(**ours)
    (before,) = losses(lab)
    lab.write("losses.py", LOSSES.replace("* 1", "* 2"))
    assert "1 of 2 streams to run" in lab.run(**ours).err
    assert losses(lab) == [2 * before]
    lab.write("ours.py", OURS.replace("else 1.0", "else 4.0"))
    assert "1 of 2 streams to run" in lab.run(**ours).err
    assert losses(lab) == [8 * before]
    assert lab.results()["method"].tolist() == ["bn", "Ours"]


def test_comments_and_the_files_name_are_not_code(lab, ours):
    before = lab.ids(**ours)
    lab.write("renamed.py", "# A note.\n" + OURS.replace("another file", "elsewhere"))
    lab.write("losses.py", LOSSES + "\n\n# Another.\n")
    assert lab.ids(**ours | {"methods": ["bn", "renamed.py:Ours"]}) == before


def test_a_file_that_a_setting_names_counts_by_its_content(lab, ours):
    ids = []
    for name, scale in (("a.txt", "2"), ("b.txt", "2"), ("b.txt", "3")):
        lab.write(name, scale)
        ids += lab.ids(methods=[{"name": "ours.py:Ours", "scale_file": name}])
    assert ids[0] == ids[1] != ids[2]


def test_a_run_resumes_from_its_own_copies(lab, ours):
    lab.write("scale.txt", "2")
    model = lab.model | {"checkpoint": str(shutil.copy(lab.model["checkpoint"], lab.path))}
    lab.run("--only", "method=bn", models=[model], methods=["bn", {"name": "ours.py:Ours", "scale_file": "scale.txt"}])
    for name in ("ours.py", "losses.py", "scale.txt", "toy.safetensors", "grid.yaml"):
        (lab.path / name).unlink()
    assert deyo("resume", lab.out, "--in-process").code == 0
    assert lab.counts() == {"done": 2}


def test_two_plug_ins_may_each_have_a_module_of_one_name(lab):
    for folder, factor in (("a", "* 1"), ("b", "* 2")):
        lab.write(f"{folder}/ours.py", OURS)
        lab.write(f"{folder}/losses.py", LOSSES.replace("* 1", factor))
    lab.run(methods=[{"name": f"{folder}/ours.py:Ours", "label": folder} for folder in "ab"])
    first, second = losses(lab)
    assert second == 2 * first


@pytest.mark.parametrize("place", ["", "elsewhere/"])
def test_a_module_in_a_package_plugs_in(lab, place, monkeypatch):
    lab.write(f"{place}mine/__init__.py", "")
    lab.write(f"{place}mine/methods/ours.py", OURS.replace("from losses", "from ..losses"))
    lab.write(f"{place}mine/losses.py", LOSSES)
    monkeypatch.syspath_prepend(lab.path / "elsewhere")
    lab.run(methods=["mine.methods.ours:Ours"])
    lab.write(f"{place}mine/losses.py", LOSSES.replace("* 1", "* 2"))
    assert "1 of 1 streams to run" in lab.run(methods=["mine.methods.ours:Ours"]).err


def test_an_import_from_above_the_package_is_refused_with_its_line(lab):
    lab.write("mine/ours.py", "from ..losses import loss\n")
    lab.write("mine/__init__.py", "")
    assert 'ours.py", line 1' in lab.refusal(methods=["mine.ours:Ours"])


def test_a_copy_of_deyos_file_is_a_plug_in(lab):
    shutil.copy(Path(library.__file__).parent / "methods" / "deyo.py", lab.path / "mine.py")
    lab.run(methods=[LEARNING, LEARNING | {"name": "mine.py:DeYO", "label": "mine"}])
    built_in, copied = predictions(lab.out).values()
    assert built_in == copied


def test_a_users_network_plugs_in_even_if_it_flattens_with_view(lab):
    lab.write("net.py", NETWORK)
    model = {"name": "net.py:build", "kwargs": {"width": 5}, **FED}
    assert "layers" in lab.refusal(models=[model], methods=[{"name": "tent", "layers": "lower"}])
    assert "`layers` is `all`" in lab.run(models=[model], methods=["tent"]).err
    grid = {"models": [model], "methods": [{"name": "tent", "layers": "all"}]}
    assert "0 of 1 streams to run" in lab.run(**grid).err
    lab.write("net.py", NETWORK.replace("nn.BatchNorm2d(width)", "nn.ReLU()"))
    assert "adapt" in lab.run(code=2, **grid).err


def test_weights_that_a_network_loads_by_itself_are_in_the_id(lab, monkeypatch):
    loads = "net = Net(width)\n    net.head.bias.data += int(os.environ['BIAS'])\n    return net"
    lab.write("net.py", "import os\n" + NETWORK.replace("return Net(width)", loads))
    ids = set()
    for bias in "01":
        monkeypatch.setenv("BIAS", bias)
        ids.update(lab.ids(models=[{"name": "net.py:build", **FED}], methods=["bn"]))
    assert len(ids) == 2


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (OURS, "absent.py:Ours", "absent.py does not exist"),
        (OURS, "absent.module:Ours", "no module 'absent.module'"),
        (OURS, "ours.py:Our", "Did you mean 'Ours'?"),
        ("class Ours: pass", "ours.py:Ours", "not a subclass of deyo.Method"),
        ("def broken(:\n", "ours.py:Ours", "ours.py, line 1"),
        ("\nimport not_installed\n", "ours.py:Ours", 'ours.py", line 2'),
        ("import pipeline\n" + OURS, "ours.py:Ours", "Rename it"),
    ],
)
def test_a_broken_plug_in_is_refused_by_its_cause(lab, source, name, message):
    lab.write("ours.py", source)
    lab.write("pipeline.py", "")
    assert message in lab.refusal(methods=[name])


def test_a_plug_ins_exception_shows_its_traceback_and_the_other_streams_go_on(lab, ours):
    lab.write("losses.py", "def loss(logits):\n    return {}['oops']\n")
    assert "KeyError: 'oops'" in lab.run(code=1, **ours).err
    assert lab.counts() == {"done": 1, "failed": 1}
    assert "losses.py\", line 2, in loss\n    return {}['oops']" in deyo("status", lab.out).out


def test_a_killed_process_leaves_its_copies_only_until_the_next_one(tmp_path):
    use = "from pipeline.plugins.loading import _scratch; print(_scratch(), flush=True); input()"
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", use], **options) as killed:
        killed.stdout.readline()
        with subprocess.Popen([sys.executable, "-c", use], **options) as living:
            kept = Path(living.stdout.readline().decode().strip())
            assert len(list(tmp_path.iterdir())) == 2
            killed.kill()
            killed.wait()
            subprocess.run([sys.executable, "-c", use], input=b"\n", env=options["env"], check=True)
            assert list(tmp_path.iterdir()) == [kept]


def test_a_method_sees_the_very_classes_of_a_users_network(lab):
    lab.write("net.py", NETWORK)
    check = "\n def setup(self): assert isinstance(self.model, Net)"
    lab.write("ours.py", f"import deyo\nfrom net import Net\nclass Ours(deyo.Source):{check}")
    lab.run(models=[{"name": "net.py:build", **FED}], methods=["ours.py:Ours"])
    assert lab.counts() == {"done": 1}


def test_a_network_with_a_patched_forward_is_refused(lab):
    patched = "net = Net(width)\n    net.forward = lambda x: Net.forward(net, 2 * x)\n    return net"
    lab.write("net.py", NETWORK.replace("return Net(width)", patched))
    assert "Wrap the network" in lab.refusal(models=[{"name": "net.py:build", **FED}])


def test_code_that_is_reached_through_sys_path_is_refused(lab):
    lab.write("far/losses.py", LOSSES)
    lab.write("ours.py", f"import sys\nsys.path.insert(0, {str(lab.path / 'far')!r})\n{OURS}")
    assert "finds 'losses' by changing sys.path" in lab.refusal(methods=["ours.py:Ours"])


def test_a_library_on_pythonpath_is_not_the_users_code(lab, monkeypatch):
    lab.write("ours.py", OURS)
    lab.write("modules/losses.py", LOSSES)
    (lab.path / "modules/losses-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(lab.path / "modules")
    assert list(gather(f"{lab.path}/ours.py:Ours")[1]) == ["ours.py"]


def test_a_file_that_a_default_names_counts_too(lab, ours):
    lab.write("ours.py", OURS.replace('str = ""', f"str = {str(lab.path / 'scale.txt')!r}"))
    ids = {lab.write("scale.txt", scale) and lab.ids(methods=["ours.py:Ours"])[0] for scale in "23"}
    assert len(ids) == 2


def test_the_driver_builds_networks_on_one_thread_and_the_worker_on_its_own(lab):
    log = f"print(torch.get_num_threads(), file=open({str(lab.path / 'threads')!r}, 'a'), flush=True)"
    lab.write("net.py", "import torch\n" + NETWORK.replace("return Net(width)", f"{log}\n    return Net(width)"))
    torch.set_num_threads((before := torch.get_num_threads()) + 1)
    try:
        lab.run(models=[{"name": "net.py:build", **FED}], methods=["bn"], threads_per_worker=2)
    finally:
        torch.set_num_threads(before)
    assert (lab.path / "threads").read_text().split() == ["1"] * 4 + [
        "2"
    ]  # Twice for the plan, the trial, the weights.
