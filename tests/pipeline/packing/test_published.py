"""Label files in the forms in which datasets publish them, and rows that must not be lost. The images are made up."""

import json
import os

import numpy as np
import pytest

from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.data.builders import WNIDS, encoded, picture, write
from tests.pipeline.data.reading import pixels

IMAGE = encoded(picture(0, size=8))


@pytest.fixture
def packed(tmp_path):
    def packed(text, images, file="labels.txt", classes=None, **options):
        for name in images:
            write(tmp_path / name, IMAGE)
        classes = classes and write(tmp_path / "classes.txt", "\n".join(classes).encode())
        return pack("list", [write(tmp_path / file, text.encode())], tmp_path / "out", classes=classes, **options)

    return packed


def labels(dataset, part=None, column="labels"):
    index = dataset.index(dataset.part(part) if part else dataset.parts[0])
    return dict(zip(index.keys.tolist(), getattr(index, column).tolist(), strict=True))


@pytest.mark.parametrize("ending", [".jpg", ""])
@pytest.mark.parametrize("place", [19, 30])
def test_rows_above_the_header_of_a_sorted_table_are_kept(packed, ending, place):
    lines = [f"{number:02d}{ending},{['cat', 'dog', 'fox'][number // 10]}" for number in range(30)]
    lines.insert(place, "id,label")
    dataset = packed("\n".join(["Our pets", "Exported by,the lab", *lines]), [f"{n:02d}.jpg" for n in range(30)])
    assert labels(dataset) == {f"{number:02d}.jpg": number // 10 for number in range(30)}


def test_rows_above_waterbirds_header_are_kept(tmp_path):
    tree = builders.waterbirds_tree(tmp_path / "birds", per_group=(1, 1, 1), size=8)
    expected = pack("waterbirds", [tree], tmp_path / "expected")
    (tree / "metadata.csv").write_text("\n".join(sorted((tree / "metadata.csv").read_text().splitlines())))
    assert pack("waterbirds", [tree], tmp_path / "out").parts == expected.parts


@pytest.mark.parametrize("first", ["a.jpe", "a.scan", "a", "# a.jpg"])
def test_first_lines_with_an_unusual_name_are_kept(packed, first):
    dataset = packed(f"Our pets\n{first} 0\nb.jpg 1\nc.jpg 2", [first, "b.jpg", "c.jpg"])
    assert labels(dataset) == {first: 0, "b.jpg": 1, "c.jpg": 2}


@pytest.mark.parametrize(
    "text",
    [
        "gone.heic 0\nb.jpg 1\nc.jpg 2",
        "gone 1\nb.jpg 1\nc.jpg 0",
        "gone,1\nb.jpg,1\nc.jpg,0",
        "gone,dog\nid,label\nb,cat\nc,dog",
        "path,label\nb.jpg,cat\n# gone.jpg,dog\nc.jpg,dog",
    ],
)
def test_a_line_that_could_be_data_is_not_taken_for_a_title(packed, text):
    with pytest.raises(InputError, match=r"missing .*gone"):
        packed(text, ["b.jpg", "c.jpg"])


@pytest.mark.parametrize("text", ["a.jpg 0\nb.jpg 1", "a.jpg cat\nb.jpg cat"])
def test_a_title_above_the_classes_shifts_no_label(packed, text):
    with pytest.raises(InputError, match="looks like a heading"):
        packed(text, ["a.jpg", "b.jpg"], classes=["Our two pets", "cat", "sea lion"])


def test_a_box_before_the_label_is_not_taken_for_it(packed):
    with pytest.raises(InputError, match="line 1 is not an image's path and then its label"):
        packed("a.jpg\t0\t5\t30\t40\t1\nb.jpg\t1\t5\t30\t40\t0", ["a.jpg", "b.jpg"])


def test_a_header_far_down_a_sorted_table_is_refused(packed):
    with pytest.raises(InputError, match="line 151"):
        packed("a.jpg,0\n" * 150 + "path,label\nq.jpg,1", ["a.jpg", "q.jpg"])


SPLIT = {
    "train": [["Faces/1.jpg", 1, "face"], ["planes/1.jpg", 0, "airplane"]],
    "val": [["Faces/2.jpg", 1, "face"]],
    "test": [["Faces/3.jpg", 1, "face"], ["planes/2.jpg", 0, "airplane"]],
}
SPLIT_IMAGES = [f"images/{entry[0]}" for entries in SPLIT.values() for entry in entries]


def test_coops_split_keeps_its_class_names(packed, tmp_path):
    dataset = packed(json.dumps(SPLIT, indent=4), SPLIT_IMAGES, "split_zhou_Pets.json", root=tmp_path / "images")
    assert (dataset.classes, dataset.default_parts()) == (["airplane", "face"], ["test"])
    assert [(part.name, part.size) for part in dataset.parts] == [("train", 2), ("validation", 1), ("test", 2)]
    assert labels(dataset, "test") == {"planes/2.jpg": 0, "Faces/3.jpg": 1}


def test_coops_split_follows_a_model_that_knows_the_folders(packed):
    dataset = packed(json.dumps(SPLIT), SPLIT_IMAGES, "split.json", ["Faces", "planes"])
    assert labels(dataset, "test") == {"images/Faces/3.jpg": 0, "images/planes/2.jpg": 1}
    assert dataset.manifest.class_names == ["face", "airplane"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"test": [["a.jpg", 0, "cat"], ["b.jpg", 0, "dog"]]}', "entry 2: the label 0 is called 'dog', but 'cat'"),
        ('{"test": [["a.jpg", 0], ["b.jpg"]]}', "test entry 2 is not"),
        ('{"test": [["a.jpg", 0], ["b.jpg", null]]}', "test entry 2 is not"),
        ('{"a.jpg": 0, "b.jpg": 1}', "is not .path, label."),
        ('{"extra": [["a.jpg", 0], ["b.jpg", 1]]}', "the split is 'extra'"),
        ('{"test": [["a.jpg", 0],', "not valid JSON"),
    ],
)
def test_a_bad_json_split_is_named(packed, text, message):
    with pytest.raises(InputError, match=message):
        packed(text, ["a.jpg", "b.jpg"], "split.json")


