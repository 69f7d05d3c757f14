"""Stream ids and orders as 8509569 made them. Users' results are filed under these: never make them again."""

import hashlib
import json
import struct
from pathlib import Path

import pytest

from pipeline.store.folder import RunFolder
from tests.pipeline.lab import FED, KWARGS, Lab, deyo

HERE = Path(__file__).parent
PINNED = json.loads((HERE / "pinned.json").read_text())
FROZEN = HERE.parent / "store/format_1"
SCENARIOS = ["mild", "biased", "batch_size_1", "label_shift", "mixed", "continual"]
REPLAY = {"name": "replay", "order": str(FROZEN / "run/files/c867bc3657be995d.npy")}
EATA = {"name": "eata", "fisher_samples": 4}
METHODS = ["source", "bn", "tent", EATA, "sar", "deyo", "memo", "sentry", "cotta", "roid", "rdumb", "lame", "come"]
WNIDS = ["n01440764", "n01443537", "n01484850"]


def write_images(folder, classes, side, shade):
    """Bitmaps, written byte by byte, since an encoder's output may change with its version."""
    header = struct.pack("<2sI4xI", b"BM", 54 + 3 * side**2, 54) + struct.pack("<IiiHH24x", 40, side, side, 1, 24)
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for number in range(4 + label):
            (folder / name / f"{number}.bmp").write_bytes(header + bytes([shade, 80 * label, 40 * number]) * side**2)
    return folder


def pack(*arguments):
    packed = deyo("pack", *arguments)
    assert packed.code == 0, packed.err


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "none")
    domains = [write_images(tmp_path / name, "abc", 32, i) for i, name in enumerate(["train", "day", "night"])]
    pack("image-folder", *domains, "--out", tmp_path / "shards")
    kwargs = KWARGS | {"stem_type": "deep", "stem_width": 4}
    model = {"name": "resnet18", "label": "toy", "kwargs": kwargs, "checkpoint": str(FROZEN / "toy.safetensors")}
    return Lab(tmp_path, tmp_path / "shards", model | FED)


def ids(plan):
    return {stream.title: " ".join([stream.id, *stream.computations]) for stream in plan.streams}


def test_every_method_in_every_scenario_has_its_first_id(pinned):
    plan = pinned.plan(domains=["night", "day"], scenarios=[*SCENARIOS, REPLAY], methods=METHODS)
    assert ids(plan) == PINNED["ids"]


def test_recipes_plug_ins_and_shortened_streams_have_their_first_ids(pinned):
    trained = {"name": "resnet18", "label": "trained", "kwargs": KWARGS, "train": {"epochs": 1, "pretrained": False}}
    methods = ["source", {"name": "tent", "lr": 0.1, "layers": ["layer1"]}, f"{FROZEN}/ours.py:Ours"]
    plan = pinned.plan(models=[pinned.model, trained], methods=methods, subset=10, limit=6, precision="bf16")
    assert ids(plan) == PINNED["other ids"]


def test_the_papers_models_on_imagenet_c_have_their_first_ids(pinned):
    write_images(pinned.path / "corrupted/fog/5", WNIDS, 224, 0)
    pack("imagenet-c", pinned.path / "corrupted", "--out", pinned.path / "imagenet-c")
    pack("image-folder", write_images(pinned.path / "val", WNIDS, 256, 1), "--out", pinned.path / "clean")
    data = {"dataset": "imagenet-c", "clean_dataset": "clean", "domains": ["fog"], "scenarios": ["mild"]}
    plan = pinned.plan(**data, models=["resnet50-bn", "resnet50-gn", "vit-base-ln"], methods=["source", EATA])
    assert ids(plan) == PINNED["preset ids"]


def test_every_scenario_has_its_first_order(pinned):
    scenarios = [*SCENARIOS, REPLAY, {"name": "label_shift", "label": "ratio 3", "imbalance_ratio": 3}]
    pinned.run(domains=["night", "day"], scenarios=scenarios, seeds=[1, 2024], methods=["source"])
    folder, orders = RunFolder(pinned.out), {}
    for stream in folder.plan.streams:
        rows = folder.predictions(stream, ["key", "label", "corruption"]).to_pydict()
        orders[stream.title] = hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()[:16]
    assert orders == PINNED["orders"]
