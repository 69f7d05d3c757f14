"""Growing a copied run folder, with none of its author's files but the dataset."""

import json
import shutil

import numpy as np
import pytest

import pipeline
from pipeline.grid.kept_files import short_names
from tests.pipeline.lab import deyo, predictions
from tests.pipeline.plugins.test_plugins import LOSSES, OURS


@pytest.fixture
def author(lab):
    """The folder of an author whose grid names a file of every kind, and whose run has one seed."""
    home = lab.path / "author"
    for name, text in {"code/ours.py": OURS, "losses.py": LOSSES, "code/losses.py": LOSSES, "other.py": OURS}.items():
        lab.write(f"author/{name}", text)
    lab.write("author/scale.txt", "2")
    shutil.copytree(lab.dataset, home / "shards")
    shutil.copy(lab.model["checkpoint"], lab.write("author/a/net.safetensors", ""))
    np.save(home / "order.npy", np.arange(8)[::-1])
    lab.run(limit=12, methods=["source"])
    keys = predictions(lab.out).popitem()[1]["key"]
    lab.write("author/keys.txt", "\n".join(keys))
    grid = {
        "dataset": "shards",
        "domains": ["day"],
        "subset": "keys.txt",
        "scenarios": [{"name": "replay", "order": "order.npy"}, "mild"],
        "seeds": [1],
        "models": [lab.model | {"checkpoint": "a/net.safetensors"}],
        "methods": [{"name": "code/ours.py:Ours", "scale_file": "scale.txt"}, {"name": "other:Ours", "label": "other"}],
    }
    grow(lab.write("author/grid.yaml", json.dumps(grid)), home / "run")
    return home


def grow(grid, out, *flags, code=0):
    ended = deyo("run", grid, "--out", out, "--in-process", *flags)
    assert ended.code == code, ended.err
    return ended.err


def test_a_seed_and_a_method_are_added_from_what_the_folder_holds(lab, author):
    copy = shutil.copytree(author / "run", lab.path / "theirs/run")
    grow(author / "grid.yaml", author / "run", "--set", "seeds=[1, 2]")
    expected = predictions(author / "run")
    shutil.rmtree(author)

    more = lab.write("theirs/more.yaml", deyo("grids", copy).out)
    assert "there is no dataset" in grow(more, copy, code=2)
    said = grow(more, copy, "--dataset", lab.dataset, "--set", "seeds=[1, 2]")
    assert "4 of 8 streams to run" in said
    assert [line.split()[0] for line in said.splitlines() if "is not there" in line] == [
        "ours.py:Ours",
        "other:Ours",
        "keys.txt",
        "order.npy",
        "net.safetensors",
        "scale.txt",
    ]
    assert predictions(copy) == expected

    more.write_text(deyo("grids", copy).out.replace("methods:\n", "methods:\n- bn\n"))
    assert "4 of 12 streams to run" in grow(more, copy)
    assert len(pipeline.load_results(copy)) == 12


def test_the_authors_own_grid_works_too_but_another_path_is_not_taken_for_theirs(lab, author):
    theirs = lab.path / "theirs"
    theirs.mkdir()
    for name in ("run", "grid.yaml"):
        shutil.move(author / name, theirs)
    assert "0 of 4 streams to run" in grow(theirs / "grid.yaml", theirs / "run")
    text = (theirs / "grid.yaml").read_text()
    for old, new, words in [("a/net", "b/net", "b/net.safetensors does not"), ("code/", "cod/", "ours.py does not")]:
        assert words in grow(lab.write("theirs/grid.yaml", text.replace(old, new)), theirs / "run", code=2)


def test_paths_keep_just_enough_to_tell_them_apart():
    paths = ["/x/a/net.pt", "/x/b/net.pt", "/x/keys.txt", "/x::package.ours:Ours"]
    assert list(short_names(paths).values()) == ["a/net.pt", "b/net.pt", "keys.txt", "package.ours:Ours"]
