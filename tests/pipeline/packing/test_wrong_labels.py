"""Sources that could put a label on the wrong class, or pass for a benchmark that they are not."""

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


@pytest.mark.parametrize("name", ["Train", "TRAIN", "Training"])
def test_the_training_split_in_any_case(tmp_path, name):
    sources = [tree(tmp_path / folder, "ant", "bee") for folder in (name, "constraints")]
    dataset = pack("image-folder", sources, tmp_path / "out")
    assert (dataset.training_part().name, dataset.default_parts(), dataset.notices) == (name, ["constraints"], [])
    with pytest.raises(InputError, match="would both be the training split"):
        pack("image-folder", [f"train={sources[0]}"], tmp_path / "out", name=dataset.name)


def source_of(kind, root, name):
    """Two images of each of two classes, in a source of this name."""
    folder = builders.class_folders(root / name, ["ant", "bee"], per_class=2, size=8, seed=sum(name.encode()))
    images, labels = sorted(folder.glob("*/*")), [0, 0, 1, 1]
    if kind == "list":
        lines = (f"{image.relative_to(root)} {label}\n" for image, label in zip(images, labels, strict=True))
        return write(root / f"{name}.txt", "".join(lines).encode())
    if kind == "parquet":
        return builders.parquet(root / f"{name}.parquet", [(i.name, i.read_bytes()) for i in images], labels)
    if kind == "webdataset":
        for image, label in zip(images, labels, strict=True):
            write(image.with_suffix(".cls"), b"%d" % label)
        builders.archive(folder, folder / "0.tar", name)
    return folder


@pytest.mark.parametrize("kind", ["image-folder", "list", "parquet", "webdataset"])
@pytest.mark.parametrize(
    ("names", "trained_on", "streamed"),
    [
        ("train_set test_set", 4, ["test_set"]),
        ("train_list validation_list", 4, ["validation_list"]),
        ("SegTrain seg_val seg_test", 4, ["seg_test"]),
        ("art_train photo-training art_test", 8, ["art_test"]),
        ("trainlist01 sketch_crossval testlist01", 4, ["testlist01"]),
        ("trainval constraints pretrained", 4, ["constraints", "pretrained"]),
    ],
)
def test_one_rule_knows_a_split_by_its_name(tmp_path, kind, names, trained_on, streamed):
    dataset = pack(kind, [source_of(kind, tmp_path, name) for name in names.split()], tmp_path / "out")
    assert (dataset.training_part().size, dataset.default_parts(), dataset.notices) == (trained_on, streamed, [])


def test_a_column_of_domains_leaves_a_file_the_split_in_its_name(tmp_path):
    def listed(name):
        lines = source_of("list", tmp_path, name).read_text().replace(" ", ",").splitlines()
        rows = [f"{line},{domain}" for line, domain in zip(lines, ["photo", "sketch"] * 2, strict=True)]
        return write(tmp_path / f"{name}.csv", "\n".join(["path,label,domain", *rows]).encode())

    dataset = pack("list", [listed(f"{split}_labels") for split in ("train", "val", "test")], tmp_path / "out")
    assert dataset.training_part().size == 4
    assert {name: dataset.part(name).size for name in dataset.default_parts()} == {"photo": 2, "sketch": 2}
    with pytest.raises(InputError, match="both training and testing"):
        pack("list", [listed("train_and_test"), listed("more")], tmp_path / "both")


@pytest.mark.parametrize(
    ("files", "streamed"),
    [
        ("train/part-00000-aa11.snappy test/part-00000-bb22.snappy test/part-00001-bb22.snappy", {"test": 8}),
        ("train-00000 test-00000 test-00001", {"test": 8}),
        ("train/photo test/photo test/sketch", {"photo": 4, "sketch": 4}),
    ],
)
def test_parquet_files_take_their_split_from_their_folder_too(tmp_path, files, streamed):
    for number, name in enumerate(files.split()):
        write(tmp_path / f"in/{name}.parquet", source_of("parquet", tmp_path, str(number)).read_bytes())
    dataset = pack("parquet", [tmp_path / "in"], tmp_path / "out")
    assert dataset.training_part().size == 4
    assert {name: dataset.part(name).size for name in dataset.default_parts()} == streamed


