"""What is averaged together, and what never is."""

from dataclasses import replace

import pytest

from pipeline.errors import InputError
from pipeline.tables.table import render_table
from tests.pipeline.synthetic import (
    finish,
    make_folder,
    make_grid,
    make_method,
    make_model,
    make_run,
    make_scenario,
    make_stream,
)
from tests.pipeline.tables.reading import cells, means, notices, records

IMAGENET_MEAN = replace(make_model("cnn").preprocessing, mean=(0.485, 0.456, 0.406))


def with_other_images(stream):
    parts = tuple(replace(part, digest="other") for part in stream.parts)
    return stream.model_copy(update={"parts": parts}).identified()


@pytest.mark.parametrize(
    ("change", "first", "second"),
    [
        ({"model": make_model("cnn", preprocessing=IMAGENET_MEAN)}, " (mean=0.5/0.5/0.5)", " (mean=0.485/0.456/0.406)"),
        ({"model": make_model("cnn", weights="mine")}, " (weights=7d1d6aaf)", " (weights=mine)"),
        ({"model": make_model("vit", label="cnn")}, " (architecture=cnn)", " (architecture=vit)"),
        ({"method": make_method("tent", lr=0.05)}, " (lr=0.001)", " (lr=0.05)"),
        ({"method": make_method("deyo", label="tent")}, " (method name=tent)", " (method name=deyo)"),
        ({"scenario": make_scenario("mild", batch_size=16)}, " (batch_size=64)", " (batch_size=16)"),
        ({"limit": 200}, "", " (limit 200)"),
        ({"subset": 100}, "", " (subset 100)"),
        ({"precision": "bf16"}, "", " (bf16)"),
    ],
)
def test_runs_that_differ_get_their_own_labelled_rows(tmp_path, change, first, second):
    one = make_run(tmp_path / "one", [make_stream("tent", seed=1)], 20)
    other = make_run(tmp_path / "other", [make_stream(**{"method": "tent", "seed": 2} | change)], 80)
    assert means(one, other) == {("tent" + first, "noise"): 20, ("tent" + second, "noise"): 80}


def test_a_checkpoint_is_not_labelled_with_a_hub_tag(tmp_path):
    models = [make_model("resnet18.a1_in1k", **own) for own in ({}, {"checkpoint": "mine.pt", "weights": "mine"})]
    folder = make_run(tmp_path, [make_stream(model=model) for model in models])
    labels = [cell["method"] for cell in records(folder)]
    assert labels == ["deyo (architecture=resnet18.a1_in1k)", "deyo (architecture=resnet18)"]


def test_other_images_under_the_same_name_get_their_own_row(tmp_path):
    one = make_run(tmp_path / "one", [make_stream(seed=1)], 20)
    other = make_run(tmp_path / "other", [with_other_images(make_stream(seed=2))], 80)
    assert means(one, other) == {("deyo (data #1)", "noise"): 20, ("deyo (data #2)", "noise"): 80}
    assert "other_images" in notices(one, other)


def test_streams_over_other_corruptions_get_their_own_row(tmp_path):
    one = make_run(tmp_path / "one", [make_stream("deyo", ("a", "b"), 1, scenario="continual")], 20)
    other = make_run(tmp_path / "other", [make_stream("deyo", ("b", "a"), 2, scenario="continual")], 80)
    found = means(one, other)
    assert (found["deyo (parts=a/b)", "a"], found["deyo (parts=b/a)", "a"]) == (20, 80)


def test_seeds_that_met_other_weights_under_one_name_are_not_averaged(tmp_path):
    streams = make_grid(["tent"], ["noise"])
    folder = make_folder(tmp_path, streams)
    for stream, accuracy, digest in zip(streams, (20, 30, 80), ("old", "old", "new"), strict=True):
        finish(folder, stream, accuracy, usage={"weights_digest": digest})
    assert [(cell["method"], cell["mean"], cell["n"], cell["flags"]) for cell in records(folder)] == [
        ("tent (weights_digest=old)", "25.0", "2", "incomplete"),
        ("tent (weights_digest=new)", "80.0", "1", "incomplete"),
    ]


