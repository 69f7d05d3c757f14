"""Which part a source becomes, and whether it is trained on, held out or streamed."""

from functools import partial

import pytest

from pipeline.data.dataset import Dataset
from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.data.builders import write
from tests.pipeline.lab import deyo
from tests.pipeline.packing.material import IMAGE, stored_by_an_earlier_release, tree

KINDS = ("image-folder", "list", "parquet", "webdataset")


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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("names", "trained_on", "streamed"),
    [
        ("train_set test_set", 4, ["test_set"]),
        ("train_list validation_list", 4, ["validation_list"]),
        ("SegTrain seg_val seg_test", 4, ["seg_test"]),
        ("art_train photo-training art_test", 8, ["art_test"]),
        ("trainlist01 sketch_crossval testlist01", 4, ["testlist01"]),
        ("train_east val_east test_west", 4, ["test_west"]),
        ("train_east train_west val_east sketch", 8, ["sketch"]),
        ("train_v2 test_track", 4, ["test_track"]),
        ("trainval constraints pretrained", 4, ["constraints", "pretrained"]),
    ],
)
def test_one_rule_knows_a_split_by_its_name(tmp_path, kind, names, trained_on, streamed):
    dataset = pack(kind, [source_of(kind, tmp_path, name) for name in names.split()], tmp_path / "out")
    assert (dataset.training_part().size, dataset.default_parts(), dataset.notices) == (trained_on, streamed, [])


def with_domains(root, name, domains=("photo", "sketch")):
    lines = source_of("list", root, name).read_text().replace(" ", ",").splitlines()
    rows = [f"{line},{domain}" for line, domain in zip(lines, domains * 2, strict=True)]
    return write(root / f"{name}.csv", "\n".join(["path,label,domain", *rows]).encode())


def test_a_column_of_domains_leaves_a_file_the_split_in_its_name(tmp_path):
    listed = partial(with_domains, tmp_path)
    dataset = pack("list", [listed(f"{split}_labels") for split in ("train", "val", "test")], tmp_path / "out")
    assert dataset.training_part().size == 4
    assert {name: dataset.part(name).size for name in dataset.default_parts()} == {"photo": 2, "sketch": 2}
    with pytest.raises(InputError, match="both training and testing"):
        pack("list", [listed("train_and_test"), listed("more")], tmp_path / "both")
    with pytest.raises(InputError, match="'train_station' may be"):
        pack("list", [listed("train_station"), listed("airport")], tmp_path / "doubt")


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


@pytest.mark.parametrize("kind", KINDS)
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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("names", ["train_station airport", "train TrainStation test", "val_gardena zermatt"])
def test_a_name_that_only_may_be_a_split_is_asked_about(tmp_path, kind, names):
    with pytest.raises(InputError, match=r"(?i)'(train_?station|val_gardena)' may be the \w+ split.*NAME=PATH"):
        pack(kind, [source_of(kind, tmp_path, name) for name in names.split()], tmp_path / "out")


def test_so_is_the_name_of_a_folder_of_parquet_files_or_of_a_shard(tmp_path):
    for name in ("train_station", "airport"):
        write(tmp_path / f"parquet/{name}/photo.parquet", source_of("parquet", tmp_path, name).read_bytes())
        write(tmp_path / f"webdataset/{name}-0.tar", (source_of("webdataset", tmp_path, name) / "0.tar").read_bytes())
    for kind in ("parquet", "webdataset"):
        with pytest.raises(InputError, match=r"'train_station.*' may be the train split"):
            pack(kind, [tmp_path / kind], tmp_path / "out")
    named = [f"{name}={tmp_path}/parquet/{folder}" for name, folder in (("rail", "train_station"), ("air", "airport"))]
    assert pack("parquet", named, tmp_path / "out").default_parts() == ["rail", "air"]


def test_a_column_of_test_domains_may_hold_such_names(tmp_path):
    source = with_domains(tmp_path, "places", ["train_station", "airport"])
    with pytest.raises(InputError, match="test=PATH"):
        pack("list", [source], tmp_path / "out")
    dataset = pack("list", [f"test={source}"], tmp_path / "out")
    assert (dataset.default_parts(), dataset.training_part()) == (["train_station", "airport"], None)
    assert dataset.notices == []
    old = stored_by_an_earlier_release(dataset, lambda manifest: manifest["parts"][0].update(training=True))
    assert [notice.code for notice in old.notices] == ["domain_taken_for_training"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("later", ["test", "sketch"])
def test_a_validation_split_that_was_packed_alone_is_held_out_once_there_is_more(tmp_path, kind, later):
    val, train, more = (source_of(kind, tmp_path, name) for name in ("pets_val", "train", later))
    for source in (val, f"train={train}"):
        assert pack(kind, [source], tmp_path / "out", name="toy").default_parts() == ["clean"]
    dataset = pack(kind, [f"{later}={more}"], tmp_path / "out", name="toy")
    assert (dataset.default_parts(), dataset.manifest.held_out, dataset.notices) == ([later], ["clean"], [])


def test_a_training_split_stays_one_when_it_is_corrupted(tmp_path):
    clean = builders.image_folder(tmp_path / "clean", ["train_east", "test_west"], per_class=1)
    deyo("corrupt", clean.location, "--out", tmp_path / "out", "--corruption", "contrast", "--in-process")
    made = Dataset.open(tmp_path / "out")
    assert (made.training_part().name, made.default_parts(), made.notices) == ("train_east", ["contrast"], [])
