"""Sources that could put a label on the wrong class, or pass for a benchmark that they are not."""

import json
import shutil
import unicodedata
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from torchvision.datasets import ImageFolder

from pipeline.data.dataset import Dataset
from pipeline.data.index import PartIndex
from pipeline.data.manifest import Manifest
from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from pipeline.packing.shards import Sample
from pipeline.packing.staging import Contents, write_dataset
from tests.pipeline.data import builders
from tests.pipeline.data.builders import WNIDS, encoded, picture, write
from tests.pipeline.data.reading import labelled, model, pixels
from tests.pipeline.lab import deyo

IMAGE = encoded(picture(0, size=8))


def tree(root, *folders):
    for folder in folders:
        write(root / folder / "a.jpg", IMAGE)
    return root


def wrapped(root, form):
    """Unlike `builders.archive`, this keeps empty folders."""
    return root if form == "folder" else shutil.make_archive(root, form, root.parent, root.name)


def stored_by_an_earlier_release(dataset, change):
    path = dataset.local_path / "dataset.json"
    manifest = json.loads(path.read_text())
    del manifest["class_order"]
    change(manifest)
    path.write_text(json.dumps(manifest))
    return Dataset.open(dataset.location)


@pytest.mark.parametrize("form", ["folder", "tar", "zip"])
def test_decomposed_accents_that_change_the_order_need_a_list_of_classes(tmp_path, form):
    source = wrapped(tree(tmp_path / "in", unicodedata.normalize("NFD", "éléphant"), "girafe", "lion"), form)
    with pytest.raises(InputError, match=r"'éléphant'.*accents.*--classes"):
        pack("image-folder", [source], tmp_path / "out")
    classes = write(tmp_path / "classes.txt", "\n".join(ImageFolder(tmp_path / "in").classes).encode())
    dataset = pack("image-folder", [source], tmp_path / "out", classes=classes)
    assert labelled(dataset) == {"éléphant": 0, "girafe": 1, "lion": 2}


@pytest.mark.parametrize(("name", "doubts"), [("éléphant", 1), ("café", 0)])
def test_accents_that_an_earlier_release_may_have_reordered_are_doubted(tmp_path, name, doubts):
    source = tree(tmp_path / "in", name, "lion")
    old = stored_by_an_earlier_release(pack("image-folder", [source], tmp_path / "out"), lambda manifest: None)
    assert ["accents" in doubt for doubt in old.doubts] == [True] * doubts
    assert pack("image-folder", [source], tmp_path / "out").doubts == []


@pytest.mark.parametrize(
    "folders",
    [
        ["éléphant", "girafe", "lion"],
        [unicodedata.normalize("NFD", "café"), "tea"],
        ["ant", "bee/hive", "cow"],
        ["ant", "ant/more", "bee/x/y", "bee/z"],
        ["A", "a", "b"],
        ["bus", "train", "train/night"],
    ],
)
def test_labels_are_those_of_torchvisions_image_folder(tmp_path, folders):
    source = tree(tmp_path / "in", *folders)
    dataset = pack("image-folder", [source], tmp_path / "out")
    assert dataset.index(dataset.parts[0]).labels.tolist() == ImageFolder(source).targets
    assert dataset.doubts == []


@pytest.mark.parametrize(
    "folders", [["train/cat", "train/dog", "test"], ["art/cat", "art/dog", "photo/cat", "photo/dog", "figures"]]
)
def test_splits_and_domains_do_not_become_classes_beside_a_flat_folder(tmp_path, folders):
    with pytest.raises(InputError, match="folders inside folders"):
        pack("image-folder", [tree(tmp_path / "in", *folders)], tmp_path / "out")


@pytest.mark.parametrize("form", ["folder", "tar", "zip"])
@pytest.mark.parametrize("content", [None, ".gitkeep", "scan.heic"])
def test_a_class_without_images_is_named(tmp_path, form, content):
    (tree(tmp_path / "in", "ant", "cow") / "bee").mkdir()
    if content:
        write(tmp_path / "in/bee" / content, b"")
    source = wrapped(tmp_path / "in", form)
    with pytest.raises(InputError, match="hold no images: 'bee'"):
        pack("image-folder", [source], tmp_path / "out")
    dataset = pack("image-folder", [source, tree(tmp_path / "full", "ant", "bee", "cow")], tmp_path / "out")
    assert labelled(dataset) == {"ant": 0, "cow": 2}


