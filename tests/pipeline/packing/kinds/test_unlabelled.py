import shutil
import tarfile

import pytest

from pipeline.data.dataset import Dataset
from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from pipeline.packing.stand_ins import write_stand_in
from tests.pipeline.data import builders
from tests.pipeline.data.builders import encoded, picture, write
from tests.pipeline.data.reading import stored
from tests.pipeline.lab import deyo

NAMES = ("a.jpg", "a.png", "banded/a.jpg", "banded/deep/a.jpg", "dotted/a.jpg", "train/a.jpg")


def folder(root, names=NAMES):
    for seed, name in enumerate(names):
        write(root / name, encoded(picture(seed, size=8)))
    return root


def test_every_image_is_packed_and_other_files_are_counted(tmp_path):
    source = folder(tmp_path / "textures")
    write(source / "banded/scan.heic", b"")
    ended = deyo("pack", "unlabelled", source, "--out", tmp_path / "out")
    assert ended.out.startswith("textures: 6 images in 1 part")
    assert ("no labels" in ended.out, "left out 1 files" in ended.err) == (True, True)
    dataset = Dataset.open(tmp_path / "out")
    assert (dataset.is_labelled, dataset.default_parts(), dataset.notices) == (False, ["clean"], [])
    assert stored(dataset) == {name: (source / name).read_bytes() for name in NAMES}
    assert set(dataset.index(dataset.parts[0]).labels) == {-1}
    assert builders.image_folder(tmp_path / "labelled").is_labelled

    shard = tmp_path / "out/clean/000000.tar"
    with tarfile.open(shard) as tar:
        assert len(tar.getnames()) == len(NAMES)  # No file of a label.
    assert deyo("verify", tmp_path / "out").code == 0
    write(shard, shard.read_bytes()[:-1])
    assert "000000.tar" in deyo("verify", tmp_path / "out").err


def test_the_digest_does_not_depend_on_the_place_the_name_or_the_archive(tmp_path):
    source = folder(tmp_path / "textures")
    copies = [
        source,
        shutil.copytree(source, tmp_path / "elsewhere/dtd/images").parent,
        builders.archive(source, tmp_path / "dtd.tar.gz", "dtd/images", "gz"),
        shutil.make_archive(tmp_path / "dtd", "zip", source),
    ]
    assert len({pack("unlabelled", [copy], tmp_path / str(n)).parts[0].digest for n, copy in enumerate(copies)}) == 1


@pytest.mark.parametrize(
    ("folders", "keys"),
    [(["svhn", "lsun"], {"svhn/a.jpg", "lsun/a.jpg"}), (["x/img", "y/img"], {"1/a.jpg", "2/a.jpg"})],
)
def test_several_sources_are_one_pool(tmp_path, folders, keys):
    dataset = pack("unlabelled", [folder(tmp_path / name, ["a.jpg"]) for name in folders], tmp_path / "out")
    assert (dataset.default_parts(), set(stored(dataset))) == (["clean"], keys)


def test_named_sources_are_parts(tmp_path):
    sources = [f"{name}={folder(tmp_path / name, ['a.jpg'])}" for name in ("day", "night")]
    assert pack("unlabelled", sources, tmp_path / "out").default_parts() == ["day", "night"]


def test_refusals(tmp_path):
    source, broken = folder(tmp_path / "in"), write(tmp_path / "broken/a.jpg", b"<html>").parent
    for sources, flags, message in [
        ([source, source / "banded"], {}, "would count twice"),
        ([broken], {}, r"a\.jpg is not an image"),
        ([write(tmp_path / "none/a.txt", b"").parent], {}, "holds no images"),
        ([folder(tmp_path / "c", ["fog/5/a.jpg", "snow/5/a.jpg"])], {}, "fog/5 and snow/5"),
        ([source], {"classes": write(tmp_path / "classes", b"a\nb")}, "--classes does not apply"),
    ]:
        with pytest.raises(InputError, match=message):
            pack("unlabelled", sources, tmp_path / "out", **flags)
        assert not (tmp_path / "out").exists()


def test_a_flat_folder_that_another_kind_refuses_is_pointed_here(tmp_path):
    source = folder(tmp_path / "flat", ["a.jpg", "b.jpg"])
    with pytest.raises(InputError, match=f"\n  deyo pack unlabelled {source} --out DIR"):
        pack("image-folder", [source], tmp_path / "out")


def test_the_stand_in_for_outliers_has_no_labels(tmp_path):
    write_stand_in("imagenet-o-c", tmp_path)
    dataset = Dataset.open(tmp_path)
    assert (dataset.is_labelled, len(dataset.default_parts())) == (False, 15)
    assert dataset.index(dataset.part("fog", 5)).labels.tolist() == [-1] * 2000