def test_a_json_split_that_is_written_twice_loses_no_row(packed):
    dataset = packed('{"by": "us", "test": [["a.jpg", 0]], "test": [["b.jpg", 1]]}', ["a.jpg", "b.jpg"], "split.json")
    assert labels(dataset) == {"a.jpg": 0, "b.jpg": 1}


@pytest.mark.parametrize(
    ("text", "file", "names"),
    [
        (f"path,wnid,class_name\na.jpg,{WNIDS[0]},tench\nb.jpg,{WNIDS[2]},paper", "a.csv", {0: "tench", 999: "paper"}),
        ('[["a.jpg", 0, "crane"], ["b.jpg", 1, "crane"]]', "a.json", {0: "crane", 1: "crane"}),
    ],
)
def test_readable_names_are_kept_beside_classes_that_are_ids(packed, tmp_path, text, file, names):
    dataset = packed(text, ["a.jpg", "b.jpg"], file)
    assert {label: dataset.manifest.class_names[label] for label in labels(dataset).values()} == names
    bare = "".join(f"{key} {dataset.classes[label]}\n" for key, label in labels(dataset).items())
    assert pack("list", [write(tmp_path / "bare.txt", bare.encode())], tmp_path / "bare").parts == dataset.parts


@pytest.mark.parametrize(("options", "expected"), [({}, [999, 0]), ({"class_order": "torchvision"}, [1, 0])])
def test_tiny_imagenets_annotations(packed, options, expected):
    text = f"val_0.JPEG\t{WNIDS[2]}\t0\t32\t44\t62\nval_1.JPEG\t{WNIDS[0]}\t52\t55\t57\t59\n"
    dataset = packed(text, ["images/val_0.JPEG", "images/val_1.JPEG"], "val_annotations.txt", **options)
    assert labels(dataset) == {f"images/val_{number}.JPEG": label for number, label in enumerate(expected)}


