"""Figures that look better than they are, and what tables say of them."""

from pipeline.plan.stream import Clean
from pipeline.scoring.forgetting import Tally
from pipeline.store.folder import RunFolder
from pipeline.tables.table import render_table
from tests.pipeline.data import builders
from tests.pipeline.synthetic import finish, make_folder, make_grid, make_model
from tests.pipeline.tables.reading import line_of, notices, records


def test_forgetting_is_marked_where_a_row_had_less_to_lose(tmp_path):
    right = {"source": (90, 90), "tent": (88, 80), "neo": (10, 85)}
    probe = Clean(samples=100, parts=(), preprocessing=make_model("cnn").preprocessing)
    folder = make_folder(tmp_path, make_grid(right, seeds=[1], probe=probe))
    for stream in folder.plan.streams:
        result, (first, last) = finish(folder, stream), right[stream.method.name]
        scores = result.scores.model_copy(update={"probes": (Tally(0, 100, first), Tally(200, 100, last))})
        folder.save_result(stream, result.model_copy(update={"scores": scores}))

    marked = [(cell["method"], cell["metric"]) for cell in records(folder) if "low_start" in cell["flags"]]
    assert marked == [("neo", "forgetting")] * 3
    text = render_table([folder], metrics=["forgetting"])
    assert line_of(text, "neo") == "neo 1 -75.0*‖ -75.0*‖ -75.0*‖"
    assert ": neo at 10.0, against 90.0." in notices(folder, metrics=["forgetting"])["low_start"]
    assert "‖" not in render_table([folder], "latex")


def test_the_warnings_that_a_run_opens_with_stand_under_the_figures_that_they_concern(lab):
    data = builders.image_folder(lab.path / "data", domains=["day", "training_2"]).location
    stored = lab.path / "data/dataset.json"  # As it was packed when only `train` and `training` were known.
    stored.write_text(stored.read_text().replace('"training": true', '"training": false'))
    probe = builders.image_folder(lab.path / "probe", classes=["cat", "dog", "vixen"], seed=7).location
    folder = RunFolder(lab.out)

    def warned(metric, **changes):
        folder.save_plan(lab.plan(dataset=data, scenarios=["mild", "dirichlet"], methods=["bn"], **changes))
        found = {cell["scenario"]: cell["warnings"] for cell in records(folder, metrics=[metric])}
        assert found["dirichlet"] in " ".join(render_table([folder], metrics=[metric]).split())
        return found

    plain = warned("accuracy", probe_dataset=data)
    assert all("'training_2' counts as a test domain" in words and "probe" not in words for words in plain.values())
    assert [scenario for scenario, words in plain.items() if "too few for runs" in words] == ["dirichlet"]
    assert "about the probe: it shares images with day" in warned("forgetting", probe_dataset=data)["mild"]
    assert "it has no image of fox" in warned("probe_accuracy", probe_dataset=probe)["mild"]
