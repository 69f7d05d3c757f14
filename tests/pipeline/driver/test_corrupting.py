import json
import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import pipeline
from pipeline.data.corruptions import CORRUPTIONS, EXTRA
from pipeline.data.dataset import Dataset
from pipeline.data.decoding import decode
from pipeline.data.verify import verify
from pipeline.driver.corrupting import Piece
from pipeline.packing.distorting import distort
from pipeline.packing.kinds import pack
from tests.cluster.local_cluster import LocalCluster
from tests.pipeline.data import builders
from tests.pipeline.data.reading import model, snapshot, stored
from tests.pipeline.lab import deyo
from tests.shared import ROOT, shared
from tests.waiting import wait_until

FIXED = ("defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression")
SMALL = ("--size", 32, "--corruption", "gaussian_noise")


def corrupt(dataset, out, *flags, code=0):
    ended = deyo("corrupt", getattr(dataset, "location", dataset), "--out", out, "--in-process", *flags)
    assert ended.code == code, ended.err
    return ended.err if code else Dataset.open(out)


def pixels(data):
    return np.asarray(decode(data), float)


@pytest.fixture
def clean(tmp_path):
    return builders.image_folder(tmp_path / "clean")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "glass_blur")) for name in (*CORRUPTIONS, *EXTRA)]
)  # Numba takes seconds to compile glass_blur.
def test_the_draws_depend_on_the_seed_and_the_key_alone(name):
    image = builders.picture(0, size=40)
    first, other_seed, other_key, again = (
        distort(image, name, 5, seed, key) for seed, key in [(0, "a"), (1, "a"), (0, "b"), (0, "a")]
    )
    assert first == again
    assert len({first, other_seed, other_key}) == (1 if name in (*FIXED, "gaussian_blur", "saturate") else 3)
    assert len({distort(image, name, severity, 0, "a") for severity in (1, 2, 4, 5)}) == 4


def test_spatter_that_misses_a_small_image_does_not_blacken_it():
    image = Image.new("RGB", (32, 32), "grey")
    assert min(pixels(distort(image, "spatter", 1, seed, "a")).mean() for seed in range(30)) > 120


def test_keys_labels_groups_and_order_are_kept_and_training_stays_clean(tmp_path):
    birds = builders.waterbirds(tmp_path / "birds")
    flags = "--corruption", "Fog,spatter", "--severity", 2, "--severity", 4, "--size", 32
    made = corrupt(birds, tmp_path / "out", *flags)
    assert [part.folder for part in made.parts] == ["train", "fog-2", "fog-4", "spatter-2", "spatter-4"]
    assert (made.default_parts(), made.groups, made.classes) == (["fog"], birds.groups, birds.classes)
    for part in made.parts:
        ours, theirs = made.index(part), birds.index(birds.part("train" if part.training else "test"))
        assert all(np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in ("keys", "labels", "groups"))
    fed = birds.preprocessing(model(), {"input_size": 32})
    for key, data in stored(birds, birds.training_part()).items():
        assert np.array_equal(decode(stored(made)[key]), fed.apply(decode(data)))
    assert made.preprocessing(model(32, 0.875), {"input_size": 32}).resize == "none"
    assert sorted(path.name for path in made.local_path.glob(".*")) == []


def test_each_domain_is_corrupted_and_an_image_does_not_depend_on_the_others(toys, tmp_path):
    both = corrupt(toys[0], tmp_path / "both", *SMALL)
    assert both.default_parts() == ["day-gaussian_noise", "night-gaussian_noise"]
    night = corrupt(toys[0], tmp_path / "night", *SMALL, "--domain", "night")
    assert night.part("gaussian_noise", 5).digest == both.part("night-gaussian_noise", 5).digest
    shutil.copytree(
        toys[0].with_name("shards-source") / "night", tmp_path / "few", ignore=shutil.ignore_patterns("00*")
    )
    few = stored(corrupt(pack("image-folder", [tmp_path / "few"], tmp_path / "clean"), tmp_path / "out", *SMALL))
    assert len(few) == 30
    assert few.items() <= stored(night, night.part("gaussian_noise", 5)).items()