def test_a_class_that_a_zip_knows_only_by_its_litter_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as zipped:
        for name in ("ant/a.jpg", "bee/.DS_Store", "cow/a.jpg", "__MACOSX/ant/._a.jpg"):
            zipped.writestr(name, IMAGE)
    with pytest.raises(InputError, match=r"hold no images: 'bee'\."):
        pack("image-folder", [tmp_path / "in.zip"], tmp_path / "out")


@pytest.mark.parametrize("other", ["Sea_Lion", "sea lion", "sea-lion", "sealion", "sea_lion "])
def test_domains_must_spell_their_classes_alike(tmp_path, other):
    sources = [tree(tmp_path / "train", "ant", "sea_lion"), tree(tmp_path / "caps", "ant", other)]
    with pytest.raises(InputError, match="spell classes differently") as refusal:
        pack("image-folder", sources, tmp_path / "out")
    assert repr(other) in str(refusal.value)
    assert "'sea_lion'" in str(refusal.value)

    classes = write(tmp_path / "classes.json", json.dumps(["ant", "sea_lion", other]).encode())
    (doubt,) = pack("image-folder", sources, tmp_path / "out", classes=classes).doubts
    assert repr(other) in doubt


def test_a_first_class_without_images_may_be_a_title(tmp_path, capsys):
    classes = write(tmp_path / "classes.txt", b"My insects\nant\nbee")
    pack("image-folder", [tree(tmp_path / "in", "ant", "bee")], tmp_path / "out", classes=classes)
    assert "'My insects'\nThat is the file's first line" in capsys.readouterr().err


def test_names_that_may_be_one_class_are_noted(tmp_path, capsys):
    pack("image-folder", [tree(tmp_path / "a", "ant", "bee"), tree(tmp_path / "b", "ants", "bee")], tmp_path / "out")
    assert "No domain has all 3 classes. Check that these are different classes: ant, ants\n" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["Train", "TRAIN", "Training"])
def test_the_training_split_in_any_case(tmp_path, name):
    sources = [tree(tmp_path / folder, "ant", "bee") for folder in (name, "constraints")]
    dataset = pack("image-folder", sources, tmp_path / "out")
    assert (dataset.training_part().name, dataset.default_parts(), dataset.doubts) == (name, ["constraints"], [])
    with pytest.raises(InputError, match="would both be the training split"):
        pack("image-folder", [f"train={sources[0]}"], tmp_path / "out", name=dataset.name)


def test_a_name_like_the_training_splits_is_noted(tmp_path, capsys):
    pack("image-folder", [tree(tmp_path / name, "ant", "bee") for name in ("seg_train", "seg_test")], tmp_path / "out")
    assert "'seg_train' counts as a test domain" in capsys.readouterr().err


def test_a_run_warns_of_a_training_split_that_was_stored_as_a_domain_and_packing_again_mends_it(lab):
    packed = builders.image_folder(lab.path / "d", domains=["Train", "day"])
    old = stored_by_an_earlier_release(packed, lambda manifest: manifest["parts"][0].update(training=False))
    assert old.default_parts() == ["Train", "day"]
    assert "did not record" in old.class_order
    grid = {"dataset": old.location, "methods": ["source"]}
    for said in (lab.run("--dry-run", **grid).out, lab.run(**grid).err, deyo("resume", lab.out).err):
        assert said.count("'Train' counts as a test domain") == 1
    assert builders.image_folder(lab.path / "d", domains=["Train", "day"]).manifest == packed.manifest


def test_pack_ends_with_the_first_and_last_classes(tmp_path):
    few = deyo("pack", "image-folder", tree(tmp_path / "few", "dog", "cat"), "--out", tmp_path / "a")
    assert few.out.endswith("Labels follow sorted folder names: 0 = cat, 1 = dog\n")
    classes = write(tmp_path / "mine.txt", "\n".join(["dog", *"abcdef", "cat"]).encode())
    many = deyo("pack", "image-folder", tmp_path / "few", "--classes", classes, "--out", tmp_path / "b")
    assert many.out.endswith("follow --classes mine.txt: 0 = dog, 1 = a, 2 = b, ..., 5 = e, 6 = f, 7 = cat\n")