@pytest.mark.parametrize(
    "text",
    [
        "3\r\n5_o_Clock_Shadow Blond_Hair Male \r\n1.jpg -1  1 -1\r\n2.jpg  1 -1  1\r\n3.jpg -1 -1 -1\r\n",
        "image_id,5_o_Clock_Shadow,Blond_Hair,Male\n1.jpg,-1,1,-1\n2.jpg,1,-1,1\n3.jpg,-1,-1,-1\n",
    ],
    ids=["text", "csv"],
)
@pytest.mark.parametrize("classes", [None, ["dark", "blond"]])
def test_celebas_attributes_as_label_and_group(packed, text, classes):
    with pytest.raises(InputError, match=r"blond_hair.*--column label=NAME"):
        packed(text, ["1.jpg", "2.jpg", "3.jpg"])
    dataset = packed(text, [], classes=classes, columns=["label=Blond_Hair", "group=Male"])
    assert (dataset.classes, labels(dataset)) == (classes or ["-1", "1"], {"1.jpg": 1, "2.jpg": 0, "3.jpg": 0})
    assert (dataset.groups, labels(dataset, column="groups")) == (["-1", "1"], {"1.jpg": 0, "2.jpg": 1, "3.jpg": 0})


OFFICE = [f"home/{domain}/{name}/00001.jpg" for domain in ("Art", "Clipart") for name in ("Bed", "Pen")]


@pytest.mark.parametrize("start", ["/data/office-home/images", "D:\\office-home", "../../data"])
@pytest.mark.parametrize(("root", "inside"), [("home", "Art/"), ("home/Art", "")])
def test_office_homes_paths_are_found_below_the_root(packed, tmp_path, start, root, inside):
    dataset = packed(f"{start}/Art/Bed/00001.jpg 0\n{start}/Art/Pen/00001.jpg 1", OFFICE, root=tmp_path / root)
    assert labels(dataset) == {f"{inside}Bed/00001.jpg": 0, f"{inside}Pen/00001.jpg": 1}


@pytest.mark.parametrize("root", ["home/Clipart", "home/Art/Pen", "."])
def test_another_domains_images_do_not_stand_in_for_office_homes(packed, tmp_path, root):
    with pytest.raises(InputError, match=r"missing .*/data/Art/Bed/00001\.jpg"):
        packed("/data/Art/Bed/00001.jpg 0\n/data/Art/Pen/00001.jpg 1", OFFICE, root=tmp_path / root)


@pytest.mark.parametrize(("header", "separator"), [("", " "), ("path,label\n", ",")])
def test_a_wrong_root_is_refused_without_looking_for_every_image(packed, monkeypatch, header, separator):
    looked_for, isfile = set(), os.path.isfile
    monkeypatch.setattr(os.path, "isfile", lambda path: looked_for.add(path.rpartition("/")[2][:6]) or isfile(path))
    with pytest.raises(InputError, match="--root"):
        packed(header + "".join(f"{number:06d}.jpg{separator}{number % 2}\n" for number in range(20_000)), [])
    assert 0 < len(looked_for) <= 200


def test_cifar_10_1s_pair_of_arrays(tmp_path):
    images = np.random.RandomState(0).randint(0, 256, (3, 32, 32, 3), np.uint8)
    for version in ("v4", "v6"):
        np.save(tmp_path / f"cifar10.1_{version}_data.npy", images)
        np.save(tmp_path / f"cifar10.1_{version}_labels.npy", np.array([9, 0, 3], np.int32))
    with pytest.raises(InputError, match="found different labels"):
        pack("cifar-c", [tmp_path], tmp_path / "out")
    with pytest.raises(InputError, match=r"v4_data\.npy does not belong"):
        pack("cifar-c", [tmp_path / "cifar10.1_v4_data.npy", tmp_path / "cifar10.1_v6_labels.npy"], tmp_path / "out")
    dataset = pack("cifar-c", sorted(tmp_path.glob("*v6*")), tmp_path / "out")
    assert (dataset.name, dataset.default_parts(), dataset.classes[9]) == ("cifar10.1_v6", ["clean"], "truck")
    assert (list(labels(dataset).values()), dataset.parts[0].is_partial) == ([9, 0, 3], False)
    assert np.array_equal(pixels(dataset).permute(0, 2, 3, 1), images)


def test_cifar_100_cs_classes_can_be_named_to_match_a_clean_dataset(tmp_path):
    np.save(tmp_path / "labels.npy", [99] * 5)
    np.save(tmp_path / "fog.npy", np.zeros((5, 32, 32, 3), np.uint8))
    names, sources = [f"kind {number}" for number in range(100)], sorted(tmp_path.glob("*.npy"))
    named = pack("cifar-c", sources, tmp_path / "named", classes=write(tmp_path / "c", "\n".join(names).encode()))
    assert (named.classes, named.parts) == (names, pack("cifar-c", sources, tmp_path / "plain").parts)
