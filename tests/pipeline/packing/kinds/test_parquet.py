import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.data.decoding import encode
from pipeline.errors import InputError
from pipeline.packing.imagenet import wnids
from pipeline.packing.kinds import pack, parquet
from pipeline.packing.labels import Choices
from tests.pipeline.data import builders
from tests.pipeline.data.builders import encoded, picture, write
from tests.pipeline.data.reading import stored

IMAGES = [(f"{i}.jpg", encoded(picture(i, size=8))) for i in range(2)]
NAMES = {"label": ["dog", "cat", "fox"]}


def file(path, images=IMAGES, labels=(1, 0), names=NAMES, **columns):
    return builders.parquet(path, images, list(labels), names, **columns)


def labels_of(dataset):
    index = dataset.index(dataset.parts[0])
    return dict(zip(index.keys.tolist(), index.labels.tolist(), strict=True))


def test_the_classes_come_from_the_metadata_and_the_bytes_are_kept(tmp_path):
    dataset = pack("parquet", [file(tmp_path / "pets/data/test-00000-of-00001.parquet")], tmp_path / "out")
    assert (dataset.name, dataset.classes, dataset.model_outputs) == ("pets", ["dog", "cat", "fox"], 3)
    assert stored(dataset) == {"cat/0.jpg": IMAGES[0][1], "dog/1.jpg": IMAGES[1][1]}
    assert labels_of(dataset) == {"cat/0.jpg": 1, "dog/1.jpg": 0}


@pytest.mark.parametrize(
    ("files", "sizes", "streamed", "note"),
    [
        (["a"], {"clean": 2}, ["clean"], ""),
        (["art", "photo"], {"art": 2, "photo": 2}, ["art", "photo"], ""),
        (["test-0-of-2-1f", "test-1-of-2-e0", "train", "val"], {"test": 4, "train": 2, "validation": 2}, ["test"], ""),
        (["test/0000", "test/0001", "train/0000"], {"test": 4, "train": 2}, ["test"], ""),
        (
            ["art/test", "art/train", "photo/test", "photo/train"],
            {"art": 2, "train": 4, "photo": 2},
            ["art", "photo"],
            "",
        ),
        (["train-00000-of-00001"], {"clean": 2}, ["clean"], "give train=PATH"),
        (["partial-train/0000", "test/0000"], {"train": 2, "test": 2}, ["test"], ""),
        (["a/partial-train/0000", "b/partial-train/0000", "b/test/0000"], {"train": 4, "b": 2}, ["b"], ""),
        (["partial-test/0000"], {"partial-test": 2}, ["partial-test"], ""),
        (["test-1-of-2", "test-2-of-2"], {"test": 4}, ["test"], ""),
    ],
)
def test_files_are_named_after_their_parts(tmp_path, capsys, files, sizes, streamed, note):
    for name in files:
        file(tmp_path / f"in/{name}.parquet")
    dataset = pack("parquet", [tmp_path / "in"], tmp_path / "out")
    assert ({part.name: part.size for part in dataset.parts}, dataset.default_parts()) == (sizes, streamed)
    assert note in capsys.readouterr().err


@pytest.mark.parametrize(
    "files",
    [
        ["test-00000-of-00001", "test-00000-of-00002", "test-00001-of-00002"],
        ["test-00000-of-00001", "test-00001-of-00002"],
        ["test-00000-of-00001-ab", "test-00000-of-00001-cd"],
        ["test-00000-of-00002-ab", "test-00000-of-00002-cd"],
        ["test-00000-of-00001", "test"],
        ["test-00001-of-00002"],
        ["test/0000", "test/0002"],
    ],
)
def test_files_that_would_double_or_lose_images_are_refused(tmp_path, files):
    for name in files:
        file(tmp_path / f"in/{name}.parquet")
    with pytest.raises(InputError, match="not one whole set"):
        pack("parquet", [tmp_path / "in"], tmp_path / "out")


