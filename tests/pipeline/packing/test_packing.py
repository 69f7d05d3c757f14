import errno
import gzip
import io
import os
import re
import subprocess
import sys
import tarfile
import tracemalloc
import unicodedata
import zipfile

import numpy as np
import pytest
import webdataset
from PIL import Image

from pipeline.data import decoding
from pipeline.data.dataset import Dataset
from pipeline.data.verify import verify
from pipeline.errors import InputError
from pipeline.packing import kinds, sources
from pipeline.packing.kinds import KINDS, pack
from tests.pipeline.data import builders
from tests.pipeline.data.builders import archive, encoded, picture, write
from tests.pipeline.data.reading import pixels, snapshot, stored
from tests.shared import ROOT


@pytest.fixture
def tree(tmp_path):
    return builders.class_folders(tmp_path / "pets", ["cat", "dog"], per_class=5)


def refused(source, message, kind="image-folder", **options):
    out = source.parent / "refused"
    with pytest.raises(InputError, match=message):
        pack(kind, [source], out, **options)
    assert not out.exists()


def test_ten_jpegs_come_back_as_the_same_bytes(tree, tmp_path):
    assert stored(pack("image-folder", [tree], tmp_path / "out")) == snapshot(tree)


def test_plain_webdataset_reads_the_shards_whatever_the_names(tmp_path):
    names = ["a b/x.1.jpg", "a b/x.2.jpg", "a b/x.2.JPEG", "__background__/猫 50%.Jpg", f"a b/{'long' * 50}.jpg"]
    for i, name in enumerate(names):
        write(tmp_path / "in" / name, encoded(picture(i)))
    dataset = pack("image-folder", [tmp_path / "in"], tmp_path / "out", shard_megabytes=0.004)
    shards = sorted(map(str, tmp_path.glob("out/clean/*.tar")))
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).to_tuple("jpg", "cls"))
    expected = [(data, b"1" if name.startswith("a b") else b"0") for name, data in snapshot(tmp_path / "in").items()]
    assert len(shards) > 1
    assert sorted(samples) == sorted(expected)
    assert stored(dataset) == snapshot(tmp_path / "in")


def test_packing_is_reproducible(tree, tmp_path):
    pack("image-folder", [tree], tmp_path / "a")
    os.utime(tree / "cat/000.jpg", (0, 0))
    pack("image-folder", [tree], tmp_path / "b")
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")


@pytest.mark.parametrize("form", ["", "gz", "bz2", "xz", "zip", "links"])
@pytest.mark.parametrize("top", ["", "./download/v1.0"])
def test_every_wrapping_gives_the_same_dataset(tree, tmp_path, form, top):
    write(tree / "dog/café.jpg", encoded(picture(9)))
    expected = pack("image-folder", [tree], tmp_path / "expected")
    (tree / "dog/café.jpg").rename(tree / unicodedata.normalize("NFD", "dog/café.jpg"))
    litter = [".DS_Store", "cat/Thumbs.db", "cat/._0.jpg", "__MACOSX/cat/0.jpg", ".ipynb_checkpoints/a.png", "README"]
    for name in litter:
        write(tree / name, b"litter")
    source = tmp_path / "source.bin"
    if form == "zip":
        with zipfile.ZipFile(source, "w") as zipped:
            for name, data in snapshot(tree).items():
                zipped.writestr(f"{top}/{name}", data)
    elif form == "links":
        (source / top).mkdir(parents=True)
        for path in tree.iterdir():
            (source / top / path.name).symlink_to(path)
    else:
        archive(tree, source, top, form)
    dataset = pack("image-folder", [source], tmp_path / "out")
    assert (dataset.parts, dataset.classes) == (expected.parts, ["cat", "dog"])


