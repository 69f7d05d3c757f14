import re
import unicodedata

import numpy as np
import pytest
from scipy.io import savemat

from pipeline.errors import InputError
from pipeline.packing import imagenet, rows, sources
from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.data.builders import WNIDS, encoded, picture, write
from tests.pipeline.lab import deyo

IMAGE = encoded(picture(0, size=8))
CSV = "path,label,group\ncat/a 1.jpg,cat,0\nsea lion/é.jpg,sea lion,1\ncat/b.jpg,cat,1\n"
LINES = "cat/a 1.jpg 0\nsea lion/é.jpg 1\ncat/b.jpg 0\n"


@pytest.fixture
def packed(tmp_path):
    """Packs a list of images that exist: those of CSV, and a.jpg to l.jpg."""
    for name in ("cat/a 1.jpg", "cat/b.jpg", "sea lion/é.jpg", *(f"{letter}.jpg" for letter in "abcdefghijkl")):
        write(tmp_path / "pets" / name, IMAGE)

    def packed(text, classes=None, **options):
        file = write(tmp_path / "pets/labels.csv", text if isinstance(text, bytes) else text.encode())
        classes = classes and write(tmp_path / "classes.txt", "\n".join(classes).encode())
        return pack("list", [file], tmp_path / "out", classes=classes, **options)

    return packed


def column(dataset, name="labels", part=None):
    index = dataset.index(dataset.part(part) if part else dataset.parts[0])
    return dict(zip(index.keys.tolist(), getattr(index, name).tolist(), strict=True))


def table(header, *cells):
    return "\n".join([f"path,{header}", *(f"{chr(97 + row)}.jpg,{cell}" for row, cell in enumerate(cells))])


def test_four_forms_of_the_same_images_score_alike(lab):
    tree = builders.class_folders(lab.path / "pets", per_class=8)
    images, names = sorted(tree.glob("*/*"), reverse=True), ["cat", "dog", "fox"]
    keys, labels = [path.relative_to(tree) for path in images], [names.index(path.parent.name) for path in images]
    csv = write(lab.path / "a.csv", "".join(["file,class\n", *(f"{key},{key.parent}\n" for key in keys)]).encode())
    lines = write(tree / "a.txt", "".join(f"{key} {n}\n" for key, n in zip(keys, labels, strict=True)).encode())
    files = [(path.name, path.read_bytes()) for path in images]
    parquet = builders.parquet(lab.path / "a.parquet", files, labels, {"label": names})
    found = []
    for i, source in enumerate(
        [["image-folder", tree], ["list", csv, "--root", tree], ["list", lines], ["parquet", parquet]]
    ):
        assert deyo("pack", *source, "--out", f"shards{i}").out.endswith("0 = cat, 1 = dog, 2 = fox\n")
        lab.run("--rerun", dataset=f"shards{i}", domains=None, methods=["source", "tent"])
        found.append(lab.results()[["stream_id", "accuracy", "nll"]])
    assert len(found[0]) == 2
    assert all(results.equals(found[0]) for results in found)


SAVED = {
    "as it is": lambda text: text,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows": lambda text: text.replace("/", "\\").encode("cp1252"),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";").replace("\n", ";\n") + ";;;\n",
    "title": lambda text: "Images,,\n# Exported today\n\n" + text,
    "other names": lambda text: text.replace("path,label", "File Name , CLASS"),
    "quotes": lambda text: (
        re.sub(r"[^,\n]+", r'"\g<0>"', text) if "," in text else text.replace("cat/a 1.jpg", '"cat/a 1.jpg"')
    ),
    "decimals": lambda text: re.sub(r"(?m)(\d)$", r"\1.0", text, count=2),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "dot slash": lambda text: text.replace("cat/", "./cat/"),
    "fence": lambda text: f"```\n{text}```\n",
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("text", [CSV, LINES], ids=["csv", "lines"])
def test_a_list_as_people_save_it(packed, text, way):
    dataset = packed(SAVED[way](text))
    assert (dataset.name, dataset.classes) == ("pets", ["cat", "sea lion"])
    assert column(dataset) == {"cat/a 1.jpg": 0, "cat/b.jpg": 0, "sea lion/é.jpg": 1}
    assert dataset.groups == (["0", "1"] if text == CSV else [])


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg,sea lion\nb.jpg,file",
        "path label\na.jpg\tsea lion\nb.jpg  file",
        "id,label\na,sea lion\nb,file",
        ',id,path,label,notes\n0,7,a.jpg,sea lion\n1,8,b.jpg,file,"two\nlines"',
        "label,image\nsea lion,{0}/a.jpg\nfile,{0}/b.jpg",
        "path,class name,class id\na.jpg,sea lion,1\nb.jpg,file,0",
    ],
)
def test_other_forms(packed, tmp_path, text):
    dataset = packed(text.format(tmp_path / "pets"))
    assert (dataset.classes, column(dataset)) == (["file", "sea lion"], {"a.jpg": 1, "b.jpg": 0})