@pytest.mark.parametrize("inside", ["test.parquet", "data/test-00000-of-00001.parquet", "plain_text/test/0000.parquet"])
def test_a_snapshot_in_the_hubs_cache_has_the_datasets_name(tmp_path, inside):
    snapshot = tmp_path / f"hub/datasets--some-lab--pets/snapshots/{'0b' * 20}"
    (snapshot / inside).parent.mkdir(parents=True)
    (snapshot / inside).symlink_to(file(tmp_path / "hub/blobs/1f2e"))
    assert pack("parquet", [snapshot], tmp_path / "out").name == "pets"


def test_a_training_split_can_be_added_and_the_validation_split_stays_held_out(tmp_path):
    pack("parquet", [file(tmp_path / f"{name}.parquet") for name in ("val", "test")], tmp_path / "out")
    dataset = pack("parquet", [f"train={file(tmp_path / 'more.parquet')}"], tmp_path / "out")
    assert (dataset.training_part().size, dataset.default_parts()) == (2, ["test"])


@pytest.mark.parametrize("splits", [("val", "test"), ("test", "val")])
@pytest.mark.parametrize(("name", "streamed"), [("", "test"), ("art=", "art")])
def test_a_validation_split_that_is_packed_on_its_own_is_held_out_too(tmp_path, splits, name, streamed):
    for split in splits:
        dataset = pack("parquet", [f"{name}{file(tmp_path / f'{split}.parquet')}"], tmp_path / "out")
    assert (len(dataset.parts), dataset.default_parts()) == (2, [streamed])


@pytest.mark.parametrize("name", [None, "image.png"])
def test_images_without_names_of_their_own_are_counted(tmp_path, name):
    source = file(tmp_path / "a.parquet", [(name, data) for _, data in IMAGES] * 2, [1, 0, 1, 1])
    assert labels_of(pack("parquet", [source], tmp_path / "out")) == {f"{i:07d}": n for i, n in enumerate([1, 0, 1, 1])}


def test_plain_bytes_and_names_without_metadata(tmp_path):
    pq.write_table(pa.table({"png": [data for _, data in IMAGES], "Class": ["dog", "cat"]}), tmp_path / "a.parquet")
    dataset = pack("parquet", [tmp_path / "a.parquet"], tmp_path / "out")
    assert (dataset.classes, labels_of(dataset)) == (["cat", "dog"], {"0000000": 1, "0000001": 0})


def test_two_columns_of_labels_need_a_choice(tmp_path):
    names = {"fine_label": list("abc"), "coarse_label": ["small", "large"]}
    table = pq.read_table(file(tmp_path / "a.parquet", names=names, coarse_label=[0, 1], domain=["art", "art"]))
    renamed = table.rename_columns({"image": "img", "label": "fine_label"})
    pq.write_table(renamed.replace_schema_metadata(table.schema.metadata), source := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"fine_label, coarse_label.* --column label=NAME"):
        pack("parquet", [source], tmp_path / "out")
    dataset = pack("parquet", [source], tmp_path / "out", columns=["label=fine_label", "group=coarse_label"])
    assert (dataset.classes, dataset.groups, dataset.default_parts()) == (list("abc"), ["large", "small"], ["art"])
    assert dataset.index(dataset.parts[0]).groups.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("cat fox dog elk", [2, 0]),
        ("Hund Katze Fuchs", [0, 1]),
        ("Hund Katze", "lists 2 classes"),
        ("Cat Dog Fox", "in the data"),
    ],
)
def test_the_models_own_classes(tmp_path, classes, expected):
    arguments = "parquet", [file(tmp_path / "a.parquet")], tmp_path / "out"
    classes = write(tmp_path / "classes.txt", classes.replace(" ", "\n").encode())
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            pack(*arguments, classes=classes)
    else:
        by_file = {key.partition("/")[2]: label for key, label in labels_of(pack(*arguments, classes=classes)).items()}
        assert [by_file["1.jpg"], by_file["0.jpg"]] == expected


