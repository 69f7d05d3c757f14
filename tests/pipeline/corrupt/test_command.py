import json
import os
import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import pipeline
from pipeline.corrupt.job import Piece
from pipeline.data.corruptions import CORRUPTIONS
from pipeline.data.dataset import Dataset
from pipeline.data.decoding import decode
from pipeline.data.verify import verify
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


def test_keys_labels_groups_and_order_are_kept_and_training_stays_clean(tmp_path):
    birds = builders.waterbirds(tmp_path / "birds")
    flags = "--corruption", "Fog,spatter", "--severity", 2, "--severity", 4, "--size", 32
    made = corrupt(birds, tmp_path / "out", *flags)
    assert [part.folder for part in made.parts] == ["train", "fog-2", "fog-4", "spatter-2", "spatter-4"]
    assert (made.default_parts(), made.groups, made.classes) == (["fog"], birds.groups, birds.classes)
    for part in made.parts:
        ours, theirs = made.index(part), birds.index(birds.part("train" if part.training else "test"))
        assert all(np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in ("keys", "labels", "groups"))
    fed = birds.manifest.preprocessing.resolve(model(), {"input_size": 32})
    for key, data in stored(birds, birds.training_part()).items():
        assert np.array_equal(decode(stored(made)[key]), fed.apply(decode(data)))
    assert made.manifest.preprocessing.resolve(model(32, 0.875), {"input_size": 32}).resize == "none"
    assert sorted(path.name for path in made.local_path.glob(".*")) == []


@pytest.mark.parametrize(("side", "flags", "size"), [(32, [], 32), (300, [], 224), (300, ["--size", 32], 32)])
def test_outliers_stay_unlabelled_and_get_the_parts_and_pixels_of_a_test_set(tmp_path, side, flags, size):
    source, flags = builders.class_folders(tmp_path / "in", per_class=1, size=side), [*flags, "--corruption=shot_noise"]
    made, labelled = (
        corrupt(pack(kind, [source], tmp_path / kind), tmp_path / f"{kind}-c", *flags)
        for kind in ("unlabelled", "image-folder")
    )
    assert (made.is_labelled, labelled.is_labelled, verify(made.location)) == (False, True, [])
    assert (made.default_parts(), made.manifest.image_sizes) == (["shot_noise"], {"shot_noise-5": [(size, size)]})
    assert stored(made) == stored(labelled)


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
    flags = ["--size", 224] * (side < 224)
    ended = deyo(
        "corrupt", clean.location, "--out", tmp_path / "out", "--corruption", "pixelate", "--in-process", *flags
    )
    image = pixels(stored(Dataset.open(tmp_path / "out"))["a/0.png"])
    assert (image.shape, image[0].mean() > 200, "enlarged" in ended.err) == ((224, 224, 3), keeps_border, warned)


@pytest.mark.parametrize(("side", "format", "named"), [(32, "PNG", "CIFAR-C"), (64, "JPEG", "Tiny-ImageNet-C")])
def test_small_images_stay_small_and_tables_name_their_strengths(lab, side, format, named):
    clean = builders.image_folder(lab.path / "clean", ["train", "test"], size=side)
    made = corrupt(clean, lab.path / "out", "--corruption", "brightness", "--severity", 1)
    originals = stored(clean, clean.part("test"))
    for key, data in stored(made, made.part("brightness", 1)).items():
        assert (decode(data).size, decode(data).format) == ((side, side), format)
        if side == 32:  # The brightest channel rises by 0.05, where ImageNet-C has 0.1.
            assert set((pixels(data).max(2) - pixels(originals[key]).max(2))[pixels(data).max(2) < 255]) == {12}
    lab.run(dataset=made.location, domains=None, severities=[1], methods=["source"])
    for format in ("text", "markdown", "latex", "csv"):
        assert re.search(rf"{named}\W+s strengths", deyo("table", lab.out, "--format", format).out)


def test_runs_with_different_strengths_share_no_average(lab, clean):
    for size, name in [(32, "fog"), (48, "snow"), (224, "contrast")]:
        made = corrupt(clean, lab.path / f"data-{size}", "--corruption", name, "--size", size)
        lab.run(dataset=made.location, domains=None, methods=["source"], out=lab.path / f"run-{size}")
    table = deyo("table", *sorted(lab.path.glob("run-*"))).out
    assert re.findall(r"(?m)^source \(.*?([\w-]+'s strengths.*?)\)", table) == [
        "ImageNet-C's strengths",
        "CIFAR-C's strengths",
        "ImageNet-C's strengths on 48 px in place of 224",
    ]


@pytest.mark.parametrize("sizes", [[28], [96], [223], [(64, 128)], [32, 64], [32, 300, 300]], ids=str)
def test_other_small_images_need_a_size(tmp_path, sizes):
    folders = [builders.class_folders(tmp_path / f"d{i}", per_class=1, size=size) for i, size in enumerate(sizes)]
    clean = pack("image-folder", folders, tmp_path / "clean")
    assert re.findall(r"--size (\d+)", corrupt(clean, tmp_path / "out", code=2)) == ["32", "64", "224"]
    assert not (tmp_path / "out").exists()


