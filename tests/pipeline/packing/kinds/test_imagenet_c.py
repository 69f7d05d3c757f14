import pytest
from timm.data import ImageNetInfo

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.data.reading import labelled
from tests.shared import shared


def test_labels_follow_all_thousand_classes(tmp_path):
    dataset = builders.imagenet_c(tmp_path / "c")
    assert (dataset.kind, dataset.name, dataset.model_outputs) == ("imagenet-c", "imagenet-c", 1000)
    assert dataset.classes == ImageNetInfo().label_names()
    assert labelled(dataset) == {"n01440764": 0, "n02168699": 303, "n15075141": 999}
    keys = dataset.index(dataset.parts[0]).keys.tolist()
    assert keys == sorted(keys) == dataset.index(dataset.parts[1]).keys.tolist()


def test_archive_tree_and_subfolder_give_the_same_part(tmp_path):
    tree = builders.imagenet_c_tree(tmp_path / "tree", ["fog"], [3, 5])
    gzipped = builders.archive(tree, tmp_path / "weather.tar", "ImageNet-C/weather", "gz")
    sources = [tree, gzipped, tree / "fog", tree / "fog/5"]
    datasets = [pack("imagenet-c", [source], tmp_path / str(i), severities=[5]) for i, source in enumerate(sources)]
    (part,) = {part for dataset in datasets for part in dataset.parts}
    assert (part.name, part.severity, part.size) == ("fog", 5, 12)


def test_what_does_not_belong_is_named(tmp_path):
    tree = builders.imagenet_c_tree(tmp_path / "tree", classes=[*builders.WNIDS, "n00000000", "n00000001"])
    with pytest.raises(InputError, match=r"'n00000000' is not one of the 1,000 classes\. Nor are n00000001"):
        pack("imagenet-c", [tree], tmp_path / "out")
    with pytest.raises(InputError, match="use `deyo pack image-folder`"):
        pack("imagenet-c", [builders.class_folders(tmp_path / "val", builders.WNIDS)], tmp_path / "out")
    with pytest.raises(InputError, match="found no images to pack"):
        pack("imagenet-c", [builders.imagenet_c_tree(tmp_path / "five")], tmp_path / "out", severities=[1])


def test_a_model_with_fewer_classes(tmp_path):
    classes = builders.write(tmp_path / "classes.txt", "\n".join(reversed(builders.WNIDS)).encode())
    dataset = pack("imagenet-c", [builders.imagenet_c_tree(tmp_path / "tree")], tmp_path / "out", classes=classes)
    assert (dataset.name, dataset.model_outputs, dataset.parts[0].full_size) == ("imagenet3-c", 3, None)
    assert labelled(dataset) == dict(zip(builders.WNIDS, [2, 1, 0], strict=True))


@pytest.mark.slow
def test_the_photographs(tmp_path):
    dataset = pack("imagenet-c", sorted(shared("data/photos/corrupted").glob("*.tar")), tmp_path / "out")
    assert dataset.default_parts() == list(CORRUPTIONS)
    assert [part.size for part in dataset.parts] == [100] * 17