@pytest.mark.parametrize(
    ("side", "keeps_border", "warned"), [(28, True, True), (224, True, False), (300, False, False)]
)
def test_only_large_images_are_cropped(tmp_path, side, keeps_border, warned):
    framed = np.pad(np.zeros((side - 8, side - 8), np.uint8), 4, constant_values=255)
    for name in "ab":
        builders.write(tmp_path / f"in/{name}/0.png", builders.encoded(Image.fromarray(framed), "PNG"))
    clean = pack("image-folder", [tmp_path / "in"], tmp_path / "clean")
    ended = deyo("corrupt", clean.location, "--out", tmp_path / "out", "--corruption", "pixelate", "--in-process")
    image = pixels(stored(Dataset.open(tmp_path / "out"))["a/0.png"])
    assert (image.shape, image[0].mean() > 200, "enlarged" in ended.err) == ((224, 224, 3), keeps_border, warned)


def test_doubts_about_the_clean_labels_are_told(tmp_path):
    sources = [builders.class_folders(tmp_path / name, ["ant", name], per_class=1) for name in ("bee", "Bee")]
    classes = builders.write(tmp_path / "classes.txt", b"ant\nbee\nBee")
    clean = pack("image-folder", sources, tmp_path / "clean", classes=classes)
    ended = deyo("corrupt", clean.location, "--out", tmp_path / "out", "--in-process", *SMALL)
    assert "spell classes differently" in ended.err


def test_running_again_continues_adds_and_repairs(clean, tmp_path, monkeypatch):
    out, save = tmp_path / "out", Piece.save
    expected = corrupt(clean, tmp_path / "expected", *SMALL, "--corruption", "frost")
    monkeypatch.setattr("pipeline.packing.corrupted.PIECE_IMAGES", 5)

    def save_two(piece, images):
        if piece.rows.start == 10:
            raise KeyboardInterrupt
        save(piece, images)

    def again(*flags):
        return deyo("corrupt", clean.location, "--out", out, "--in-process", *SMALL, *flags).err

    with monkeypatch.context() as patch:
        patch.setattr(Piece, "save", save_two)
        assert "The same command continues" in corrupt(clean, out, *SMALL, code=130)
    assert "half-made: `deyo corrupt`" in deyo("verify", out).err
    next(out.rglob("0-5")).write_bytes(b"damaged")
    assert "7 of 12 images to make" in again()
    assert "12 of 24 images to make" in again("--corruption", "frost")
    (out / "frost-5/000000.tar").write_bytes(b"damaged")
    assert "12 of 24 images to make" in again("--corruption", "frost")
    assert "0 of 12 images to make" in again()
    assert snapshot(out) == snapshot(expected.local_path)


def test_bad_requests_are_refused_and_change_nothing(clean, tmp_path, monkeypatch):
    out = corrupt(clean, tmp_path / "out", *SMALL).location
    other = builders.image_folder(tmp_path / "other", seed=1)
    before = snapshot(tmp_path)
    for dataset, target, flags, message in [
        (clean, out, ["--seed", 1], "another seed: 0, not 1"),
        (clean, out, ["--size", 64], "another size: 32, not 64"),
        (other, out, [], "another source"),
        (clean, clean.location, [], "already holds the dataset 'toy'"),
        (clean, tmp_path, [], "is not a dataset, but holds"),
        (clean, "s3://bucket/out", [], "must be a local folder"),
        (out, tmp_path / "new", [], "corrupted already"),
        (clean, tmp_path / "new", ["--corruption", "frots"], "Did you mean 'frost'"),
        (clean, tmp_path / "new", ["--domain", "night"], "unknown domain"),
        (clean, tmp_path / "new", ["--severity", 6], "--severity"),
        (clean, tmp_path / "new", ["--size", 31], "--size"),
    ]:
        assert message in corrupt(dataset, target, *SMALL, *flags, code=2)
    monkeypatch.setattr("pipeline.packing.corrupted.MAX_IMAGES", 179)
    assert "would make 180 images in 15 parts" in corrupt(clean, tmp_path / "new", code=2)
    monkeypatch.setattr("pipeline.packing.corrupted.LIBRARY", "absent")
    assert "needs the extra `corrupt`" in corrupt(clean, tmp_path / "new", *SMALL, code=2)
    assert snapshot(tmp_path) == before


