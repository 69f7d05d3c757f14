import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import InputError, load_results
from pipeline.scoring.metrics import METRICS
from pipeline.tables.results_file import results_frame
from tests.pipeline.synthetic import finish, make_folder, make_grid, make_method, make_run, make_stream

FIXED = "stream_id dataset model method scenario corruption severity seed samples accuracy seconds"


def test_a_row_for_each_finished_stream_of_the_plan(tmp_path):
    gone, *streams = make_grid(methods=["source", make_method("deyo", "Ours")])
    make_run(tmp_path, [gone])
    folder = make_run(tmp_path, streams, lambda s: s.seed - 2000, missing=streams[:1], failed=streams[1:2])
    frame = results_frame(folder)
    assert frame.column_names[:11] == FIXED.split()
    assert set(METRICS) <= set(frame.column_names)
    assert frame["stream_id"].to_pylist() == [stream.id for stream in streams[2:]]
    assert frame["accuracy"].to_pylist() == [stream.seed - 2000 for stream in streams[2:]]
    last = frame.to_pylist()[-1]
    assert last.items() >= streams[-1].axes.items()
    assert (last["method"], last["method_name"], last["environment_torch"]) == ("Ours", "deyo", "2.6")
    assert last["weights_digest"] == folder.result(streams[-1]).usage.weights_digest


def test_results_in_memory_are_used_as_given(tmp_path):
    streams = make_grid()
    folder = make_run(tmp_path, streams)
    assert results_frame(folder, {stream.id: folder.result(stream) for stream in streams}) == results_frame(folder)
    assert results_frame(folder, {}).num_rows == 0


def test_the_schema_is_there_before_any_result(tmp_path):
    streams = make_grid(severity=None)
    folder = make_folder(tmp_path, streams, classes=2, groups=["a", "b"])
    empty = results_frame(folder)
    finish(folder, streams[0])
    assert empty.num_rows == 0
    assert list(empty.schema) == [f for f in results_frame(folder).schema if not f.name.startswith("environment_")]
    assert pa.null() not in empty.schema.types
    pq.write_table(empty, tmp_path / "results.parquet")
    assert duckdb.sql(f"SELECT avg(accuracy) FROM '{tmp_path}/results.parquet'").fetchall() == [(None,)]


def test_groups_and_corruptions_have_columns(tmp_path):
    grouped = results_frame(make_run(tmp_path / "a", [make_stream()], [90, 30], groups=["land", "water"])).to_pylist()[
        0
    ]
    names = ("group_accuracy_land", "group_accuracy_water", "group_mean_accuracy", "worst_group_accuracy")
    assert [grouped[name] for name in names] == [90, 30, 60, 30]
    mixed = results_frame(make_run(tmp_path / "b", [make_stream(corruption=("snow", "fog"))], [80, 20])).to_pylist()[0]
    assert [mixed[name] for name in ("corruption", "corruption_accuracy_snow", "corruption_accuracy_fog")] == [
        "all",
        80,
        20,
    ]


@pytest.mark.parametrize(
    ("column", "value", "stream", "result"),
    [
        ("collapsed", True, {}, {"nan": 1}),
        ("never_selected", True, {"method": make_method("deyo", plpd_threshold=1.0)}, {}),
        ("derived", True, {}, {"derived": True}),
        ("partial_data", True, {"full_size": 50_000}, {}),
        ("shared_device", True, {}, {"usage": {"shared_device": True}}),
        ("limit", 200, {"limit": 200}, {}),
        ("subset", 200, {"subset": 200}, {}),
        ("subset", "1f2e.txt", {"subset": "1f2e.txt"}, {}),
        ("precision", "bf16", {"precision": "bf16"}, {}),
    ],
)
def test_what_makes_a_result_special_is_marked(tmp_path, column, value, stream, result):
    plain, special = make_stream(seed=1), make_stream(seed=2, **stream)
    folder = make_folder(tmp_path, [plain, special])
    finish(folder, plain)
    finish(folder, special, **result)
    of_plain, of_special = results_frame(folder)[column].to_pylist()
    assert of_special == value
    assert of_plain in (False, None, "float32")


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        ([1, 2], pa.int64(), [1, 2]),
        ([1, 0.5], pa.float64(), [1, 0.5]),
        ([True, False], pa.bool_(), [True, False]),
        (["all", ["layer1.*"]], pa.string(), ["all", '["layer1.*"]']),
        ([True, 1], pa.string(), ["true", "1"]),
        ([{"b": 1, "a": "é"}, 0.5], pa.string(), ['{"a": "é", "b": 1}', "0.5"]),
        ([2**70, 1], pa.string(), [str(2**70), "1"]),
    ],
)
def test_a_setting_gets_the_type_that_holds_all_its_values(tmp_path, values, kind, stored):
    methods = [make_method(f"ours{index}", knob=value) for index, value in enumerate(values)]
    column = results_frame(make_run(tmp_path, [make_stream(method) for method in [*methods, "source"]]))["method_knob"]
    assert (column.type, column.to_pylist()) == (kind, [*stored, None])


def test_several_folders_give_each_stream_once_by_its_latest_result(tmp_path):
    one = make_run(tmp_path / "one", make_grid([make_method("ours", knob=1)], ["fog"], [1, 2]), 10)
    grid = make_grid([make_method("ours", knob=1), make_method("deyo", knob="all")], ["fog"], [2])
    other = make_run(tmp_path / "other", grid, 40)
    frame = load_results(one.path, str(other.path))
    assert frame[["method", "seed", "accuracy", "method_knob", "folder"]].to_numpy().tolist() == [
        ["ours", 1, 10, "1", str(one.path)],
        ["ours", 2, 40, "1", str(other.path)],
        ["deyo", 2, 40, "all", str(other.path)],
    ]
    assert frame.mean_plpd.notna().tolist() == [False, False, True]
    assert load_results([one.path, other.path, one.path]).equals(frame)
    assert "folder" not in load_results(out=one.path)
    with pytest.raises(InputError, match="no run folder"):
        load_results(tmp_path.glob("nothing*"))


@pytest.mark.parametrize("part", ["noise", "blur"])
@pytest.mark.parametrize(("lr", "usage"), [(0.5, {}), (0.001, {"weights_digest": "other"})])
def test_one_label_for_two_setups_gets_a_warning(tmp_path, lr, usage, part):
    one = make_run(tmp_path / "one", [make_stream("tent")])
    other = make_folder(tmp_path / "other", [stream := make_stream(make_method("tent", lr=lr), part)])
    finish(other, stream, usage=usage)
    with pytest.warns(UserWarning, match="tent") as warned:
        assert len(load_results(one.path, other.path)) == 2
    assert [warning.message.notice.code for warning in warned] == ["mixed_rows"]


def test_a_damaged_result_is_left_out_with_a_warning(tmp_path):
    folder = make_run(tmp_path, streams := [make_stream("tent"), make_stream("bn")])
    (folder.directory(streams[0]) / "result.json").write_text("{")
    with pytest.warns(UserWarning, match=streams[0].id) as warned:
        assert load_results(folder.path).method.tolist() == ["bn"]
    assert [warning.message.notice.code for warning in warned] == ["damaged"]
