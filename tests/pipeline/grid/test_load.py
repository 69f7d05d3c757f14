"""Grid files as people write them."""

import pytest

from pipeline.errors import InputError
from pipeline.grid.load import read_grid
from pipeline.grid.schema import Grid
from pipeline.grid.sweeps import labelled_entries

CLEAN = "dataset: shards\nseeds: [2024]\nmodels: [resnet18]\nmethods:\n  - {name: deyo, lr: 0.001}\n"


@pytest.fixture
def load(tmp_path):
    def load(content, *settings):
        (path := tmp_path / "grid.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return Grid.checked(read_grid(path, settings))

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode() + b"# caf\xe9\n",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("[2024]", "2024"),
        CLEAN.replace("[resnet18]", "resnet18"),
        CLEAN.replace("shards", "~/shards"),
        CLEAN + "name:\nlimit:\ncorruptions: all\n",
        CLEAN + "domains: [all]\n",
    ],
)
def test_other_spellings_give_the_same_grid(load, content, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "seeds: [1]\n", 'line 6: found duplicate key "seeds"'),
        (CLEAN.replace("0.001", "0.001, lr: 2"), 'duplicate key "lr"'),
        (CLEAN + "stream_speed: 1\n", "`scenarios: [{name: mild, stream_speed: ...}]`"),
        (CLEAN + "probe_dataset: bundled:digit\n", "Did you mean 'bundled:digits'?"),
        (CLEAN + "limt: 5\n", "unknown key 'limt'. Did you mean 'limit'?"),
        (CLEAN + "limit: true\n", "limit: should be an integer, but is True"),
        (CLEAN + "limit: 0\n", "limit: should be greater than 0"),
        (CLEAN + "subset: 0.5\n", "subset: should be an integer"),
        (CLEAN + "severities: [6]\n", "severities.0"),
        (CLEAN + "precision: fp16\n", "'bf16'"),
        (CLEAN + "domains: [a]\ncorruptions: [b]\n", "two spellings"),
        (CLEAN.replace("[resnet18]", "[{name: resnet18, chekpoint: a}]"), "models.resnet18: unknown key 'chekpoint'"),
        (CLEAN.replace("[resnet18]", "[{resnet18: {input_size: 3}}]"), "models.0: an entry is a name"),
        (CLEAN.replace("[resnet18]", "[]"), "models: list should have at least 1 item"),
        (CLEAN.replace("0.001", "{sweep: 3}"), "a sweep is"),
        (CLEAN.replace("dataset: shards\n", ""), "--dataset"),
        (CLEAN.replace("  - ", "\t- "), "line 5"),
        (b"PK\x03\x04\x00\x00\x81\x8d" * 4, "it is not a text file"),
        (CLEAN + "name: !!python/object/apply:os.getcwd []\n", "line 6"),
        (CLEAN.replace(": ", ":\xa0", 1), "Line 1 has a no-break space"),
        ("", "a grid is a mapping"),
        pytest.param(CLEAN + "#" * 300_000, "a grid may have 256,000", id="large"),
        pytest.param("a: " + "[" * 30 + "]" * 30, "nested more than 20", id="deep"),
        pytest.param("a: " + "[" * 600 + "]" * 600, "nested more than 20", id="very deep"),
        ("a: &a [*a]", "nested more than 20"),
        pytest.param(
            "a0: &a0 [1]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12)),
            "more than 200,000 values",
            id="aliases",
        ),
        pytest.param(
            "a0: &a0 {k: 1}\n" + "".join(f"a{i}: &a{i} {{<<: [{f'*a{i - 1}, ' * 9}]}}\n" for i in range(1, 12)),
            "more than 200,000 values",
            id="merges",
        ),
        ("a: &a {<<: *a}", "nested more than 20"),
        ("[a]: 1", "line 1: a key must be"),
    ],
)
def test_a_bad_grid_is_refused_with_its_cause(load, content, message):
    with pytest.raises(InputError) as refusal:
        load(content)
    assert message in str(refusal.value)


@pytest.mark.parametrize("name", ["café", "cafe\N{COMBINING ACUTE ACCENT}", "✓", "数据"])
def test_text_in_a_grid_is_kept_as_it_is_written(load, name):
    assert load(f"{CLEAN}name: {name}\n").name == name


def test_a_long_chain_of_merges_is_not_deep(load):
    chain = "".join(f"  - &m{i} {{<<: [*m{i - 1}], lr: {i}}}\n" for i in range(1, 30))
    methods = load(CLEAN.replace("- {", "- &m0 {") + chain).methods
    assert [method.label for method in methods[1:]] == [f"deyo (lr={i})" for i in range(1, 30)]


def test_labelling_takes_work_in_proportion_to_the_entries():
    class Counted(dict):
        looks = 0

        def get(self, *arguments):
            Counted.looks += 1
            return super().get(*arguments)

    labelled = labelled_entries("methods", [Counted(name="tent", lr=i, layers="all") for i in range(2000)])
    assert [entry["label"] for entry in labelled] == [f"tent (lr={i})" for i in range(2000)]
    assert Counted.looks < 50 * 2000


def test_set_takes_yaml_values_and_dotted_keys(load):
    text = CLEAN.replace("[resnet18]", "[resnet18.a1_in1k, resnet50-gn]")
    grid = load(text, "seeds=7", "methods.DeYO.lr=1e-2", "models.resnet18.a1_in1k.kwargs.a=[1]", "models.1.crop_pct=1")
    assert (grid.seeds, grid.methods[0].settings) == ([7], {"lr": 0.01})
    assert [(model.kwargs, model.crop_pct) for model in grid.models] == [({"a": [1]}, None), ({}, 1)]
    assert load(CLEAN + "limit: 5\n", "limit=null").limit is None
    assert load(CLEAN, "methods.deyo.lr=null").methods[0].settings == {}
    assert load(CLEAN + "domains: [a]\n", "domains=b").corruptions == ["b"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("limit", "KEY=VALUE"),
        ("methods.dyo.lr=1", "Did you mean 'deyo'"),
        ("dataset.a=1", "single value"),
        ("a=[", "line"),
    ],
)
def test_a_bad_set_is_named(load, setting, message):
    with pytest.raises(InputError, match=f"--set .*{message}"):
        load(CLEAN, setting)


def test_paths_in_the_file_follow_the_file_and_those_in_set_the_shell(load, tmp_path, monkeypatch):
    (shell := tmp_path / "shell").mkdir()
    monkeypatch.chdir(shell)
    grid = load(CLEAN, "clean_dataset=val", "models.0.checkpoint=w.pt")
    assert grid.dataset == str(tmp_path / "shards")
    assert (grid.clean_dataset, grid.models[0].checkpoint) == (str(shell / "val"), str(shell / "w.pt"))
    assert load(CLEAN, "dataset=s3://bucket/shards").dataset == "s3://bucket/shards"


@pytest.mark.parametrize("changes", [{"dataset": "shards\0"}, {"methods": ["ours\0.py:Ours"]}])
def test_a_path_that_cannot_exist_is_refused(lab, changes):
    assert "is not a usable path" in lab.refusal(**changes)
