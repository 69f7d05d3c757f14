import shutil
import subprocess
import threading

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.datasets import ImageFolder
from torchvision.transforms import CenterCrop, Compose, PILToTensor, Resize

from pipeline.data import loader
from pipeline.data.loader import open_images
from pipeline.data.verify import verify
from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from pipeline.plan.scenarios import SCENARIOS
from tests.pipeline.data import builders
from tests.pipeline.data.reading import model, pixels
from tests.pipeline.plan.test_scenarios import made, stream_order
from tests.shared import shared


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """101 images, each filled with its own position."""
    root = tmp_path_factory.mktemp("numbered")
    for i in range(101):
        builders.write(root / f"in/{'ab'[i > 49]}/{i:03d}.png", builders.encoded(Image.new("L", (8, 8), i), "PNG"))
    return pack("image-folder", [root / "in"], root / "out", shard_megabytes=0.03)


def decoders():
    return [thread for thread in threading.enumerate() if thread.name.startswith("decode")]


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize(("batch_size", "sizes"), [(16, [16] * 6 + [5]), (1, [1] * 101), (50, [50, 50, 1])])
def test_each_image_once_and_in_order(numbered, workers, batch_size, sizes):
    order = np.random.RandomState(0).permutation(101)
    with open_images(numbered, numbered.parts) as images:
        batches = list(images.batches(order, batch_size, model(8), workers))
    assert [len(batch) for batch in batches] == sizes
    assert torch.cat(batches)[:, 0, 0, 0].tolist() == order.tolist()
    assert all(b.dtype == torch.uint8 and b.is_contiguous(memory_format=torch.channels_last) for b in batches)


def test_decoding_runs_a_bounded_way_ahead_and_stops_when_closed(numbered, monkeypatch):
    with open_images(numbered, numbered.parts) as images:
        reads, ahead, read = [], threading.Event(), images.read

        def counted(position):
            reads.append(position)
            if len(reads) > 64:
                ahead.set()
            return read(position)

        monkeypatch.setattr(images, "read", counted)
        batches = images.batches(np.zeros(64_000, np.int64), 64, model(8), 2)
        next(batches)
        assert ahead.wait(60)
        batches.close()
        assert len(reads) <= 4 * 64
        assert not decoders()


def test_more_shards_than_may_be_open(numbered, monkeypatch):
    monkeypatch.setattr(loader, "MAX_OPEN_SHARDS", 2)
    assert len(numbered.index(numbered.parts[0]).shards) > 2
    assert pixels(numbered, preprocessing=model(8))[:, 0, 0, 0].tolist() == list(range(101))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_batches_can_be_pinned(numbered):
    with open_images(numbered, numbered.parts) as images:
        assert all(batch.is_pinned() for batch in images.batches(np.arange(101), 16, model(8), 1, pin=True))


@pytest.fixture(scope="module")
def packed_twice(tmp_path_factory):
    """From a folder into one shard for each part, and from an archive into many."""
    root = tmp_path_factory.mktemp("twice")
    tree = builders.imagenet_c_tree(root / "tree", severities=range(1, 6))
    whole = pack("imagenet-c", [tree], root / "whole")
    return whole, pack("imagenet-c", [builders.archive(tree, root / "a.tar")], root / "split", shard_megabytes=0.005)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_stream_does_not_depend_on_shard_size_source_or_workers(packed_twice, name):
    whole, split = packed_twice
    streams = []
    for dataset, workers in ((whole, 0), (split, 3)):
        parts = dataset.parts if SCENARIOS[name].spans_parts else dataset.parts[-1:]
        order = stream_order(made(name), [dataset.index(part).labels for part in parts], 2024, np.array([3, 3, 0]))
        with open_images(dataset, parts) as images:
            streams.append(torch.cat(list(images.batches(order, 5, model(), workers))))
    assert torch.equal(*streams)
    assert torch.equal(streams[1], torch.cat([pixels(split, part) for part in parts])[order])