def test_accents_as_macos_stores_them_on_the_disk(packed, tmp_path):
    (path := tmp_path / "pets/sea lion/é.jpg").rename(unicodedata.normalize("NFD", str(path)))
    assert column(packed(CSV))["sea lion/é.jpg"] == 1


@pytest.mark.parametrize(
    ("cells", "classes", "labels", "note"),
    [
        (range(11, -1, -1), None, range(11, -1, -1), ""),
        ([2, 1, 3], None, [1, 0, 2], "labels start at 1"),
        ([0, 3], None, [0, 3], "these have no images: 1, 2"),
        ([3, 1], "xyz", [2, 0], "labels start at 1"),
        (["10", "2.0"], ["0", "1", "10", "2"], [2, 3], ""),
        (["z", "x"], "zyx", [0, 2], "1 of the 3 listed classes have no images"),
        (["-1", "1"], ["-1", "1"], [0, 1], ""),
        (["A+", "A-"], ["A-", "A+"], [1, 0], ""),
        (["True", "False"], None, [1, 0], ""),
        (WNIDS, None, [0, 303, 999], ""),
    ],
)
def test_labels(packed, capsys, cells, classes, labels, note):
    assert [label for _, label in sorted(column(packed(table("label", *cells), classes)).items())] == list(labels)
    assert note in capsys.readouterr().err


