import pytest

from pipeline.data.manifest import Manifest
from pipeline.errors import InputError


def test_the_number_of_outputs_has_a_default_when_packing_but_must_be_stored():
    manifest = Manifest(kind="new", name="new", classes=["a", "b"])
    assert Manifest.parse(manifest.model_dump_json().encode(), "dataset.json").model_outputs == 2
    with pytest.raises(InputError, match="is damaged"):
        Manifest.parse(manifest.model_dump_json(exclude={"model_outputs"}).encode(), "dataset.json")