@pytest.mark.parametrize(("order", "classes"), [(None, ["1", "10", "2"]), ("natural", ["1", "2", "10"])])
def test_the_files_own_order_holds_unless_another_is_asked_for(tmp_path, order, classes):
    source = file(tmp_path / "a.parquet", names={"label": ["1", "10", "2"]})
    dataset = pack("parquet", [source], tmp_path / "out", class_order=order)
    assert (dataset.classes, labels_of(dataset)) == (classes, {"1/1.jpg": 0, "10/0.jpg": classes.index("10")})


def test_all_of_imagenets_classes_in_another_order_are_refused(tmp_path):
    source = file(tmp_path / "a.parquet", names={"label": wnids()[::-1]})
    with pytest.raises(InputError, match="an order of its own"):
        pack("parquet", [source], tmp_path / "out")
    dataset = pack("parquet", [source], tmp_path / "out", class_order="torchvision")
    assert (dataset.classes, list(labels_of(dataset).values())) == (wnids(), [998, 999])


def test_imagenet_rs_wnids_cut_the_logits(tmp_path):
    dataset = pack("parquet", [file(tmp_path / "a.parquet", names={"label": wnids("imagenet-r")})], tmp_path / "out")
    assert (dataset.name, dataset.model_outputs, len(dataset.kept_logits)) == ("imagenet-r", 1000, 200)


@pytest.mark.parametrize(("count", "name"), [(2, "imagenet-r"), (200, None)])
def test_imagenet_r_may_count_all_of_imagenets_classes(tmp_path, count, name):
    labels = [wnids().index(wnid) for wnid in wnids("imagenet-r")[-count:]]
    source = file(tmp_path / "a.parquet", IMAGES[:1] * count, labels, {"label": wnids()})
    dataset = pack("parquet", [source], tmp_path / "out", name=name)
    assert (dataset.name, dataset.classes) == ("imagenet-r", wnids("imagenet-r"))
    assert [dataset.kept_logits[label] for label in labels_of(dataset).values()] == labels


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": [0, -1]}, "row 1 has the label -1.* kept secret"),
        ({"labels": [None, 0]}, "row 0 has the label null"),
        ({"labels": [[0], [1, 2]]}, "row 0 has several values"),
        ({"images": [IMAGES[0], ("b.jpg", None)]}, "row 1 has no bytes"),
        ({"images": [IMAGES[0], ("b.jpg", b"text")]}, "row 1 is not an image"),
        ({"images": [("a.jpg", None)] * 2}, "holds the bytes of images.*deyo pack list"),
        ({"names": {"label": ["cat", "dog"]}}, "list different classes"),
    ],
)
def test_a_bad_file_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"b\.parquet.*{message}"):
        pack("parquet", [file(tmp_path / "a.parquet"), file(tmp_path / "b.parquet", **changes)], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_cut_file_and_too_many_rows(tmp_path, monkeypatch):
    whole = file(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"b\.parquet is not a whole Parquet file.*Download it again"):
        pack("parquet", [write(tmp_path / "b.parquet", whole.read_bytes()[:-9])], tmp_path / "out")
    monkeypatch.setattr("pipeline.packing.rows.MAX_ROWS", 1)
    with pytest.raises(InputError, match="the limit is 1"):
        pack("parquet", [whole], tmp_path / "out")


def test_one_large_row_group_is_not_read_whole(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (1000, 200, 200), np.uint8)
    table = pa.table({"image": [{"bytes": encode(image)} for image in pixels], "label": [0, 1] * 500})
    pq.write_table(table, tmp_path / "a.parquet", write_batch_size=16, compression=None)
    del table
    before = pa.total_allocated_bytes()
    used = [pa.total_allocated_bytes() - before for _ in parquet.read([str(tmp_path / "a.parquet")], Choices()).samples]
    assert len(used) == 1000
    assert max(used) < pixels.size / 4