@pytest.mark.parametrize(
    ("mode", "format", "name"),
    [
        ("L", "JPEG", "a.JPEG"),
        ("CMYK", "JPEG", "a.jpg"),
        ("P", "PNG", "a.PNG"),
        ("RGBA", "PNG", "a.JPEG"),
        ("LA", "PNG", "a.png"),
        ("1", "BMP", "a.bmp"),
        ("RGB", "WEBP", "a.webp"),
    ],
)
def test_any_colour_mode_becomes_rgb(tree, tmp_path, mode, format, name):
    path = write(tree / "dog" / name, encoded(picture(0).convert(mode), format))
    with Image.open(path) as image:
        expected = image.convert("RGB")
    assert np.array_equal(pixels(pack("image-folder", [tree], tmp_path / "out"))[-1].permute(1, 2, 0), expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "is not an image"),
        (encoded(picture(0, size=64))[:-300], "truncated"),
        (encoded(picture(0), "PNG")[:-300], "truncated"),
        (encoded(Image.new("I;16", (8, 8), 4000), "PNG"), "more than 8 bits"),
        (b"P5\n9000 9000\n255\n", "9000x9000 pixels, and the limit is 80,000,000"),
        (b"P5\n90000 90000\n255\n", "exceeds limit"),
        (encoded(Image.new("L", (1, 1001)), "PNG"), "1x1001 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_image_is_named(tree, data, message):
    write(tree / "dog/bad.jpg", data)
    refused(tree, rf"dog/bad\.jpg.*{message}")


def test_all_unusable_images_are_named_at_once(tree, monkeypatch):
    for name in ("cat/001.jpg", "cat/003.jpg", "dog/004.jpg"):
        write(tree / name, b"")
    refused(tree, r"(?s)cannot use 3 of the images.*cat/001\.jpg.*cat/003\.jpg.*dog/004\.jpg")
    monkeypatch.setattr("pipeline.packing.staging.MAX_BAD_IMAGES", 2)
    refused(tree, "cannot use at least 2 of the images")


@pytest.mark.parametrize(
    ("field", "value", "cause"), [("flag_bits", 1, "protected by a password"), ("compress_type", 9, "Deflate64")]
)
def test_a_zip_that_python_cannot_read_is_not_called_damaged(tree, tmp_path, field, value, cause):
    with zipfile.ZipFile(tmp_path / "pets.zip", "w") as zipped:
        for name, data in snapshot(tree).items():
            zipped.writestr(name, data)
            setattr(zipped.getinfo(name), field, value)  # This reaches the zip's directory, which is written last.
    refused(tmp_path / "pets.zip", rf"pets\.zip is .*{cause}.* Unpack it")


def test_the_largest_file(tree, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 100)
    refused(tree, r"cat/000\.jpg is larger than the limit")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_an_archive_cut_anywhere_is_named(tmp_path, compress):
    tree = builders.imagenet_c_tree(tmp_path / "tree", ["fog"], per_class=1)
    whole = archive(tree, tmp_path / "weather.tar").read_bytes()
    content = len(whole.rstrip(b"\0"))
    data = compress(whole)
    for length in range(0, content + 512 if compress is bytes else len(data), 256):
        refused(write(tmp_path / "weather.tar", data[:length]), r"weather\.tar", "imagenet-c")


def test_a_damaged_header_does_not_pass_for_the_end(tree, tmp_path):
    path = archive(tree, tmp_path / "pets.tar")
    with tarfile.open(path) as tar:
        offset = tar.getmembers()[7].offset
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    refused(write(path, data), r"pets\.tar is cut short or damaged")


@pytest.mark.parametrize(
    ("name", "type", "size", "message"),
    [
        ("../cat/a.jpg", tarfile.REGTYPE, 0, "points outside"),
        ("cat/a.jpg", tarfile.SYMTYPE, 0, "is a link"),
        ("cat/a.jpg", tarfile.LNKTYPE, 0, "is a link"),
        ("header", tarfile.XHDTYPE, 2**30, "a header claims"),
    ],
)
def test_an_archive_cannot_reach_beyond_itself(tmp_path, name, type, size, message):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.linkname = type, size, "elsewhere.jpg"
    refused(write(tmp_path / "in/a.tar", member.tobuf() + bytes(1024)), message)
    assert list(snapshot(tmp_path)) == ["in/a.tar"]


def test_broken_and_circular_links_are_named(tree):
    (tree / "fox").symlink_to("unmounted")
    refused(tree, "fox is a link to unmounted, which is missing")
    (tree / "unmounted").symlink_to(tree)
    refused(tree, "fox is a link to a folder that contains it")


def test_bad_arguments(tree, tmp_path):
    assert {"imagenet-c", "image-folder", "webdataset", "cifar-c", "colored-mnist", "waterbirds", "digits"} <= set(
        KINDS
    )
    refused(tree, "Did you mean 'image-folder'", "imagefolder")
    refused(tree, "--severity does not apply to image-folder", severities=[5])
    refused(tree, "severities go from 1 to 5", "imagenet-c", severities=[6])
    refused(tree, "takes no source", "letters")
    refused(tree, "above 0 megabytes", shard_megabytes=0)
    refused(tmp_path / "absent", "there is no file or folder .*absent")
    refused(write(tmp_path / "a.tar", b"<html>404</html>"), r"a\.tar is neither a folder nor")
    with pytest.raises(InputError, match="--out must be a local folder"):
        pack("image-folder", [tree], "s3://bucket/pets")


def test_the_manuals_new_kind_is_one_file(tmp_path, monkeypatch):
    manual = (ROOT / "docs/architecture.md").read_text().partition("`numbered_files.py`")[2]
    write(tmp_path / "kinds/numbered_files.py", re.search(r"(?s)```python\n(.*?)```", manual)[1].encode())
    monkeypatch.setattr(kinds, "__path__", [str(tmp_path / "kinds")])
    monkeypatch.setattr(kinds, "KINDS", ("numbered-files",))
    for name in ("7_back.jpg", "3_front.jpg"):
        write(tmp_path / "in" / name, encoded(picture(0)))
    dataset = pack("numbered-files", [tmp_path / "in"], tmp_path / "out")
    assert (dataset.name, dataset.index(dataset.part("clean")).labels.tolist()) == ("signs", [3, 7])


def test_archives_can_be_packed_one_at_a_time(tmp_path):
    trees = [builders.imagenet_c_tree(tmp_path / name, [name]) for name in ("fog", "shot_noise")]
    pack("imagenet-c", trees, tmp_path / "together")
    for tree in trees:
        pack("imagenet-c", [tree], tmp_path / "in-turn")
    assert snapshot(tmp_path / "in-turn") == snapshot(tmp_path / "together")


def test_packing_never_costs_what_the_folder_held(tree, tmp_path):
    out = tmp_path / "out"
    pack("image-folder", [tree], out)
    write(out / "clean/notes.txt", b"mine")
    other = builders.class_folders(tmp_path / "other/pets", ["cat", "dog"], seed=1)
    foxes = builders.class_folders(tmp_path / "foxes/pets")
    before = snapshot(tmp_path)
    for source, target, message in [
        (other, out, "already holds clean with other images"),
        (foxes, out, "differs from this one in its classes"),
        (tree, out, r"notes\.txt is not the dataset's own"),
        (tree, other, "is not a dataset, but holds"),
        (tree, tree / "cat/000.jpg", "cannot pack into"),
    ]:
        with pytest.raises(InputError, match=message):
            pack("image-folder", [source], target)
    assert snapshot(tmp_path) == before


def test_the_same_image_twice_is_refused(tmp_path):
    tree = builders.imagenet_c_tree(tmp_path / "tree")
    with pytest.raises(InputError, match=r"n01440764/000\.JPEG 2 times"):
        pack("imagenet-c", [tree, archive(tree, tmp_path / "a.tar")], tmp_path / "out")


def test_a_full_disk(tree, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    refused(tree, "cannot pack into .*No space left")


STALLED_PACK = """
import sys
from pipeline.data import decoding
from pipeline.packing import kinds
decoding.check = lambda data, name: (print(flush=True), sys.stdin.read())
kinds.pack("image-folder", sys.argv[1:2], sys.argv[2])
"""


def test_a_killed_pack_does_not_pass_for_whole(tree, tmp_path):
    out = tmp_path / "out"
    command = [sys.executable, "-c", STALLED_PACK, tree, out]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        with pytest.raises(InputError, match="another `deyo pack` is writing"):
            pack("image-folder", [tree], out)
        process.kill()
    with pytest.raises(InputError, match="half-packed"):
        Dataset.open(str(out))
    assert verify(pack("image-folder", [tree], out).location) == []
    (out / ".packing").mkdir()
    assert "was interrupted" in verify(str(out))[0]


def test_memory_does_not_grow_with_the_images(tmp_path):
    image = decoding.encode(np.zeros((500, 500), np.uint8))
    with tarfile.open(tmp_path / "big.tar", "w:gz", compresslevel=1) as tar:
        for i in range(120):
            member = tarfile.TarInfo(f"fog/5/n01440764/{i}.JPEG")
            member.size = len(image)
            tar.addfile(member, io.BytesIO(image))
    builders.imagenet_c(tmp_path / "imports")
    tracemalloc.start()
    try:
        pack("imagenet-c", [tmp_path / "big.tar"], tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < 120 * len(image) / 5
    finally:
        tracemalloc.stop()


def test_progress_in_a_log_is_plain_lines(tree, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pipeline.messages.COUNT_SECONDS", 0)
    write(tree / "cat/scan.dcm", b"")
    pack("image-folder", [tree], tmp_path / "out")
    out, err = capsys.readouterr()
    assert out == ""
    assert "Packed 3 of 10 images\n" in err
    assert "left out 1 files that are not named like images, such as cat/scan.dcm" in err
    assert "\x1b" not in err


def test_progress_on_a_terminal_is_live(tree, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    pack("image-folder", [tree], tmp_path / "out")
    assert "━" in capsys.readouterr().err
