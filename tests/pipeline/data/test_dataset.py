import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.data.verify import verify
from pipeline.errors import InputError
from tests.pipeline.data import builders
from tests.pipeline.data.reading import model, pixels
from tests.shared import ROOT


@pytest.fixture
def dataset(tmp_path):
    return builders.imagenet_c(
        tmp_path / "c", corruptions=["fog", "spatter", "shot_noise"], severities=[3, 5], per_class=1
    )


def test_parts(dataset):
    assert dataset.default_parts() == ["shot_noise", "fog"]
    assert dataset.training_part() is None
    part = dataset.part("spatter", 3)
    assert (part.name, part.severity, part.size, part.full_size) == ("spatter", 3, 3, 50_000)
    assert Part(**json.loads(json.dumps(asdict(part)))) == part
    with pytest.raises(InputError, match="Did you mean 'shot_noise'"):
        dataset.part("shot-noise", 5)
    with pytest.raises(InputError, match="fog at severity 3, 5, not 4"):
        dataset.part("fog", 4)


def test_all_is_never_empty(tmp_path):
    with pytest.raises(InputError, match="Name the parts to stream: spatter"):
        builders.imagenet_c(tmp_path / "c", corruptions=["spatter"]).default_parts()


def test_a_dataset_can_be_moved_and_sent(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "c").rename(tmp_path / "é [1]::b")
    moved = pickle.loads(pickle.dumps(Dataset.open("~/é [1]::b/")))
    assert (moved.name, moved.parts, moved.location) == (dataset.name, dataset.parts, str(tmp_path / "é [1]::b"))
    assert len(pixels(moved)) == 3


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("{}/absent", "there is no dataset at"),
        ("{}/c-source", "is not a packed dataset"),
        ("{}/c/fog-5/000000.tar", "is not a packed dataset"),
        ("nonsense://bucket", "cannot read the dataset at nonsense://bucket"),
    ],
)
def test_what_is_no_dataset(dataset, tmp_path, location, message):
    with pytest.raises(InputError, match=message):
        Dataset.open(location.format(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "format 2, .* up to 1. Upgrade"),
        *((text, "dataset.json is damaged") for text in ('{"format": 1}', '{"form', "[]", "")),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(dataset, tmp_path, text, message):
    (tmp_path / "c/dataset.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Dataset.open(dataset.location)


def test_a_bad_index_is_named(dataset, tmp_path):
    shutil.copytree(tmp_path / "c/fog-3", tmp_path / "c/fog-5", dirs_exist_ok=True)
    (tmp_path / "c/spatter-3/index.parquet").unlink()
    (tmp_path / "c/spatter-5/index.parquet").write_bytes(b"PAR1")
    swapped, absent, damaged = verify(dataset.location)
    assert "fog-5/index.parquet is not the index of fog at severity 5" in swapped
    assert "spatter-3/index.parquet is missing" in absent
    assert "spatter-5/index.parquet is damaged" in damaged


def test_verify_finds_any_truncation_and_a_changed_label(dataset, tmp_path):
    shard = tmp_path / "c/fog-5/000000.tar"
    whole = shard.read_bytes()
    relabelled = whole.replace(b"999" + bytes(509), b"998" + bytes(509))
    for data in [relabelled, *(whole[:length] for length in range(0, len(whole), 512))]:
        shard.write_bytes(data)
        (problem,) = verify(dataset.location)
        assert "fog-5/000000.tar does not match its index" in problem


def test_format_1_stays_readable():
    """Never pack this folder again: it stands for the datasets on users' disks."""
    frozen = Dataset.open(str(Path(__file__).with_name("format_1")))
    assert verify(frozen.location) == []
    index = frozen.index(frozen.part("test", 5))
    assert (index.labels.tolist(), index.groups.tolist()) == ([1, 0, 0, 1], [2, 0, 1, 3])
    assert pixels(frozen, None, frozen.manifest.preprocessing.resolve(model(), {})).shape == (4, 3, 224, 224)


def test_planning_needs_no_torch():
    modules = ", ".join(f"pipeline.{name}" for name in ("data.verify", "plan.shared_work", "packing.kinds"))
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
