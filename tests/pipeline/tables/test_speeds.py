"""Tables of time-limited streams."""

from dataclasses import replace

import pytest

import pipeline
from pipeline.tables.formats import FORMATS
from pipeline.tables.table import make_tables, render_table
from tests.pipeline.synthetic import finish, make_folder, make_grid, make_run, make_scenario, make_stream
from tests.pipeline.tables.reading import line_of, means, notices, records

MISSES = {1.0: 4, None: 0, 0.5: 1}  # After each served batch.


def at(speed, name="mild", label=None, batch_size=10):
    label = label or f"{name} (stream_speed={'null' if speed is None else speed})"
    return make_scenario(name, label=label, stream_speed=speed, batch_size=batch_size)


def swept(path):
    folder = make_folder(path, make_grid(["source", "tent"], seeds=[1, 2], scenarios=[*map(at, MISSES)]))
    for stream in folder.plan.streams:
        speed = stream.scenario.stream_speed
        finish(folder, stream, **({"misses": MISSES[speed]} if speed else {}))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("speeds"))


def test_one_speed_shows_three_metrics_for_each_corruption_and_what_is_free(tmp_path):
    folder = make_run(tmp_path, [make_stream("tent", ("fog", "snow"), scenario=at(1, "continual", "live"))])
    tables = make_tables([folder])
    assert [table.title for table in tables] == ["Accuracy (%)", "Strict accuracy (%)", "Missed (%)"]
    assert tables[0].block.heading.endswith("live · severity 5 · stream speed 1")
    assert all("outside the network is free" in table.notes[0] for table in tables)
    rows = folder.predictions(folder.plan.streams[0]).to_pandas()
    strict = 100 * ((rows.prediction == rows.label) & ~rows.missed).groupby(rows.corruption).mean()
    assert [*means(folder, metrics=["strict_accuracy"]).values()] == pytest.approx([*strict, strict.mean()])
    assert [*means(folder, metrics=["missed_percent"]).values()] == [60, 70, 65]


def test_beside_the_accuracies_a_negative_gain_is_better_for_the_missed_alone(tmp_path):
    folder = make_run(tmp_path, make_grid(["source", "tent"], ["fog"], [1], scenarios=[at(1)]))
    assert "under Missed a negative gain" in notices(folder, against="source")["gain"]


def test_in_a_sweep_on_one_part_each_table_has_the_notes_of_its_own_metric(tmp_path):
    folder = make_run(tmp_path, make_grid(["source", "tent"], ["fog"], [1], scenarios=[at(0.5), at(1)]))
    tables = make_tables([folder], against="source")
    assert ["negative gain" in " ".join(table.notes) for table in tables] == [False, False, True]


def test_csv_says_what_is_free_too(folder):
    told = {own["scenario_stream_speed"]: "network is free" in own["warnings"] for own in records(folder)}
    assert told == {"": False, "0.5": True, "1.0": True}


def test_a_sweep_has_a_column_for_each_speed(folder):
    accuracy, strict, missed = tables = make_tables([folder])
    assert {table.block.heading for table in tables} == {"digits · cnn · mild · severity 5"}
    assert [column.title for column in missed.columns] == ["no limit", "0.5", "1.0"]
    assert [[cell.mean for cell in line.cells] for line in missed.lines] == [[0, 0, 0], [0, 50, 80]]
    stored = pipeline.load_results(folder.path).query("method == 'tent'").fillna({"scenario_stream_speed": 0})
    expected = stored.groupby("scenario_stream_speed")[["accuracy", "strict_accuracy"]].mean()
    assert [cell.mean for cell in accuracy.lines[1].cells] == pytest.approx([*expected.accuracy])
    assert [cell.mean for cell in strict.lines[1].cells] == pytest.approx([50, *expected.strict_accuracy[0.5:]])
    assert [len(table.notes) for table in tables] == [1, 1, 1]
    assert notices(folder).keys() == {"time_limit"}


@pytest.mark.parametrize("format", FORMATS)
def test_the_default_is_what_columns_gives(folder, format):
    default = render_table([folder], format, against="source")
    assert default == render_table([folder], format, against="source", columns="stream_speed")
    assert "gain" in default


def test_gains_are_paired_within_a_speed(folder):
    shown = records(folder, metrics=["missed_percent"], against="source")
    assert {r["scenario_stream_speed"]: r["gain"] for r in shown if r["gain"]} == {
        "": "0.0",
        "0.5": "50.0",
        "1.0": "80.0",
    }


def test_the_corruptions_can_be_had_as_columns(folder):
    assert line_of(render_table([folder], metrics=["accuracy"], columns="corruption"), "Method").endswith("blur Avg.")


def test_folders_are_joined_by_speed_only_if_nothing_else_differs(tmp_path):
    def run(name, speed, batch_size=10, **fields):
        scenario = at(speed, label="mild", batch_size=batch_size)
        return make_run(
            tmp_path / name, [make_stream("tent", scenario=scenario).model_copy(update=fields).identified()]
        )

    plain = run("plain", None)
    assert len(make_tables([plain, run("alike", 1)], ["accuracy"])) == 1
    parts = (replace(plain.plan.streams[0].parts[0], digest="0" * 16),)
    for other, change in ((run("larger", 1, 20), "batch_size"), (run("repacked", 1, parts=parts), "the data")):
        assert len(make_tables([plain, other], ["accuracy"])) == 2
        assert change in notices(plain, other, columns="stream_speed")["other_settings"]
