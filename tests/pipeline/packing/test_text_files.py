import pytest

from pipeline.errors import InputError
from pipeline.packing.readers.classes import read_classes
from pipeline.packing.text_files import decode_text
from tests.pipeline.data.builders import write

PLAIN = "sea lion\ncafé\ntench, Tinca\n"


@pytest.mark.parametrize(
    "data",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *(PLAIN.replace("\n", end).encode() for end in ("\r\n", "\r", " \n\n", ";;\n")),
        '# Exported today\nsep=,\n"sea lion",\n"",\ncafe\u0301,\n"tench, Tinca",'.encode(),
        '["sea lion", "café", "tench, Tinca"]'.encode(),
        '{"café": 1, "sea lion": 0, "tench, Tinca": 2}'.encode(),
        '{"1": "café", "0": "sea lion", "2": "tench, Tinca"}'.encode(),
    ],
)
def test_classes_as_people_save_them(tmp_path, data):
    assert read_classes(write(tmp_path / "classes", data)) == ["sea lion", "café", "tench, Tinca"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text",
    ["éléphant\ngirafe\n", "Bär\nLöwe", "niño\naraña", "œuf\n€\n’a’\n", "BMW\nAudi\n", "n0123\n" * 40_000 + "café"],
    ids=lambda text: text[:4],
)
def test_short_or_rare_accents_are_not_guessed_wrong(text, encoding):
    assert decode_text(text.encode(encoding), "file") == text
    assert decode_text(f"{text}\x1a".encode(encoding), "file") == text


def test_text_keeps_its_own_spelling_and_may_be_empty():
    assert decode_text("cafe\u0301 猫".encode(), "file") == "cafe\u0301 猫"
    assert decode_text(b"", "file") == ""


def test_a_class_to_idx_of_numbered_folders(tmp_path):
    assert read_classes(write(tmp_path / "classes", b'{"0": 0, "1": 1, "10": 2, "2": 3}')) == ["0", "1", "10", "2"]


@pytest.mark.parametrize(
    ("data", "classes"),
    [
        (b'{"0": "1", "1": "2", "2": "3"}', ["1", "2", "3"]),
        (b'{"0": "other", "1": "0"}', ["other", "0"]),
        (b'{"0": "0", "1": "1"}', ["0", "1"]),
        (b'{"0": 1, "1": 2, "2": 0}', ["2", "0", "1"]),
    ],
)
def test_a_mapping_of_numbered_classes_is_read_in_its_one_direction(tmp_path, data, classes):
    assert read_classes(write(tmp_path / "classes", data)) == classes


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"cat, dog", "at least two classes"),
        (b"cat\ndog\ncat", "'cat' 2 times"),
        (b"Class name\ncat\ndog", "looks like a heading"),
        (b"labels\ncat\ndog", "looks like a heading"),
        (b'{"cat": -1, "dog": 0}', "map each to its output"),
        (b'{"cat": 0, "dog": 2}', "map each to its output"),
        (b'{"0": "1", "1": "2", "2": "0"}', "can be read both ways"),
        (b"Our pets:\ncat\ndog", "looks like a heading"),
        (b'["cat",', "starts like JSON"),
        (b"PK\x03\x04\0\0", "not a text file"),
        (None, "No such file"),
    ],
)
def test_a_bad_list_is_named(tmp_path, data, message):
    path = tmp_path / "classes.txt"
    with pytest.raises(InputError, match=rf"classes\.txt.*{message}"):
        read_classes(write(path, data) if data else path)
