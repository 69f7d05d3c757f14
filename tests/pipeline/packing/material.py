"""What the tests of packing share."""

import json

from pipeline.data.dataset import Dataset
from tests.pipeline.data.builders import encoded, picture, write

IMAGE = encoded(picture(0, size=8))


def tree(root, *folders):
    for folder in folders:
        write(root / folder / "a.jpg", IMAGE)
    return root


def stored_by_an_earlier_release(dataset, change):
    path = dataset.local_path / "dataset.json"
    manifest = json.loads(path.read_text())
    del manifest["class_order"]
    change(manifest)
    path.write_text(json.dumps(manifest))
    return Dataset.open(dataset.location)
