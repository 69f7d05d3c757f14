"""Sources that could pass for a benchmark that they are not."""

import numpy as np
import pytest

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Manifest
from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from pipeline.packing.shards import Sample
from pipeline.packing.staging import Contents, write_dataset
from tests.pipeline.data.builders import WNIDS, encoded, picture, write
from tests.pipeline.data.reading import model, pixels
from tests.pipeline.packing.material import IMAGE, stored_by_an_earlier_release, tree


@pytest.mark.parametrize(
    ("corruptions", "options", "name", "doubted"),
    [
        (["fog_3d", "near_focus"], {}, "imagenet-3dcc", False),
        (["rain"], {}, "imagenet-other-corruptions", False),
        (["Gaussian Noise", "spatter"], {}, "imagenet-c", False),
        (["fog", "fog_3d"], {}, "imagenet-c", True),
        (["fog", "fog_3d"], {"name": "foggy"}, "foggy", False),
    ],
)
def test_other_corruptions_do_not_pass_for_imagenet_c(tmp_path, corruptions, options, name, doubted):
    for corruption in corruptions:  # One archive at a time.
        source = tree(tmp_path / corruption, f"5/{WNIDS[0]}")
        dataset = pack("imagenet-c", [source], tmp_path / "out", **options)
    assert dataset.name == name
    assert (dataset.notices, "fog_3d" in dataset.manifest.held_out) == ([], doubted)
    old = stored_by_an_earlier_release(dataset, lambda manifest: manifest.update(held_out=[]))
    assert ["fog_3d" in doubt.text for doubt in old.notices] == ([True] if doubted else [])


def test_imagenet_c_bar_is_numbered_by_strength_and_not_cropped_again(tmp_path):
    images = {strength: picture(i, size=224) for i, strength in enumerate(["1.00", "2.00", "9.00", "10.00"])}
    for strength, image in images.items():
        write(tmp_path / f"in/inverse_sparkles/{strength}/{WNIDS[0]}/a.JPEG", encoded(image, "BMP"))
    dataset = pack("imagenet-c", [tmp_path / "in"], tmp_path / "out")
    assert (dataset.name, [part.severity for part in dataset.parts]) == ("imagenet-c-bar", [1, 2, 4, 5])
    seen = pixels(
        dataset, dataset.part("inverse_sparkles", 5), dataset.manifest.preprocessing.resolve(model(224, 0.875), {})
    )
    assert np.array_equal(seen[0].permute(1, 2, 0), images["10.00"])
    with pytest.raises(InputError, match="name the severity folders 1 to 5"):
        pack("imagenet-c", [tree(tmp_path / "other", f"sparkles/1.23/{WNIDS[0]}")], tmp_path / "refused")


@pytest.mark.parametrize(
    ("kind", "size", "note"),
    [
        ("imagenet-c", 224, None),
        ("image-folder", 224, "set `crop_pct: 1`"),
        ("image-folder", 256, None),
    ],
)
def test_images_that_may_be_cropped_already_are_noted(tmp_path, capsys, kind, size, note):
    write(tmp_path / f"in/fog/5/{WNIDS[0]}/a.JPEG", encoded(picture(0, size=size)))
    pack(kind, [tmp_path / "in"], tmp_path / "out")
    said = capsys.readouterr().err
    assert note in said if note else " px" not in said


def test_a_cifar_array_of_one_severity_is_refused_or_doubted(tmp_path):
    labels = np.random.RandomState(0).randint(0, 10, 200)
    np.save(tmp_path / "labels.npy", labels)
    np.save(tmp_path / "fog.npy", np.zeros((200, 32, 32, 3), np.uint8))
    with pytest.raises(InputError, match=r"fog\.npy is not five severities of the same 40 images"):
        pack("cifar-c", [tmp_path / "fog.npy", tmp_path / "labels.npy"], tmp_path / "out")

    manifest = Manifest(kind="cifar-c", name="cifar10-c", classes=list("0123456789"), model_outputs=10)
    fifths = [Sample("fog", "00000", severity, IMAGE, "fog.npy", severity) for severity in range(1, 6)]
    (doubt,) = write_dataset(Contents(manifest, fifths), tmp_path / "out", 1).notices
    assert doubt.code == "one_severity_cut_in_five"
    (tmp_path / "out/fog-1/index.parquet").unlink()
    assert Dataset.open(tmp_path / "out").notices == []  # The other parts can still be run.
