"""One random dataset, written in every form that `deyo pack` reads."""

import csv
import json
import random
import shutil

import numpy as np
import pytest

from pipeline.data.decoding import encode
from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.data.builders import write

NAMES = [
    ["ant", "bee", "sea lion", "tench, Tinca", "café", "猫", "file", "o'clock"],
    ["table", "The_Tower", "tiger", "Zebra", "apple", "bus_stop"],
    [f"class{number}" for number in (1, 2, 3, 10, 11, 20)],
]
FILES = ["{}.jpg", "{}.JPEG", "my photo {}.png", "é{}.jpe", "a.b.{}.ppm", "{} (1).jpg"]


def random_dataset(rng):
    """The classes in a model's order, and each image's split, class, path and bytes. Every image is another."""
    pool = rng.choice(NAMES)
    classes = rng.sample(pool, rng.randint(2, len(pool)))
    splits = rng.choice([["test"], ["train", "test"], ["train", "validation", "test"]])
    cells = [(split, name) for split in splits for name in classes for _ in range(rng.randint(1, 2))]
    rng.shuffle(cells)
    return classes, [
        (split, name, f"{split}/{name}/{rng.choice(FILES).format(i)}", encode(np.full((2, 2), i, np.uint8)))
        for i, (split, name) in enumerate(cells)
    ]


def forms(root, classes, rows, rng):
    """Each form's kind and sources, and whether it states the order of the classes."""
    splits = sorted({row[0] for row in rows})
    by_split = {split: [row[1:] for row in rows if row[0] == split] for split in splits}
    for _, _, path, image in rows:
        write(root / path, image)
    yield "image-folder", [f"{split}={root / split}" for split in splits], False
    yield (
        "image-folder",
        [f"{split}={shutil.make_archive(root / split, 'zip', root, split)}" for split in splits],
        False,
    )

    table = [(path, name, split) for split, name, path, _ in rows]
    table.insert(rng.choice([0, rng.randint(0, len(table))]), ("path", "label", "split"))
    with (root / "all.csv").open("w", encoding=rng.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="") as file:
        csv.writer(file, delimiter=rng.choice(",;\t")).writerows(table)
    yield "list", [root / "all.csv"], False

    first, entries = rng.randint(0, 1), {}
    for split, own in by_split.items():
        entries[split] = [[path, classes.index(name), name] for name, path, _ in own]
        write(root / f"{split}.txt", "".join(f"{path} {n + first}\n" for path, n, _ in entries[split]).encode())
        images, labels = [(path, image) for _, path, image in own], [label for _, label, _ in entries[split]]
        builders.parquet(root / f"{split}-00000-of-00001.parquet", images, labels, {"label": classes})
        for i, ((_, image), label) in enumerate(zip(images, labels, strict=True)):
            write(root / f"samples-{split}/{i}.ppm", image)
            write(root / f"samples-{split}/{i}.cls", b"%d" % (label + first))
        builders.archive(root / f"samples-{split}", root / f"{split}.tar")
    yield "list", [f"{split}={root / split}.txt" for split in splits], True
    yield "list", [write(root / "split.json", json.dumps(entries, indent=1).encode())], True
    yield "parquet", [root], True
    yield "webdataset", [f"{split}={root / split}.tar" for split in splits], True


@pytest.mark.parametrize("seed", range(20))
def test_every_form_gives_each_image_its_class_and_loses_none(tmp_path, seed):
    rng = random.Random(seed)
    classes, rows = random_dataset(rng)
    listed = write(tmp_path / "classes.txt", "\n".join(classes).encode())

    def check(dataset, order):
        found = []
        for part in dataset.parts:
            index = dataset.index(part)
            found += [
                (part.name, order[label], dataset.read_image(part, index, i)) for i, label in enumerate(index.labels)
            ]
        assert sorted(found) == sorted((split, name, image) for split, name, _, image in rows)
        assert (dataset.default_parts(), dataset.model_outputs, dataset.notices) == (["test"], len(classes), [])

    by_value = sorted(classes, key=lambda name: (int(name[5:]), "") if name[:5] == "class" else (0, name.lower()))
    for number, (kind, sources, numbered) in enumerate(forms(tmp_path / "in", classes, rows, rng)):
        check(pack(kind, sources, tmp_path / f"listed{number}", classes=listed), classes)
        if numbered or by_value == sorted(classes):
            check(pack(kind, sources, tmp_path / f"plain{number}"), classes if numbered else by_value)
        else:
            with pytest.raises(InputError, match="order of the classes is open"):
                pack(kind, sources, tmp_path / "refused")
            check(pack(kind, sources, tmp_path / f"natural{number}", class_order="natural"), by_value)