def test_one_stream_run_with_two_sets_of_weights_shows_both(tmp_path):
    stream = make_stream()
    folders = [make_folder(tmp_path / name, [stream]) for name in ("old", "new")]
    for folder, accuracy in zip(folders, (20, 80), strict=True):
        finish(folder, stream, accuracy, usage={"weights_digest": folder.path.name})
    assert means(*folders) == {("deyo (weights_digest=old)", "noise"): 20, ("deyo (weights_digest=new)", "noise"): 80}


def test_a_stream_in_two_folders_counts_once_by_its_latest_result(tmp_path):
    one = make_run(tmp_path / "one", make_grid(["tent"], ["noise"], [1, 2]), 10)
    other = make_run(tmp_path / "other", make_grid(["tent"], ["noise"], [2, 3]), 40)
    for folders in ((one, other), (other, one), (one, other, one)):
        (cell,) = records(*folders)
        assert (cell["mean"], cell["n"], cell["flags"]) == ("30.0", "3", "")


def test_shards_merge_into_the_table_of_the_whole_grid(tmp_path):
    grid = make_grid()

    def accuracy(stream):
        return 10 + 5 * grid.index(stream)

    whole = make_run(tmp_path / "whole", grid, accuracy)
    shards = [
        make_run(tmp_path / str(i), grid, accuracy, missing=[s for s in grid if s not in grid[i::3]]) for i in range(3)
    ]
    assert render_table(shards) == render_table([whole])
    assert "8 of 12" in notices(*shards[:2])["incomplete"]


def test_a_result_in_one_folder_outweighs_a_failure_in_another(tmp_path):
    stream = make_stream()
    (cell,) = records(make_run(tmp_path / "one", [stream], failed=[stream]), make_run(tmp_path / "other", [stream]))
    assert (cell["mean"], cell["flags"]) == ("50.0", "")


def test_runs_of_different_corruptions_share_a_row(tmp_path):
    folders = [make_run(tmp_path / name, [make_stream("tent", name)], score) for name, score in (("a", 20), ("b", 40))]
    assert means(*folders) == {("tent", "a"): 20, ("tent", "b"): 40, ("tent", "average"): 30}


def test_a_domain_shorter_than_the_limit_stays_in_its_row(tmp_path):
    folder = make_run(tmp_path, [make_stream("tent", "large", limit=200), make_stream("tent", "small", samples=100)])
    assert cells(folder)["tent", "average"]["flags"] == "limit 200"


def test_an_alias_shows_the_result_under_its_own_label(tmp_path):
    folder = make_run(tmp_path, [make_stream()], 70, aliases=[make_stream(make_method("deyo", "all parts"))])
    assert means(folder) == {("deyo", "noise"): 70, ("all parts", "noise"): 70}


def test_each_model_scenario_and_severity_has_its_block(tmp_path):
    grid = make_grid(["tent"], ["fog"], [1], ["cnn", "vit"], ["mild", "label_shift"])
    text = render_table([make_run(tmp_path, [*grid, make_stream("tent", "fog", 1, severity=3)])])
    assert [line.removesuffix(": Accuracy (%)") for line in text.splitlines() if line.startswith("digits")] == [
        "digits · cnn · mild · severity 5",
        "digits · cnn · label_shift · severity 5",
        "digits · vit · mild · severity 5",
        "digits · vit · label_shift · severity 5",
        "digits · cnn · mild · severity 3",
    ]


def test_only_picks_among_all_the_folders(tmp_path):
    folders = [make_run(tmp_path / name, make_grid([name])) for name in ("source", "tent")]
    (cell,) = records(*folders, only=["method=tent", "corruption=blur", "seed=2024"])
    assert (cell["method"], cell["corruption"], cell["n"], cell["flags"]) == ("tent", "blur", "1", "")
    with pytest.raises(InputError, match="Did you mean 'tent'"):
        render_table(folders, only=["method=tnet"])


def test_a_damaged_result_is_named_and_counts_as_missing(tmp_path):
    grid = make_grid(["tent"], ["noise"])
    folder = make_run(tmp_path, grid)
    (folder.directory(grid[0]) / "result.json").write_text("{")
    assert records(folder)[0]["n"] == "2"
    assert [(notice.code, grid[0].id in notice.text) for notice in folder.damage] == [("damaged", True)]