def test_a_worker_without_opencv_and_a_damaged_source_are_named(clean, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cv2", None)
        assert "libgl1" in corrupt(clean, tmp_path / "out", *SMALL, code=2)
    shard, index = clean.local_path / "clean/000000.tar", clean.index(clean.parts[0])
    data = bytearray(shard.read_bytes())
    data[index.offsets[5] + index.lengths[5] - 9] ^= 1
    shard.write_bytes(data)
    assert "000000.tar does not match its index" in corrupt(clean, tmp_path / "out", *SMALL, code=2)


@pytest.mark.slow
def test_one_worker_two_nodes_and_a_kill_give_the_same_digests(lab):
    clean = builders.image_folder(lab.path / "clean", per_class=90)
    command = ["corrupt", clean.location, "--size", 32, "--corruption", "impulse_noise,snow,frost,elastic_transform"]

    def finished(out, *flags, environment=None):
        process = lab.start(*command, "--out", out, *flags, environment=environment)
        assert process.wait() == 0, process.log()
        assert verify(lab.path / out) == []
        return Dataset.open(lab.path / out).parts, process.log()

    killed = lab.start(*command, "--out", "killed", "--workers", 1)
    wait_until(lambda: any(lab.path.glob("killed/.corrupting/*/*/[0-9]*")))
    killed.kill()
    killed.wait()
    resumed, log = finished("killed", "--workers", 1)
    assert 0 < int(re.search(r"(\d+) of 1,080 images to make", log)[1]) < 1080
    with LocalCluster() as cluster:
        cluster.add_node("first")
        cluster.add_node("second")
        two, log = finished("two", "--workers", 2, "--address", cluster.address, environment=cluster.environment)
    assert "Corrupted 1,080 of 1,080 images" in log
    assert resumed == two == corrupt(clean, lab.path / "here", *command[2:]).parts


@pytest.mark.slow
def test_the_photographs_come_out_as_the_official_generators(tmp_path):
    photos = shared("data/photos")
    official = pack("imagenet-c", sorted(photos.glob("corrupted/*.tar")), tmp_path / "official", severities=[5])
    clean = pack("image-folder", [photos / "val"], tmp_path / "clean")
    ours = corrupt(clean, tmp_path / "ours", "--corruption", ",".join([*FIXED, "frost", "elastic_transform"]))
    for part in ours.parts:
        mine, theirs = stored(ours, part), stored(official, official.part(part.name, 5))
        assert list(mine) == list(theirs)
        if part.name in FIXED:
            assert all(np.array_equal(decode(mine[key]), decode(theirs[key])) for key in mine), part
            continue
        originals = {key: np.asarray(model(224, 0.875).apply(decode(data))) for key, data in stored(clean).items()}
        changes = [np.mean([abs(pixels(one[key]) - originals[key]).mean() for key in one]) for one in (mine, theirs)]
        assert changes[0] == pytest.approx(changes[1], rel=0.1), part


@pytest.mark.slow
def test_the_manuals_four_commands_lead_from_a_csv_to_a_table(lab):
    manual = (ROOT / "docs/datasets.md").read_text().partition("## From a CSV to a table")[2].partition("\n## ")[0]
    images = builders.class_folders(lab.path / "pets", per_class=1, size=48).glob("*/*")
    lab.write(
        "pets/labels.csv", "path,label\n" + "".join(f"{i.parent.name}/{i.name},{i.parent.name}\n" for i in images)
    )
    grid = re.search(r"(?s)```yaml\n(.*?)```", manual)[1]
    lab.write("pets.yaml", re.sub(r"(?m)^models:\n.*", lambda _: f"models: [{json.dumps(lab.model)}]", grid))
    commands = re.search(r"(?s)```sh\n(.*?)```", manual)[1].splitlines()
    assert len(commands) == 4
    for command in commands:
        ended = deyo(*command.split()[1:], *["--in-process"] * (command.split()[1] in ("corrupt", "run")))
        assert ended.code == 0, ended.err
    results = pipeline.load_results("runs/pets")
    assert (set(results.corruption), set(results.method)) == (set(CORRUPTIONS), {"source", "tent", "deyo"})
    assert "pets-corrupted" in ended.out
    assert "imagenet" not in ended.out.lower()
    assert "no figures for corrupted" in deyo("table", "runs/pets", "--paper").out