def test_numbered_classes_are_found_in_the_models_order_by_their_folders(packed):
    with pytest.raises(InputError, match="label 0 is 'cat' in the data, but 'Sea_Lion' in --classes"):
        packed(LINES, ["Sea_Lion", "cat"])
    assert column(packed(LINES, ["sea lion", "cat"]))["cat/b.jpg"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV + "x.jpg,cat,0\ny.jpg,cat,0", r"2 of the 5 images .* 'x\.jpg' \(line 5\), 'y\.jpg' \(line 6\)"),
        ("x.jpg 0\ny.jpg 1", "missing .* --root"),
        (CSV + "cat/../cat/b.jpg,cat,1", r"1 rows repeat an image: .*line 4, and .*line 5"),
        ("path,label,split\na.jpg,0,train\na.jpg,1,test", "repeat an image"),
        (CSV + "a.jpg,Sea_Lion.,0", r"line 5: the label 'Sea_Lion\.' is spelled 'sea lion' in .*line 3"),
        (CSV + "a.jpg,,0", "line 5: the label is empty"),
        (CSV + "a.jpg,#N/A,0", "line 5: '#N/A' does not look like a label"),
        (CSV + "a.jpg,<b>cat</b>,0", "line 5: .* does not look like a label"),
        (CSV + "a.jpg,cat,", "line 5: the group is empty"),
        (CSV + "a.jpg,cat,NaN", "line 5: 'NaN' does not look like a group"),
        (CSV + "a.jpg,cat,about 0", "line 5: the group is 'about 0', but groups must be all names"),
        (table("label,domain", "0,art", "1,#N/A"), "line 3: '#N/A' does not look like a domain"),
        (CSV + "a.jpg,tench, Tinca,0", "line 5 has more cells"),
        ('path,label,note\na.jpg,0,"big\nb.jpg,1,\nc.jpg,1,small"', "line 4 ends a cell that holds other rows"),
        (LINES + "a.jpg n/a", "line 4: 'n/a' does not look like a label"),
        (LINES + "a.jpg -1", "line 4: the label is '-1'"),
        (LINES + "a.jpg 1 0", "line 4 is not an image's path and then its label"),
        (LINES + "a.jpg", "line 4 is not"),
        (LINES + "a.jpg 1.000", r"line 4: the label 1\.000 may mean 1 or 1000"),
        (LINES + "a.jpg 100000", "labels go from 0 to 99,999"),
        (table("label", 0.5, 1.5), r"line 2: the label is '0\.5'"),
        (table("label", 1, 3), "may start at 0 or at 1"),
        (table("label", "cat", "cat"), "one class only"),
        (table("label", WNIDS[0], "misc"), "line 3: it is not a class of imagenet"),
        (table("label,split", "0,train", "1,2"), "line 3: the split is '2'"),
        (table("label,domain", "0,art", "1,Art"), "line 3: the domain 'Art' is spelled 'art'"),
        (table("width", 3, 4), r"holds the labels\. It has: path, width\. Name it with --column label=NAME"),
        (table("label,class", "0,cat", "1,cat"), r"holds the labels\. It has: label, class\."),
        (table("label,class", "n/a,cat", "1,dog"), "line 2, with 'n/a' and 'cat'"),
        ("Foto;Art\na.jpg;0\nb.jpg;1", r"holds the images\. It has: Foto, Art\."),
        ("0\n1\n", "has labels but no paths"),
        ("path,label\n", "lists no images"),
        ("", "lists no images"),
        (b"PK\x03\x04", "Save a workbook as CSV"),
    ],
)
def test_a_bad_list_is_named(packed, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        packed(text)
    assert not (tmp_path / "out").exists()


def test_columns_of_other_names(packed):
    text = "Foto;Art;Ort;group\na.jpg;y;land;p1\nb.jpg;x;water;p2"
    for flag, message in [("label", "takes ROLE=NAME"), ("lable=Art", "mean 'label'"), ("label=Typ", "column 'Typ'")]:
        with pytest.raises(InputError, match=message):
            packed(text, columns=["image=Foto", flag])
    dataset = packed(text, columns=["image=Foto", "label=Art", "domain=Ort", "group="])
    assert (dataset.default_parts(), dataset.groups) == (["land", "water"], [])
    assert column(dataset, part="land") == {"a.jpg": 1}


def test_domains_splits_and_groups_reach_the_results(packed, lab):
    cells = [
        "0,art,Train,",
        "1,photo,train,",
        "0,art,val,old",
        "0,art,TEST,old",
        "1,art,test,young",
        "2,photo,test,old",
    ]
    dataset = packed(table("label,domain,split,group", *cells))
    assert [(part.name, part.size) for part in dataset.parts] == [
        ("train", 2),
        ("art-validation", 1),
        ("art", 2),
        ("photo", 1),
    ]
    assert (dataset.default_parts(), dataset.groups) == (["art", "photo"], ["old", "young"])
    assert column(dataset, "groups", "art") == {"d.jpg": 0, "e.jpg": 1}
    lab.run(dataset=dataset.location, domains="art", methods=["source"])
    (result,) = lab.results().itertuples()
    assert result.worst_group_accuracy == min(result.group_accuracy_old, result.group_accuracy_young)


def test_a_stray_group_shows(packed, capsys):
    packed(table("label,group", "0,land", "1,land", "1,lnad"))
    assert "The smallest group is 'lnad' in clean, with 1 image\n" in capsys.readouterr().err


def test_a_validation_split_is_streamed_where_there_is_no_test_split(packed):
    assert packed(table("label,split", "0,train", "1,val")).default_parts() == ["validation"]


def test_pacs_lists_are_domains_and_count_from_one(tmp_path):
    lists = []
    for domain, classes in {"art": ["dog", "horse"], "photo": ["horse"], "train": ["dog"]}.items():
        builders.class_folders(tmp_path / "kfold" / domain, classes, per_class=1)
        text = "".join(f"{domain}/{name}/000.jpg {1 + (name == 'horse')}\n" for name in classes)
        lists.append(write(tmp_path / f"lists/{domain}.txt", text.encode()))
    dataset = pack("list", [lists[0], f"real={lists[1]}", lists[2]], tmp_path / "out", root=tmp_path / "kfold")
    assert (dataset.default_parts(), dataset.training_part().size) == (["art", "real"], 1)
    assert (dataset.classes, column(dataset, part="real")) == (["dog", "horse"], {"photo/horse/000.jpg": 1})


def test_lists_that_number_a_class_differently_are_refused(tmp_path):
    lists = []
    for domain, classes in {"art": ["cat", "dog", "fox"], "photo": ["dog", "fox"]}.items():
        builders.class_folders(tmp_path / domain, classes, per_class=1)
        text = "".join(f"{domain}/{name}/000.jpg {label}\n" for label, name in enumerate(classes))
        lists.append(write(tmp_path / f"{domain}.txt", text.encode()))
    with pytest.raises(InputError, match=r"'dog' has the label 0 in .*photo\.txt, but another in .*art\.txt"):
        pack("list", lists, tmp_path / "out")


@pytest.mark.parametrize("counted", ["imagenet-r", "imagenet"])
def test_a_list_of_imagenet_r_may_count_its_own_classes_or_all(packed, counted):
    wnids = [imagenet.wnids("imagenet-r")[label] for label in (3, 199)]
    cells = (f"{imagenet.wnids(counted).index(wnid)},{wnid}" for wnid in wnids)
    dataset = packed(table("label,wnid", *cells), name="imagenet-r")
    assert (column(dataset), len(dataset.kept_logits)) == ({"a.jpg": 3, "b.jpg": 199}, 200)


@pytest.mark.parametrize("classes", [None, "wxyz", "0123"])
@pytest.mark.parametrize(("first", "labels"), [(0, [1, 3]), (1, [0, 2])])
def test_labels_without_a_zero_need_their_first_label(packed, classes, first, labels):
    if classes != "0123":  # That list names the classes as the table does.
        with pytest.raises(InputError, match="--first-label 0"):
            packed(table("label", 1, 3), classes)
    assert list(column(packed(table("label", 1, 3), classes, first_label=first)).values()) == labels


def test_a_few_wnids_keep_the_lists_own_numbers(packed):
    assert packed(table("label,wnid", f"0,{WNIDS[1]}", f"1,{WNIDS[0]}")).classes == [WNIDS[1], WNIDS[0]]


def test_lists_in_several_folders_share_a_training_split(tmp_path):
    for site in "ab":
        builders.class_folders(tmp_path / site, per_class=1)
        write(tmp_path / site / "all.csv", b"path,label,split\ncat/000.jpg,0,train\ndog/000.jpg,1,test")
    with pytest.raises(InputError, match="both be the domain 'all'"):
        pack("list", [tmp_path / site / "all.csv" for site in "ab"], tmp_path / "out")
    dataset = pack("list", [f"{site}={tmp_path / site}/all.csv" for site in "ab"], tmp_path / "out")
    assert list(column(dataset, part="train")) == ["a/cat/000.jpg", "b/cat/000.jpg"]


VALIDATION = [f"ILSVRC2012_val_{number:08d}" for number in (1, 2, 3)]
FIRST = ("n01751748", *WNIDS[1:])  # The first image's real class.


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{name}.JPEG {label}\n" for name, label in zip(VALIDATION, [65, 303, 999], strict=True)),
        "".join(f"{name}.JPEG {label}\n" for name, label in zip(VALIDATION, [66, 304, 1000], strict=True)),
        "ImageId,PredictionString\n"
        + "".join(f"{n},{w} 1 2 3 4 {w} 5 6 7 8\n" for n, w in zip(VALIDATION, FIRST, strict=True)),
        "\n".join(FIRST),
        "2\n3\n1\n",
    ],
    ids=["val.txt", "from one", "kaggle", "wnids", "development kit"],
)
def test_imagenets_flat_validation_folder(tmp_path, text):
    for i, (name, wnid) in enumerate(zip(VALIDATION, FIRST, strict=True)):
        write(tmp_path / f"flat/{name}.JPEG", image := encoded(picture(i)))
        write(tmp_path / f"sorted/{wnid}/{name}.JPEG", image)
    synsets = np.array([(1, FIRST[2]), (2, FIRST[0]), (3, FIRST[1])], dtype=[("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(tmp_path / "meta.mat", {"synsets": synsets[:, None]})
    dataset = pack("list", [write(tmp_path / "labels", text.encode())], tmp_path / "out", root=tmp_path / "flat")
    expected = pack("image-folder", [tmp_path / "sorted"], tmp_path / "expected")
    assert (dataset.name, dataset.classes, dataset.parts) == ("imagenet-val", expected.classes, expected.parts)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({1: 490, 2: 0}, "not their wnids' places"),
        ({1: 65, 2: 1000}, "labels go from 0 to 999"),
        ({2: 361, 3: 171}, "--first-label"),
    ],
)
def test_the_development_kits_numbers_do_not_pass_for_labels(packed, tmp_path, labels, message):
    files = {write(tmp_path / f"pets/{VALIDATION[n - 1]}.JPEG", IMAGE).name: label for n, label in labels.items()}
    with pytest.raises(InputError, match=message):
        packed("".join(f"{name} {label}\n" for name, label in files.items()))


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (rows, "MAX_ROWS", "rows to 2, and the limit is 1"),
        (rows, "MAX_PARTS", "2 parts, and the limit is 1"),
        (rows, "MAX_GROUPS", "2 groups, and the limit is 1"),
        (sources, "MAX_FILE_BYTES", r"labels\.csv is larger than the limit"),
    ],
)
def test_a_list_past_a_limit_is_refused_before_any_image_is_read(packed, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 1)
    monkeypatch.delattr("pipeline.data.decoding.check")
    with pytest.raises(InputError, match=message):
        packed(table("label,domain,group", "0,a,a", "1,b,b") + "\n")
