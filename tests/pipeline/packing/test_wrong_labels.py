"""Sources that could put a label on the wrong class."""

import json
import shutil
import unicodedata
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from timm.data.readers.reader_image_folder import find_images_and_targets
from torchvision.datasets import ImageFolder

from pipeline.data.dataset import Dataset
from pipeline.data.index import PartIndex
from pipeline.data.manifest import Manifest
from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from pipeline.packing.shards import Sample
from pipeline.packing.staging import Contents, write_dataset
from tests.pipeline.data import builders
from tests.pipeline.data.builders import WNIDS, write
from tests.pipeline.data.reading import labelled
from tests.pipeline.lab import deyo
from tests.pipeline.packing.material import IMAGE, stored_by_an_earlier_release, tree


def wrapped(root, form):
    """Unlike `builders.archive`, this keeps empty folders."""
    return root if form == "folder" else shutil.make_archive(root, form, root.parent, root.name)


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
    assert [notice.code for notice in old.notices] == ["open_class_order"] * doubts
    assert pack("image-folder", [source], tmp_path / "out").notices == []


@pytest.mark.parametrize(
    "folders",
    [
        ["éléphant", "girafe", "lion"],
        [unicodedata.normalize("NFD", "café"), "tea"],
        ["ant", "bee/hive", "cow"],
        ["ant", "ant/more", "bee/x/y", "bee/z"],
        ["bus", "train", "train/night"],
    ],
)
def test_labels_are_those_of_torchvisions_image_folder(tmp_path, folders):
    source = tree(tmp_path / "in", *folders)
    dataset = pack("image-folder", [source], tmp_path / "out")
    assert dataset.index(dataset.parts[0]).labels.tolist() == ImageFolder(source).targets
    assert dataset.notices == []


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
    with pytest.raises(InputError, match="is spelled") as refusal:
        pack("image-folder", sources, tmp_path / "out")
    assert repr(other) in str(refusal.value)
    assert "'sea_lion'" in str(refusal.value)

    classes = write(tmp_path / "classes.json", json.dumps(["ant", "sea_lion", other]).encode())
    dataset = pack("image-folder", sources, tmp_path / "out", classes=classes)
    assert (labelled(dataset, dataset.part("caps")), dataset.notices) == ({"ant": 0, other: 2}, [])
    (doubt,) = stored_by_an_earlier_release(dataset, lambda manifest: manifest["classes"].sort()).notices
    assert repr(other) in doubt.text


def test_a_first_class_without_images_may_be_a_title(tmp_path):
    source, classes = tree(tmp_path / "in", "ant", "bee"), ["My insects", "ant", "bee"]
    with pytest.raises(InputError, match="'My insects', which looks like a heading"):
        pack("image-folder", [source], tmp_path / "out", classes=write(tmp_path / "c", "\n".join(classes).encode()))
    dataset = pack(
        "image-folder", [source], tmp_path / "out", classes=write(tmp_path / "c", json.dumps(classes).encode())
    )
    assert labelled(dataset) == {"ant": 1, "bee": 2}


@pytest.mark.parametrize(
    ("folders", "difference"),
    [
        (list(map(str, range(12))), "label 2 is '10' in torchvision's order and '2' in timm's"),
        (["table", "The_Tower", "tiger"], "label 0 is 'The_Tower' in torchvision's order and 'table' in timm's"),
        (["class1", "class2", "class10"], "label 1 is 'class10'"),
        (["bus_stop", "busZone", "car"], "label 0 is 'busZone'"),
    ],
)
def test_where_the_usual_sorts_disagree_the_user_chooses(tmp_path, folders, difference):
    source = tree(tmp_path / "in", *folders)
    refusal = deyo("pack", "image-folder", source, "--out", tmp_path / "out")
    assert (refusal.code, difference in refusal.err, "--class-order" in refusal.err) == (2, True, True)
    theirs = {"torchvision": ImageFolder(source).class_to_idx, "natural": find_images_and_targets(str(source))[1]}
    for order, labels in theirs.items():
        ended = deyo("pack", "image-folder", source, "--out", tmp_path / order, "--class-order", order)
        assert f"Labels follow --class-order {order}" in ended.out
        dataset = Dataset.open(tmp_path / order)
        assert (labelled(dataset), dataset.notices) == (labels, [])
        old = stored_by_an_earlier_release(dataset, lambda manifest: manifest.update(class_order="sorted folder names"))
        assert (labelled(old), [difference in doubt.text for doubt in old.notices]) == (labels, [True])


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("image-folder", ["--class-order", "timm"], "unknown --class-order"),
        ("image-folder", ["--first-label", "1"], "these are names"),
        ("imagenet-c", ["--class-order", "natural"], "--class-order does not apply"),
        ("imagenet-c", ["--first-label", "0"], "--first-label does not apply"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_refused(tmp_path, kind, flags, message):
    ended = deyo("pack", kind, tree(tmp_path / "in", "ant", "bee"), "--out", tmp_path / "out", *flags)
    assert (ended.code, message in ended.err) == (2, True)


@pytest.mark.parametrize("form", ["zip", "tar", "csv"])
@pytest.mark.parametrize(("encoding", "names"), [("cp932", ["犬", "猫", "鳥"]), ("cp1251", ["кот", "пёс", "ёж"])])
def test_class_names_in_a_windows_code_page_are_refused(tmp_path, form, encoding, names):
    source, stored = tmp_path / f"in.{form}", [name.encode(encoding) for name in names]
    if form == "csv":
        files = [write(tmp_path / f"{number}.jpg", IMAGE).name.encode() for number in range(3)]
        write(source, b"path,label\n" + b"".join(b"%s,%s\n" % row for row in zip(files, stored, strict=True)))
    elif form == "tar":
        builders.archive(tree(tmp_path / "in", *(name.decode(errors="surrogateescape") for name in stored)), source)
    else:  # zipfile writes only ASCII and UTF-8, so the names are put in afterwards.
        marks = [mark * len(name) for mark, name in zip((b"@", b"^", b"~"), stored, strict=True)]
        with zipfile.ZipFile(source, "w") as zipped:
            for mark in marks:
                zipped.writestr(f"pets/{mark.decode()}/a.jpg", IMAGE)
        for mark, name in zip(marks, stored, strict=True):
            write(source, source.read_bytes().replace(b"pets/" + mark, b"pets/" + name))
    with pytest.raises(InputError, match="UTF-8"):
        pack("list" if form == "csv" else "image-folder", [source], tmp_path / "out")


def test_class_names_in_any_script_are_read_from_utf_8(tmp_path):
    source = wrapped(tree(tmp_path / "in", "犬", "猫", "Öl", "кот"), "zip")
    assert pack("image-folder", [source], tmp_path / "out").classes == ImageFolder(tmp_path / "in").classes


def test_a_class_order_makes_some_of_imagenets_validation_classes_a_dataset_of_their_own(tmp_path):
    source = builders.class_folders(tmp_path / "in", WNIDS, 1, size=8, name="ILSVRC2012_val_{:08d}.JPEG")
    assert pack("image-folder", [source], tmp_path / "all").model_outputs == 1000
    assert pack("image-folder", [source], tmp_path / "some", class_order="torchvision").model_outputs == 3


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
