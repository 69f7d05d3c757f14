"""One root of domains, and sources that are given to the wrong kind."""

import shlex

import numpy as np
import pytest

from pipeline.errors import InputError
from pipeline.packing.kinds import KINDS, pack
from tests.pipeline.data import builders
from tests.pipeline.data.builders import write
from tests.pipeline.data.reading import labelled
from tests.pipeline.packing.material import IMAGE, tree


@pytest.mark.parametrize("archived", [False, True])
def test_one_root_of_domains_packs_as_its_folders_do(tmp_path, archived):
    root = tmp_path / "pacs"
    for seed, (domain, classes) in enumerate({"art": "abc", "photo": "bc", "train": "abc"}.items()):
        builders.class_folders(root / domain, classes, per_class=1, seed=seed)
    expected = pack("image-folder", sorted(root.iterdir()), tmp_path / "expected")
    source = builders.archive(root, tmp_path / "pacs.tar", "kfold") if archived else root
    dataset = pack("image-folder", [source], tmp_path / "out")
    assert (dataset.name, set(dataset.parts)) == ("pacs", set(expected.parts))
    assert (sorted(dataset.default_parts()), labelled(dataset, dataset.part("photo"))) == (
        ["art", "photo"],
        {"b": 1, "c": 2},
    )


@pytest.mark.parametrize(("classes", "parts"), [("cat\ndog", ["clean"]), ("in\nout", ["cat", "dog"])])
def test_the_list_of_classes_says_which_level_they_are(tmp_path, classes, parts):
    source = tree(tmp_path / "in", "cat/in", "cat/out", "dog/in", "dog/out")
    dataset = pack("image-folder", [source], tmp_path / "out", classes=write(tmp_path / "c.txt", classes.encode()))
    assert dataset.default_parts() == parts


@pytest.mark.parametrize(
    "folders",
    [
        "cat/train cat/test dog/train dog/test",
        "cat/tabby cat/persian dog/pug dog/husky",
        "1/cat 1/dog 2/cat 2/dog",
        "art/train/cat art/test/cat photo/train/dog photo/test/dog",
    ],
)
def test_other_nested_folders_are_not_taken_for_domains(tmp_path, folders):
    with pytest.raises(InputError, match="folders inside folders"):
        pack("image-folder", [tree(tmp_path / "in", *folders.split())], tmp_path / "out")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    home = tmp_path_factory.mktemp("sources")
    for name in ("flat/a.jpg", "flat/b.jpg", "shards/a.jpg", "shards/b.jpg"):
        write(home / name, IMAGE)
    write(home / "shards/a.cls", b"1")
    write(home / "shards/b.cls", b"0")
    (home / "cifar").mkdir()
    np.save(home / "cifar/labels.npy", [0] * 5)
    np.save(home / "cifar/fog.npy", np.zeros((5, 32, 32, 3), np.uint8))
    return {
        "list": write(home / "flat/my labels.csv", b"path,label\na.jpg,cat\nb.jpg,dog"),
        "parquet": builders.parquet(home / "a.parquet", [("a.jpg", IMAGE)] * 2, [0, 1]),
        "image-folder": builders.class_folders(home / "pets", per_class=1),
        "imagenet-c": builders.archive(builders.imagenet_c_tree(home / "c", per_class=1), home / "c.tar"),
        "webdataset": builders.archive(home / "shards", home / "val.tar"),
        "cifar-c": home / "cifar",
    }


@pytest.mark.parametrize("right", ["list", "parquet", "image-folder", "imagenet-c", "webdataset", "cifar-c"])
def test_a_source_given_to_the_wrong_kind_is_told_the_right_one(sources, tmp_path, right):
    assert pack(right, [sources[right]], tmp_path / "right").parts
    for kind in set(KINDS) - {right, "digits", "letters", "unlabelled"}:
        with pytest.raises(InputError) as refusal:
            pack(kind, [sources[right]], tmp_path / "out")
        assert f"  deyo pack {right} {shlex.quote(str(sources[right]))} --out" in str(refusal.value), kind
        assert "ownload" not in str(refusal.value), kind


def test_flat_folders_and_packed_datasets_are_told_what_to_do(sources, tmp_path):
    flat = write(tmp_path / "val/ILSVRC2012_val_00000001.JPEG", IMAGE).parent
    write(tree(tmp_path / "kaggle", "train", "test") / "train.csv", b"")
    for source, advice in [
        (tmp_path / "kaggle", r"look like splits.*\n  deyo pack list .*kaggle/train\.csv"),
        (sources["list"].parent, r"deyo pack list '.*my labels\.csv' --out"),
        (flat, "deyo pack list LABELS_FILE --root .*val --out"),
        (builders.image_folder(tmp_path / "packed").location, "a packed dataset already"),
    ]:
        with pytest.raises(InputError, match=advice):
            pack("image-folder", [source], tmp_path / "out")
