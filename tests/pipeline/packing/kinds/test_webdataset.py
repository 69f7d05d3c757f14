import pytest
from webdataset import TarWriter

from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from tests.pipeline.data.builders import encoded, picture, write
from tests.pipeline.data.reading import stored

IMAGES = [encoded(picture(i)) for i in range(4)]


def shard(path, *samples):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file, TarWriter(file, encoder=False) as writer:
        for key, fields in samples:
            writer.write({"__key__": key, **fields})
    return path


@pytest.fixture
def lab(tmp_path):
    first = ("b.1", {"jpg": IMAGES[0], "cls": b"2\n", "pkl": b"not even a pickle"})
    shard(tmp_path / "lab/val-00.tar", first, ("b.2", {"jpeg": IMAGES[1], "json": b'{"label": 0}'}))
    shard(tmp_path / "lab/val-01.tar", ("a", {"png": IMAGES[2], "cls": b"2", "json": b'{"label": "fox"}'}))
    return tmp_path / "lab"


@pytest.mark.parametrize("sources", [[""], ["val-01.tar", "val-00.tar"], ["val-{00..01}.tar"]])
def test_a_folder_a_list_or_a_pattern(lab, tmp_path, sources):
    dataset = pack("webdataset", [lab / source for source in sources], tmp_path / "out")
    assert (dataset.name, dataset.classes, dataset.default_parts()) == ("lab", ["0", "1", "2"], ["clean"])
    assert list(stored(dataset).items()) == [("b.2.jpeg", IMAGES[1]), ("a.png", IMAGES[2]), ("b.1.jpg", IMAGES[0])]
    assert dataset.index(dataset.parts[0]).labels.tolist() == [0, 2, 2]


def test_named_parts_and_classes(lab, tmp_path):
    sources = [f"day={lab}/val-00.tar", f"night={lab}/val-01.tar"]
    dataset = pack("webdataset", sources, tmp_path / "out", name="cars", classes=write(tmp_path / "c", b"a\nb\nc\nd"))
    assert (dataset.name, dataset.default_parts(), dataset.model_outputs) == ("cars", ["day", "night"], 4)
    with pytest.raises(InputError, match="label is 2, but --classes lists only 2"):
        pack("webdataset", sources, tmp_path / "other", classes=write(tmp_path / "c", b"a\nb"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"jpg": IMAGES[0]}, "has no label"),
        ({"cls": b"1"}, "has no image"),
        ({"jpg": IMAGES[0], "png": IMAGES[1], "cls": b"1"}, "has two images"),
        ({"jpg": IMAGES[0], "cls": b"1", "json": b'{"label": 2}'}, "has two labels"),
        ({"jpg": IMAGES[0], "cls": b"-1"}, "has the label -1"),
        ({"jpg": IMAGES[0], "cls": b"cat"}, "A label is a class's number"),
    ],
)
def test_a_bad_sample_is_named(lab, tmp_path, fields, message):
    shard(lab / "val-02.tar", ("fine", {"jpg": IMAGES[3], "cls": b"0"}), ("odd", fields))
    with pytest.raises(InputError, match=rf"odd.* in .*val-02\.tar.*{message}"):
        pack("webdataset", [lab], tmp_path / "out")


def test_all_samples_without_a_label_are_named(tmp_path):
    path = shard(tmp_path / "a.tar", *((key, {"jpg": IMAGES[0]}) for key in "abc"))
    with pytest.raises(InputError, match=r"sample a in .* too: b, c\."):
        pack("webdataset", [path], tmp_path / "out")


def test_labels_that_count_from_one_are_shifted_as_in_lists(tmp_path):
    path = shard(tmp_path / "a.tar", *((key, {"jpg": IMAGES[0], "cls": key.encode()}) for key in "12"))
    dataset = pack("webdataset", [path], tmp_path / "out")
    assert (dataset.model_outputs, dataset.index(dataset.parts[0]).labels.tolist()) == (2, [0, 1])


def test_shards_of_several_splits_in_one_folder_stay_apart(lab, tmp_path):
    shard(lab / "pets-train-00.tar", ("c", {"jpg": IMAGES[3], "cls": b"1"}))
    dataset = pack("webdataset", [lab], tmp_path / "out")
    assert [(part.name, part.size, part.training) for part in dataset.parts] == [
        ("train", 1, True),
        ("validation", 3, False),
    ]


def test_a_source_is_only_ever_a_file(lab, tmp_path):
    with pytest.raises(InputError, match=r"no file or folder .*val-02\.tar"):
        pack("webdataset", [lab / "val-{00..99}.tar"], tmp_path / "out")
    with pytest.raises(InputError, match="no file or folder pipe:cat"):
        pack("webdataset", [f"pipe:cat {lab}/val-00.tar"], tmp_path / "out")
