"""A `continual` stream that comes back to a part."""

import numpy as np
import pytest

import pipeline
from pipeline.files import read_record, write_record
from pipeline.store.folder import RunFolder
from pipeline.tables.table import render_table
from tests.pipeline.synthetic import finish, make_folder, make_predictions, make_run, make_stream
from tests.pipeline.tables.reading import line_of, means


def as_first_released(folder):
    """Results had no visits then."""
    for path in folder.path.glob("streams/*/result.json"):
        record = read_record(path)
        del record["scores"]["visit_accuracy"]
        write_record(path, record)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    ("parts", "names"),
    [
        (("blur", "noise", "blur"), ["blur (visit 1)", "noise", "blur (visit 2)"]),
        (("blur", "blur", "noise"), ["blur (visit 1)", "blur (visit 2)", "noise"]),
    ],
)
def test_each_visit_has_a_column_and_the_average_is_the_streams(tmp_path, parts, names, old):
    folder = make_run(tmp_path, [make_stream("tent", parts, scenario="continual", samples=300)], lambda _: [90, 70, 20])
    if old:
        as_first_released(folder)
    found = [(name, mean) for (_, name), mean in means(folder).items()]
    assert found == [*zip(names, [90, 70, 20], strict=True), ("average", 60)]
    assert list(means(folder, metrics=["error"]).values()) == [10, 30, 80, 40]
    row = pipeline.load_results(folder.path).iloc[0]
    first, second = (value for part, value in zip(parts, [90, 70, 20], strict=True) if part == "blur")
    assert (row.visit_accuracy_blur_1, row.visit_accuracy_blur_2) == (first, second)
    assert (row.corruption_accuracy_blur, row.accuracy) == ((first + second) / 2, 60)


@pytest.mark.parametrize(("limit", "line"), [(200, "90.0 60.0 n/a n/a 75.0"), (250, "90.0 60.0 0.0 50.0 60.0")])
def test_a_limit_before_or_within_a_second_visit(tmp_path, limit, line):
    stream = make_stream("tent", ("fog", "snow", "fog"), scenario="continual", samples=300, limit=limit)
    folder = make_folder(tmp_path, [stream])
    finish(folder, stream, predictions=make_predictions(stream, [90, 60, 0]).slice(0, limit))
    text = render_table([folder])
    assert line_of(text, "Method") == "Method n Fog (visit 1) Snow Fog (visit 2) Avg. All images"
    assert line_of(text, "tent") == f"tent 1 {line}"


def test_the_visits_of_a_real_run_over_a_subset(lab):
    lab.run(scenarios=["continual"], domains=["day", "day", "night", "day"], subset=12, methods=["source", "bn"])
    folder = RunFolder(lab.out)
    found = means(folder)
    for stream in folder.plan.streams:
        rows = folder.predictions(stream)
        right = 100 * np.equal(rows["label"], rows["prediction"]).reshape(4, 12).mean(axis=1)
        shown = [mean for (method, _), mean in found.items() if method == stream.method.label]
        assert shown == pytest.approx([*right, right.mean()])
