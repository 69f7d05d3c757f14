from importlib.resources import files

import pytest

from pipeline.errors import InputError
from pipeline.packing.imagenet import wnids
from pipeline.packing.kinds import image_folder, pack
from pipeline.packing.labels import Choices
from tests.pipeline.data.builders import WNIDS, archive, class_folders, encoded, picture, write
from tests.pipeline.data.reading import labelled

IMAGE = encoded(picture(0, size=8))


def packed(tmp_path, folders, top="images", file="a.jpg", **options):
    for folder in folders:
        write(tmp_path / top / str(folder) / file, IMAGE)
    return pack("image-folder", [tmp_path / top], tmp_path / "out", **options)


def test_own_classes(tmp_path):
    dataset = packed(tmp_path, ["dog", "Zebra", "cat"], class_order="torchvision")
    assert (dataset.name, dataset.classes, dataset.model_outputs) == ("images", ["Zebra", "cat", "dog"], 3)
    assert (dataset.kept_logits, dataset.groups, dataset.default_parts()) == (None, [], ["clean"])
    assert (dataset.part("clean", 5).severity, dataset.parts[0].full_size) == (None, None)


@pytest.mark.parametrize(
    ("file", "name", "full_size"),
    [
        ("ILSVRC2012_val_00000293.JPEG", "imagenet-val", 50_000),
        ("sketch_12.JPEG", "imagenet-sketch", 50_889),
        ("mine.jpg", "images", None),
    ],
)
def test_three_of_imagenets_classes(tmp_path, file, name, full_size):
    dataset = packed(tmp_path, WNIDS, file=file)
    assert (dataset.name, dataset.parts[0].full_size, dataset.model_outputs) == (name, full_size, 1000)
    assert list(labelled(dataset).values()) == [0, 303, 999]
    assert dataset.kept_logits is None


@pytest.mark.parametrize("stranger", ["n00000000", "misc"])
def test_an_unknown_class_among_imagenets_is_refused(tmp_path, stranger):
    with pytest.raises(InputError, match=f"not a class of imagenet: unknown class {stranger!r}"):
        packed(tmp_path, [*WNIDS, stranger])


@pytest.mark.parametrize("letter", "ra")
def test_logits_are_cut_for_r_and_a(tmp_path, letter):
    dataset = packed(tmp_path, wnids(f"imagenet-{letter}"))
    indices = (files("timm.data") / f"_info/imagenet_{letter}_indices.txt").read_text().split()
    assert (dataset.name, dataset.model_outputs) == (f"imagenet-{letter}", 1000)
    assert dataset.kept_logits == list(map(int, indices))
    assert list(labelled(dataset).values()) == list(range(200))


@pytest.mark.parametrize("options", [{"top": "imagenet-r"}, {"name": "imagenet-r"}])
def test_a_few_classes_of_r_are_known_by_name(tmp_path, options):
    dataset = packed(tmp_path, wnids("imagenet-r")[5:7], **options)
    assert (len(dataset.kept_logits), list(labelled(dataset).values())) == (200, [5, 6])


@pytest.mark.parametrize(
    ("file", "is_v2"), [(f"{'0a' * 20}.jpeg", True), ("ILSVRC2012_val_00000002.JPEG", False), ("mine.jpg", False)]
)
def test_v2_is_known_by_its_thousand_numbers_and_its_file_names(tmp_path, file, is_v2):
    for number in range(1000):
        write(tmp_path / f"{number}/{file}", b"")
    if not is_v2:
        with pytest.raises(InputError, match="--class-order natural"):
            pack("image-folder", [tmp_path], tmp_path / "out")
    contents = image_folder.read([str(tmp_path)], Choices(class_order=None if is_v2 else "natural"))
    assert (contents.manifest.name == "imagenet-v2", contents.manifest.classes == wnids()) == (is_v2, is_v2)
    assert {sample.key: sample.label for sample in contents.samples} == {f"{n}/{file}": n for n in range(1000)}


def test_v2s_folders_are_class_numbers(tmp_path):
    folders = [2, 10, 999]
    dataset = packed(tmp_path, folders, "imagenetv2-top-images-format-val")
    assert (dataset.name, dataset.classes) == ("imagenet-v2", wnids())
    assert list(labelled(dataset).items()) == [(str(number), number) for number in folders]


def test_other_numbered_folders_are_their_labels_or_refused(tmp_path):
    assert labelled(packed(tmp_path / "a", range(10))) == {str(number): number for number in range(10)}
    with pytest.raises(InputError, match="leaves their labels open"):
        packed(tmp_path / "b", [2, 5, 9])


def test_three_hospitals_one_of_which_lacks_a_class(tmp_path):
    west = class_folders(tmp_path / "scans/St. Éloi", ["benign", "normal", "tumour"])
    east = class_folders(tmp_path / "scans/east", ["benign", "tumour"])
    north = archive(class_folders(tmp_path / "n", ["normal", "tumour"]), tmp_path / "scans/north.tar.gz", "x", "gz")
    dataset = pack("image-folder", [west, east, north, f"train={tmp_path / 'n'}"], tmp_path / "out")
    assert (dataset.default_parts(), dataset.training_part().name) == (["St. Éloi", "east", "north"], "train")
    assert labelled(dataset, dataset.part("east")) == {"benign": 0, "tumour": 2}
    assert labelled(dataset, dataset.part("north")) == {"normal": 1, "tumour": 2}


def test_domains_need_different_names(tmp_path):
    sources = [class_folders(tmp_path / site / "test") for site in "ab"]
    with pytest.raises(InputError, match=r"both be the domain 'test'.*NAME=PATH"):
        pack("image-folder", sources, tmp_path / "out")


def test_the_models_own_class_order(tmp_path):
    classes = write(tmp_path / "classes.txt", b"dog\nfox\ncat\n")
    dataset = packed(tmp_path, ["cat/indoors", "dog"], classes=classes)
    assert (labelled(dataset), dataset.model_outputs) == ({"dog": 0, "cat": 2}, 3)
    with pytest.raises(InputError, match=r"unknown class 'foxes'\. Did you mean 'fox'"):
        packed(tmp_path, ["foxes"], classes=classes)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/cat", "test/cat"], "folders inside folders"),
        (["cat", "dog", "."], r"a\.jpg in .* lies in no class folder"),
        (["."], "lies in no class folder"),
        (["cat"], "one class only"),
    ],
)
def test_a_layout_that_leaves_the_labels_open_is_refused(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        packed(tmp_path, folders)