def test_batches_equal_an_image_folders(tmp_path):
    tree = builders.class_folders(tmp_path / "in", size=(61, 45))
    dataset = pack("image-folder", [tree], tmp_path / "out")
    expected = ImageFolder(tree, Compose([Resize(36), CenterCrop(32), PILToTensor()]))
    assert torch.equal(pixels(dataset, None, model(32, 0.875)), torch.stack([image for image, _ in expected]))
    assert dataset.index(dataset.parts[0]).labels.tolist() == expected.targets


@pytest.mark.parametrize("settings", [{}, {"crop_pct": 0.875}])
def test_the_border_of_an_imagenet_c_image_reaches_the_model(tmp_path, settings):
    image = ImageOps.expand(Image.new("RGB", (222, 222)), 1, "red")
    builders.write(tmp_path / "in/fog/5/n01440764/a.JPEG", builders.encoded(image, "PNG"))
    dataset = pack("imagenet-c", [tmp_path / "in"], tmp_path / "out")
    seen = pixels(dataset, None, dataset.manifest.preprocessing.resolve(model(224, 0.875), settings))
    assert np.array_equal(seen[0].permute(1, 2, 0), image)


def cut(shard):
    shard.write_bytes(shard.read_bytes()[:-512])


def swap(shard):
    shutil.copy(shard.parents[1] / "fog-3" / shard.name, shard)


@pytest.mark.parametrize("damage", [cut, swap, lambda shard: shard.unlink()], ids=["cut", "severity 3", "missing"])
def test_a_bad_shard_is_named_at_once_and_packing_again_repairs_it(tmp_path, damage):
    options = {"corruptions": ["fog"], "severities": [3, 5], "shard_megabytes": 0.01}
    dataset = builders.imagenet_c(tmp_path / "c", **options)
    mild, severe = dataset.parts
    damage(tmp_path / "c/fog-5/000001.tar")
    with pytest.raises(InputError, match=r"c/fog-5/000001\.tar"), open_images(dataset, [severe]):
        pass
    assert len(pixels(dataset, mild)) == 12
    (problem,) = verify(dataset.location)
    assert "c/fog-5/000001.tar" in problem
    assert builders.imagenet_c(tmp_path / "c", **options).parts == dataset.parts
    assert verify(dataset.location) == []


@pytest.mark.parametrize("workers", [0, 2])
def test_one_flipped_bit_stops_the_stream(tmp_path, workers):
    dataset = builders.image_folder(tmp_path / "d")
    shard = tmp_path / "d/clean/000000.tar"
    data = bytearray(shard.read_bytes())
    data[dataset.index(dataset.parts[0]).offsets[7] + 700] ^= 1
    shard.write_bytes(data)
    with open_images(dataset, dataset.parts) as images, pytest.raises(InputError, match=r"clean/000000\.tar"):
        list(images.batches(np.arange(12), 4, model(), workers))
    assert not decoders()
    assert "1 of its 12 images differ, such as dog/003.jpg" in verify(dataset.location)[0]


@pytest.mark.slow
def test_the_photographs_get_the_pixels_that_plain_torchvision_gives(tmp_path):
    photos = shared("data/photos")
    for archive in (archives := sorted(photos.glob("corrupted/*.tar"))):
        subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    corrupted, clean = (
        pack("imagenet-c", archives, tmp_path / "c"),
        pack("image-folder", [photos / "val"], tmp_path / "v"),
    )
    cases = [(corrupted, part, tmp_path / part.name / str(part.severity), []) for part in corrupted.parts]
    cases += [(clean, part, photos / "val", [Resize(256), CenterCrop(224)]) for part in clean.parts]
    assert len(cases) == 18
    for dataset, part, folder, resizing in cases:
        theirs = ImageFolder(folder, Compose([*resizing, PILToTensor()]))
        ours = pixels(dataset, part, dataset.manifest.preprocessing.resolve(model(224, 0.875), {}))
        assert torch.equal(ours, torch.stack([image for image, _ in theirs])), part
        labels = [dataset.classes[label] for label in dataset.index(part).labels]
        assert labels == [theirs.classes[target] for target in theirs.targets], part
