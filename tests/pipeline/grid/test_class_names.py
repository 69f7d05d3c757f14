"""Which words CLIP gets for a dataset's classes, and which benchmark's settings its methods get."""

import json

import numpy as np
import pytest

from pipeline.driver.planning import Request, make_plan
from pipeline.packing.imagenet import wnids
from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo
from tests.pipeline.models.photos import assert_predicts_as
from tests.pipeline.models.tiny_clip import CLIP, zero_shot

pytestmark = pytest.mark.xdist_group("open_clip")
CLIP_GRID = {"models": [CLIP], "methods": ["source"], "domains": None}
WORDS = ["tabby cat", "Café dog", "fox"]


def folders(lab, classes, *flags, file="{}.jpg"):
    for label, name in enumerate(classes):
        image = builders.encoded(builders.picture(label, label % 3, (40, 40)))
        builders.write(lab.path / "source" / name / file.format(label), image)
    assert (ended := deyo("pack", "image-folder", "source", "--out", "packed", *flags)).code == 0, ended.err
    return str(lab.path / "packed")


def names(lab, dataset, **grid):
    planned = make_plan(Request(lab.grid(**CLIP_GRID | {"dataset": str(dataset)} | grid), lab.out))
    return json.loads(planned.files[planned.plan.streams[0].model.class_names])


def test_imagenets_classes_get_their_usual_names(lab):
    found = names(lab, folders(lab, wnids()[:2]))
    assert (len(found), found[:2], found[657], found[744]) == (1000, ["tench", "goldfish"], "missile", "missile")


def test_some_of_imagenets_classes_get_theirs(lab):
    assert names(lab, folders(lab, wnids()[1:3], "--class-order", "natural")) == ["goldfish", "great white shark"]


def test_imagenet_in_wordnets_words_gets_the_usual_names(lab):
    from timm.data.imagenet_info import ImageNetInfo

    synonyms = ImageNetInfo().label_descriptions()
    synonyms[517] = "crane2"  # As on the Hugging Face hub.
    images = [(f"{n}.jpg", builders.encoded(builders.picture(n, n, (40, 40)))) for n in range(2)]
    file = builders.parquet(lab.path / "test.parquet", images, [0, 1], {"label": synonyms})
    assert names(lab, pack("parquet", [file], lab.path / "packed").location)[:2] == ["tench", "goldfish"]


def test_imagenet_r_has_logits_for_its_200_names_alone(lab):
    from open_clip import IMAGENET_CLASSNAMES

    dataset = folders(lab, wnids("imagenet-r")[:4], "--name", "imagenet-r")
    own = [IMAGENET_CLASSNAMES[wnids().index(wnid)] for wnid in wnids("imagenet-r")]
    assert_predicts_as(lab, CLIP, *zero_shot(own), dataset)
    assert names(lab, dataset, class_names=list(IMAGENET_CLASSNAMES)) == own


@pytest.mark.parametrize(("count", "expected"), [(10, ["automobile", "truck"]), (100, ["aquarium_fish", "worm"])])
def test_cifar_c_needs_no_setting_under_any_name(lab, count, expected):
    (lab.path / "source").mkdir()
    np.save("source/labels.npy", np.tile([0, count - 1], 5))
    np.save("source/fog.npy", np.random.RandomState(0).randint(256, size=(10, 32, 32, 3), dtype=np.uint8))
    assert deyo("pack", "cifar-c", "source", "--out", "packed", "--name", "mine").code == 0
    found = names(lab, "packed")
    assert [found[1], found[-1]] == expected and len(set(found)) == count and found == sorted(found)
    (stream,) = lab.plan(**CLIP_GRID | {"dataset": "packed", "methods": ["batclip"]}).streams
    assert stream.method.settings["optimizer"] == ("adamw" if count == 10 else "adam")
    assert stream.method.settings["lr"] == (1e-3 if count == 10 else 5e-4)


def test_a_stored_imagenet_c_needs_no_setting(lab):
    file = builders.imagenet_c(lab.path / "stored").local_path / "dataset.json"
    newer = ("class_names", "class_order", "image_sizes", "resized_beforehand")
    file.write_text(json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key not in newer}))
    assert names(lab, "stored")[0] == "tench"


