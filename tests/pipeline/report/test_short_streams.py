import numpy as np
import pytest

from pipeline.files import read_record, write_record
from pipeline.report.charts import charts_of
from pipeline.scoring.curves import window_ends
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import load_blocks
from tests.pipeline.synthetic import make_grid, make_run, make_scenario


@pytest.mark.parametrize("stored_as_one_point", [False, True])
def test_192_images_have_a_point_for_each_batch(tmp_path, stored_as_one_point):
    first, second = make_grid(["deyo"], ["noise"], [1, 2], samples=192)
    folder = make_run(tmp_path, [first, second])
    if stored_as_one_point:
        record = read_record(path := folder.directory(first) / "result.json")
        record["scores"]["curve"] = [[192, 50.0, 10.0]]
        write_record(path, record)
    charts = {chart.subject or chart.kind: chart for chart in charts_of(*load_blocks([RunFolder(tmp_path)]))}
    rows = folder.predictions(first)
    for kind, flags in [("accuracy", np.equal(rows["label"], rows["prediction"])), ("selected", rows["selected"])]:
        points = {record["images"]: record["percent"] for record in charts[kind].records if record["seed"] == 1}
        assert points == pytest.approx(dict(zip([64, 128, 192], 100 * np.reshape(flags, (3, 64)).mean(1), strict=True)))
    assert [(record["images"], record["n"]) for record in charts["confident"].records] == [(64, 2), (128, 2), (192, 2)]


@pytest.mark.parametrize(
    ("images", "batch", "ends"),
    [
        (5, 64, [5]),
        (100, 64, [64, 100]),
        (193, 64, [64, 128, 193]),
        (24, 1, [8, 16, 24]),
        (960, 1, range(30, 961, 30)),
        (1000, 64, range(100, 1001, 100)),
    ],
)
def test_small_batches_and_remainders_join_a_window(images, batch, ends):
    assert window_ends(images, make_scenario("mild", batch_size=batch)) == list(ends)