def test_a_label_of_minus_one_is_named_by_any_kind_and_in_a_stored_index(tmp_path):
    manifest = Manifest(kind="new", name="new", classes=["a", "b"], model_outputs=2)
    samples = [Sample("clean", str(label), label, IMAGE, f"row {label}") for label in (-1, 0, 2)]
    with pytest.raises(InputError, match=r"row -1 has the label -1\..*\n  row 2 has the label 2"):
        write_dataset(Contents(manifest, samples), tmp_path / "out", 1)

    dataset = write_dataset(Contents(manifest, samples[1:2]), tmp_path / "out", 1)
    path = tmp_path / "out/clean/index.parquet"
    index = replace(PartIndex.from_bytes(path.read_bytes()), labels=np.array([-1]))
    path.write_bytes(index.to_bytes())
    with pytest.raises(InputError, match=r"index\.parquet has the label -1"):
        dataset.index(replace(dataset.parts[0], digest=index.digest()))


@pytest.mark.parametrize(
    ("corruptions", "options", "name", "doubted"),
    [
        (["fog_3d", "near_focus"], {}, "imagenet-3dcc", False),
        (["rain"], {}, "imagenet-other-corruptions", False),
        (["Gaussian Noise", "spatter"], {}, "imagenet-c", False),
        (["fog", "fog_3d"], {}, "imagenet-c", True),
        (["fog", "fog_3d"], {"name": "foggy"}, "foggy", False),
    ],
)
def test_other_corruptions_do_not_pass_for_imagenet_c(tmp_path, corruptions, options, name, doubted):
    for corruption in corruptions:  # One archive at a time.
        source = tree(tmp_path / corruption, f"5/{WNIDS[0]}")
        dataset = pack("imagenet-c", [source], tmp_path / "out", **options)
    assert dataset.name == name
    assert ["fog_3d" in doubt for doubt in dataset.doubts] == ([True] if doubted else [])


def test_imagenet_c_bar_is_numbered_by_strength_and_not_cropped_again(tmp_path):
    images = {strength: picture(i, size=224) for i, strength in enumerate(["1.00", "2.00", "9.00", "10.00"])}
    for strength, image in images.items():
        write(tmp_path / f"in/inverse_sparkles/{strength}/{WNIDS[0]}/a.JPEG", encoded(image, "BMP"))
    dataset = pack("imagenet-c", [tmp_path / "in"], tmp_path / "out")
    assert (dataset.name, [part.severity for part in dataset.parts]) == ("imagenet-c-bar", [1, 2, 4, 5])
    seen = pixels(dataset, dataset.part("inverse_sparkles", 5), dataset.preprocessing(model(224, 0.875), {}))
    assert np.array_equal(seen[0].permute(1, 2, 0), images["10.00"])
    with pytest.raises(InputError, match="name the severity folders 1 to 5"):
        pack("imagenet-c", [tree(tmp_path / "other", f"sparkles/1.23/{WNIDS[0]}")], tmp_path / "refused")


@pytest.mark.parametrize(
    ("kind", "size", "note"),
    [
        ("imagenet-c", (640, 480), "for example 640x480. A model that takes 224 px sees only their centre"),
        ("imagenet-c", 64, "for example 64x64. A model that takes 224 px gets them enlarged"),
        ("imagenet-c", 224, None),
        ("image-folder", 224, "set `crop_pct: 1`"),
        ("image-folder", 256, None),
    ],
)
def test_images_of_a_surprising_size_are_noted(tmp_path, capsys, kind, size, note):
    write(tmp_path / f"in/fog/5/{WNIDS[0]}/a.JPEG", encoded(picture(0, size=size)))
    pack(kind, [tmp_path / "in"], tmp_path / "out")
    said = capsys.readouterr().err
    assert note in said if note else " px" not in said


def test_a_cifar_array_of_one_severity_is_refused_or_doubted(tmp_path):
    labels = np.random.RandomState(0).randint(0, 10, 200)
    np.save(tmp_path / "labels.npy", labels)
    np.save(tmp_path / "fog.npy", np.zeros((200, 32, 32, 3), np.uint8))
    with pytest.raises(InputError, match=r"fog\.npy is not five severities of the same 40 images"):
        pack("cifar-c", [tmp_path / "fog.npy", tmp_path / "labels.npy"], tmp_path / "out")

    manifest = Manifest(kind="cifar-c", name="cifar10-c", classes=list("0123456789"), model_outputs=10)
    fifths = [Sample("fog", "00000", severity, IMAGE, "fog.npy", severity) for severity in range(1, 6)]
    (doubt,) = write_dataset(Contents(manifest, fifths), tmp_path / "out", 1).doubts
    assert "one severity that was cut in five" in doubt
    (tmp_path / "out/fog-1/index.parquet").unlink()
    assert Dataset.open(tmp_path / "out").doubts == []  # The other parts can still be run.
