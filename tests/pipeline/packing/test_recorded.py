"""What `deyo pack` records beside the labels."""

from pipeline.packing.kinds import pack
from tests.pipeline.data.builders import class_folders, encoded, picture, write


def test_the_sizes_of_each_parts_images_are_recorded_and_kept_when_a_part_is_added(tmp_path):
    varied = class_folders(tmp_path / "varied", per_class=1, size=20)
    for number, size in enumerate([16, 18, (24, 16), 30, 40]):
        write(varied / f"cat/extra{number}.jpg", encoded(picture(number, size=size)))
    pack("image-folder", [f"varied={varied}"], tmp_path / "out", name="toy")
    even = class_folders(tmp_path / "even", per_class=1, size=(12, 8))
    sizes = pack("image-folder", [f"even={even}"], tmp_path / "out", name="toy").manifest.image_sizes
    assert sizes == {"varied": [(16, 16), (24, 16), (40, 40)], "even": [(12, 8)]}
