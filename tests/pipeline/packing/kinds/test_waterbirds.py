import csv
import re

import pytest

from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.data.reading import model


@pytest.fixture
def tree(tmp_path):
    return builders.waterbirds_tree(tmp_path / "birds", per_group=(2, 1, 2))


def test_splits_groups_and_order(tree, tmp_path):
    gzipped = builders.archive(tree, tmp_path / "birds.tar.gz", "waterbird_complete95_forest2water2", "gz")
    dataset = pack("waterbirds", [gzipped], tmp_path / "out")
    rows = list(csv.DictReader((tree / "metadata.csv").read_text().splitlines()))
    for split, name in enumerate(["train", "validation", "test"]):
        index = dataset.index(dataset.part(name))
        expected = [
            (row["img_filename"], int(row["y"]), 2 * int(row["y"]) + int(row["place"]))
            for row in rows
            if row["split"] == str(split)
        ]
        assert list(zip(index.keys, index.labels, index.groups, strict=True)) == expected
    assert (dataset.default_parts(), dataset.training_part().size) == (["test"], 8)
    assert dataset.part("test").full_size == 2255 + 2255 + 642 + 642
    assert dataset.groups[1] == "landbird on water"
    chosen = dataset.manifest.preprocessing.resolve(model(288, 0.875), {})
    assert (chosen.input_size, chosen.crop_pct, chosen.resize, chosen.interpolation) == (224, 1, "both", "bicubic")


def resorted(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *sorted(rows, reverse=True)])


SAVED = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": lambda text: ("sep=;\n" + text.replace(",", ";") + ";;;;;\n").encode(),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "title and capitals": lambda text: ("Birds,,\n\n" + text.replace("img_filename,y", "Img Filename, Y")).encode(),
    "decimals": lambda text: re.sub(r"(?m)(^|(?<=,))(\d+),", r"\2.0,", text).encode(),
    "exponents": lambda text: text.replace(",1,", ",1.00E+00,").encode(),
    "thousands": lambda text: re.sub(r"(?m)^(\d+),", r'"\1,000",', text).encode(),
    "backslashes": lambda text: text.replace("/", "\\").encode(),
    "index column": lambda text: re.sub(r"(?m)^(?=.)", ",", text).encode(),
    "markdown fence": lambda text: f"```csv\n{text}```\n".encode(),
    "sorted": lambda text: resorted(text).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_metadata_that_went_through_a_spreadsheet(tree, tmp_path, way):
    expected = pack("waterbirds", [tree], tmp_path / "expected")
    (tree / "metadata.csv").write_bytes(SAVED[way]((tree / "metadata.csv").read_text()))
    assert pack("waterbirds", [tree], tmp_path / "out").parts == expected.parts


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("99,gone.jpg,0,2,0,", r"1 of the 21 images .* missing, such as gone\.jpg"),
        ("99,a.jpg,n/a,2,0,", "line 22: y is 'n/a'"),
        ("99,a.jpg,0,3,0,", "line 22: split is 3"),
        ("99,a.jpg,0,2", "line 22: place is ''"),
        ("99,001.Some_Bird/Some_Bird_1.jpg,0,2,0,", "line 22: the img_filename .* is on line 2 too"),
        ("1,a.jpg,0,2,0,", "line 22: the img_id 1 is on line 2 too"),
    ],
)
def test_a_bad_row_is_named(tree, tmp_path, line, message):
    (tree / "metadata.csv").write_text((tree / "metadata.csv").read_text() + line)
    with pytest.raises(InputError, match=message):
        pack("waterbirds", [tree], tmp_path / "out")


def test_a_missing_column_or_table_is_named(tree, tmp_path):
    (tree / "metadata.csv").write_text("img_filename,y,split\n")
    with pytest.raises(InputError, match="must have one column 'place'"):
        pack("waterbirds", [tree], tmp_path / "out")
    (tree / "metadata.csv").write_text("img_filename,y,split,place\n")
    with pytest.raises(InputError, match="has no rows below its header"):
        pack("waterbirds", [tree], tmp_path / "out")
    with pytest.raises(InputError, match=r"has no metadata\.csv"):
        pack("waterbirds", [tree / "001.Some_Bird"], tmp_path / "out")