@pytest.mark.parametrize(
    "classes",
    [["0", "1", "2"], ["class_0", "class_1"], ["001.Albatross", "002.Auklet"], ["n00000001", "n00000002", "cat"]],
)
def test_numbers_and_ids_are_refused_until_they_get_names(lab, classes):
    dataset = folders(lab, classes, "--class-order", "natural")
    assert "`class_names: names.txt`" in lab.refusal(**CLIP_GRID, dataset=dataset)
    assert names(lab, dataset, class_names=WORDS[: len(classes)]) == WORDS[: len(classes)]


def test_words_with_digits_are_names(lab):
    assert names(lab, folders(lab, cars := ["Audi A5 2012", "BMW M5 2012"])) == cars


def test_a_file_as_people_save_it_gives_the_names_of_a_clean_one(lab):
    dataset = folders(lab, ["c0", "c1", "c2"])
    forms = [
        "\r\n".join([*WORDS, "", ""]).encode("utf-8-sig"),
        "\r\n".join(WORDS).encode("utf-16"),
        '# Pets\n "tabby cat",,\n\nCafe\u0301 dog,,\nfox ,,\n'.encode(),
        json.dumps(WORDS).encode(),
        json.dumps({name: label for label, name in enumerate(WORDS)}).encode(),
        "0 tabby cat\n1 Café dog\n2 fox".encode(),
        "1. tabby cat\n2. Café dog\n3. fox".encode(),
        'id;name\n2;fox\n0;"tabby cat"\n1;Café dog'.encode(),
        '"0","tabby cat"\n"1","Café dog"\n"2","fox"'.encode(),
        "c2\tfox\nc1\tCafé dog\nc0\ttabby cat\nc9\tother".encode(),
    ]
    for content in forms:
        (lab.path / "names.txt").write_bytes(content)
        assert names(lab, dataset, class_names="names.txt") == WORDS, content


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("My pets\nkitten\npuppy\ncub", "no title"),
        ("Classes\nkitten\npuppy", "heading"),
        ("kitten, puppy, cub", "names 1:"),
        ("", "names 0"),
        ("Dog\nCat\nFox", "another order"),
        ("kitten,0\npuppy,1\ncub,2", "numbers or ids"),
        ("n02123045\nn02085620\nn02119022", "numbers or ids"),
        ('["kitten", "", "cub"]', "name in words"),
    ],
)
def test_a_file_that_may_be_misread_is_refused(lab, text, words):
    lab.write("names.txt", text)
    assert words in lab.refusal(models=[CLIP], class_names="names.txt")


def test_a_name_may_begin_with_its_class_and_two_may_be_equal(lab):
    lab.write("names.txt", "cat at home\ndog at home\nfox at home")
    assert names(lab, lab.dataset, class_names="names.txt")[0] == "cat at home"
    assert names(lab, lab.dataset, class_names=["pet", "pet", 7]) == ["pet", "pet", "7"]


def test_a_text_that_is_too_long_is_refused_before_launch(lab):
    assert "77" in lab.run(models=[CLIP], class_names=["cat", "dog", "fox " * 80], code=2).err


@pytest.mark.parametrize(
    ("classes", "file", "settings"),
    [
        (lambda: wnids()[:2], "ILSVRC2012_val_{:08}.JPEG", (1, 2, 5)),
        (lambda: wnids("imagenet-a"), "{}.jpg", (64, 2, 5)),
        (lambda: wnids("imagenet-r"), "{}.jpg", (64, 1, 8)),
        (lambda: wnids()[:2], "sketch_{}.JPEG", (64, 2.363, 7.45)),
        (lambda: map(str, range(1000)), "{:040x}.jpeg", (64, 1, 8)),
    ],
    ids=["val", "a", "r", "sketch", "v2"],
)
def test_each_variant_of_imagenet_gets_its_published_settings_under_any_name(lab, classes, file, settings):
    dataset = folders(lab, classes(), "--name", "mine", file=file)
    (stream,) = lab.plan(**CLIP_GRID | {"dataset": dataset, "methods": ["tda"]}).streams
    assert tuple(map(stream.method.settings.get, ["views", "positive_weight", "positive_sharpness"])) == settings
    assert not stream.method.departures