@pytest.mark.parametrize("kind", ["list", "parquet"])
def test_splits_in_a_column_of_another_name_are_not_ignored(tmp_path, kind):
    source, cells = source_of("list", tmp_path, "all"), ["train", "Test"] * 2
    rows = [line.split() for line in source.read_text().splitlines()]
    if kind == "list":
        source.write_text("path,label,data set\n" + "\n".join(",".join([*row, cells.pop(0)]) for row in rows))
    else:
        images = [(path, (tmp_path / path).read_bytes()) for path, _ in rows]
        source = builders.parquet(tmp_path / "all.parquet", images, [0, 0, 1, 1], **{"data set": cells})
    with pytest.raises(InputError, match=r"--column .?split=data.set"):
        pack(kind, [source], tmp_path / "out")
    assert pack(kind, [source], tmp_path / "out", columns=["split=data set"]).training_part().size == 2
    assert pack(kind, [source], tmp_path / "whole", columns=["split="]).parts[0].size == 4


def test_a_stored_validation_split_that_all_streams_is_noticed(tmp_path):
    dataset = pack("image-folder", [source_of("image-folder", tmp_path, n) for n in ("val", "test")], tmp_path / "out")
    (notice,) = stored_by_an_earlier_release(dataset, lambda manifest: manifest["held_out"].clear()).notices
    assert notice.code == "validation_split_streamed"


def test_a_class_order_makes_some_of_imagenets_validation_classes_a_dataset_of_their_own(tmp_path):
    source = builders.class_folders(tmp_path / "in", WNIDS, 1, size=8, name="ILSVRC2012_val_{:08d}.JPEG")
    assert pack("image-folder", [source], tmp_path / "all").model_outputs == 1000
    assert pack("image-folder", [source], tmp_path / "some", class_order="torchvision").model_outputs == 3


@pytest.mark.parametrize("kind", ["image-folder", "list", "parquet", "webdataset"])
def test_a_training_split_that_is_streamed_alone_is_not_averaged_with_a_later_test_split(tmp_path, kind):
    train, test = (source_of(kind, tmp_path, name) for name in ("train", "test"))
    assert pack(kind, [train], tmp_path / "out", name="toy").default_parts() == ["clean"]
    with pytest.raises(InputError, match="train=PATH"):
        pack(kind, [f"test={test}"], tmp_path / "out", name="toy")


def test_a_name_for_both_training_and_testing_is_refused(tmp_path):
    with pytest.raises(InputError, match="'test_from_train' is named for both"):
        pack(
            "image-folder", [tree(tmp_path / name, "ant", "bee") for name in ("test_from_train", "b")], tmp_path / "out"
        )


def test_pack_says_how_many_images_went_into_each_part(tmp_path):
    sources = [tree(tmp_path / "train", "ant", "bee", "cow"), tree(tmp_path / "val", "ant"), tmp_path / "test"]
    write(tree(sources[2], "ant") / "bee/b.jpe", IMAGE)
    assert deyo("pack", "image-folder", *sources, "--out", tmp_path / "out").out.splitlines()[1:4] == [
        "  train: 3 images (the training split)",
        "  val: 1 image (streamed only if a grid names it)",
        "  test: 2 images",
    ]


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
    assert (dataset.notices, "fog_3d" in dataset.manifest.held_out) == ([], doubted)
    old = stored_by_an_earlier_release(dataset, lambda manifest: manifest.update(held_out=[]))
    assert ["fog_3d" in doubt.text for doubt in old.notices] == ([True] if doubted else [])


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
        ("imagenet-c", 224, None),
        ("image-folder", 224, "set `crop_pct: 1`"),
        ("image-folder", 256, None),
    ],
)
def test_images_that_may_be_cropped_already_are_noted(tmp_path, capsys, kind, size, note):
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
    (doubt,) = write_dataset(Contents(manifest, fifths), tmp_path / "out", 1).notices
    assert doubt.code == "one_severity_cut_in_five"
    (tmp_path / "out/fog-1/index.parquet").unlink()
    assert Dataset.open(tmp_path / "out").notices == []  # The other parts can still be run.