def test_a_large_image_is_shrunk_whole_to_64_px(tmp_path):
    for name in "ab":
        builders.write(tmp_path / f"in/{name}/0.png", builders.encoded(builders.picture(0, size=(300, 200)), "PNG"))
    clean = pack("image-folder", [tmp_path / "in"], tmp_path / "clean")
    made = corrupt(clean, tmp_path / "out", "--size", 64, "--corruption", "jpeg_compression")
    image = builders.picture(0, size=(300, 200)).resize((64, 64), Image.Resampling.BILINEAR)
    for quality in (25, 85):
        image.save(tmp_path / f"{quality}.jpg", quality=quality)
        image = decode((tmp_path / f"{quality}.jpg").read_bytes())
    assert np.array_equal(decode(stored(made)["a/0.png"]), image)


def rewrite_manifest(dataset, change):
    manifest = json.loads((path := dataset.local_path / "dataset.json").read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def test_a_small_dataset_with_imagenet_cs_strengths_is_not_added_to(clean, tmp_path):
    made = corrupt(clean, tmp_path / "out", *SMALL)
    rewrite_manifest(made, lambda manifest: manifest["corrupted_with"].pop("strengths"))
    assert "ImageNet-C's strengths" in corrupt(clean, made.location, "--corruption", "fog", code=2)


def test_a_held_out_split_stays_out_of_the_average_after_tuning(lab):
    for seed, split in enumerate(["validation", "test"]):
        images = [(f"{i}.jpg", builders.encoded(builders.picture([seed, i], i % 3))) for i in range(9)]
        builders.parquet(lab.path / f"hub/{split}.parquet", images, [i % 3 for i in range(9)])
    clean = pack("parquet", [lab.path / "hub"], lab.path / "clean")
    flags = "--domain", "validation", "--domain", "test", "--corruption", "contrast,pixelate"
    made = corrupt(clean, lab.path / "out", *flags)
    assert made.default_parts() == ["test-contrast", "test-pixelate"]
    grid = lab.grid(dataset=made.location, domains=None, methods=[{"name": "tent", "lr": {"sweep": [0.01, 0.1]}}])
    assert deyo("tune", grid, "--on", "validation-contrast", "--out", "tuning", "--in-process").code == 0
    assert deyo("run", "tuning/tuned.yaml", "--out", lab.out, "--in-process").code == 0
    assert set(lab.results().corruption) == {"test-contrast", "test-pixelate"}

    rewrite_manifest(made, lambda manifest: manifest["held_out"].clear())
    assert corrupt(clean, made.location, *flags).default_parts() == ["test-contrast", "test-pixelate"]
    alone = corrupt(clean, lab.path / "alone", "--domain", "validation", "--corruption", "contrast")
    assert alone.manifest.held_out == ["contrast"]


def test_a_kill_at_any_step_is_made_whole_by_running_again(clean, tmp_path, monkeypatch):
    out, killed = tmp_path / "out", []

    def then_copy(step):
        def copying(*arguments, **options):
            step(*arguments, **options)
            killed.append(shutil.copytree(out, tmp_path / f"killed-{len(killed)}"))

        return copying

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "rmdir", "unlink"):
            patch.setattr(os, name, then_copy(getattr(os, name)))
        corrupt(clean, out, *SMALL)
    assert any((folder / "dataset.json").exists() and verify(folder) for folder in killed)
    for folder in killed:
        corrupt(clean, folder, *SMALL)
        assert (verify(folder), snapshot(folder)) == ([], snapshot(out))


def test_doubts_about_the_clean_labels_are_told(tmp_path):
    source = builders.class_folders(tmp_path / "in", ["ant", "Bee"], per_class=1)
    clean = pack("image-folder", [source], tmp_path / "clean", class_order="torchvision")
    stored = tmp_path / "clean/dataset.json"  # As it was packed before the order had to be chosen.
    stored.write_text(stored.read_text().replace("--class-order torchvision", "sorted folder names"))
    ended = deyo("corrupt", clean.location, "--out", tmp_path / "out", "--in-process", *SMALL)
    assert "the labels may not be your model's" in ended.err


def test_running_again_continues_adds_and_repairs(clean, tmp_path, monkeypatch):
    out, save = tmp_path / "out", Piece.save
    expected = corrupt(clean, tmp_path / "expected", *SMALL, "--corruption", "frost")
    monkeypatch.setattr("pipeline.corrupt.request.PIECE_IMAGES", 5)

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
    monkeypatch.setattr("pipeline.corrupt.request.MAX_IMAGES", 179)
    assert "would make 180 images in 15 parts" in corrupt(clean, tmp_path / "new", code=2)
    monkeypatch.setattr("pipeline.corrupt.request.LIBRARY", "absent")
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
    images = builders.class_folders(lab.path / "pets", per_class=1).glob("*/*")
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
