import pytest

from pipeline.tracking.records import summary_records
from tests.pipeline.synthetic import finish, make_folder, make_grid, make_method, make_run, make_stream


def summaries(folder):
    results = {stream.id: result for stream in folder.plan.streams if (result := folder.result(stream))}
    records = summary_records(folder.plan.streams, results)
    return [record.params | {name: value for name, value, _ in record.points} for record in records]


def test_a_collapsed_seed_is_averaged_and_counted(tmp_path):
    streams = make_grid(["deyo"], ["noise"], range(5), samples=10_000)
    folder = make_folder(tmp_path, streams, classes=1000)
    for stream, accuracy in zip(streams, [62.4, 0.21, 33.2, 33.6, 63.5], strict=True):
        finish(folder, stream, accuracy, collapse=accuracy < 1)
    (cell,) = summaries(folder)
    assert (cell["accuracy_mean"], cell["accuracy_std"]) == pytest.approx((38.582, 26.05), abs=1e-4)
    assert (cell["seeds"], cell["seeds_collapsed"]) == (5, 1)
    assert "seed" not in cell


def test_the_average_is_over_corruptions_first_and_of_whole_seeds_only(tmp_path):
    streams = make_grid(["deyo"], seeds=[0, 1, 2])
    accuracy = dict(zip([stream.id for stream in streams], [10, 30, 90, 60, 40, None], strict=True))
    noise, blur, average = summaries(make_run(tmp_path, streams, lambda s: accuracy[s.id], missing=streams[-1:]))
    assert [cell["corruption"] for cell in (noise, blur, average)] == ["noise", "blur", "average"]
    assert [(cell["seeds"], cell["seeds_planned"]) for cell in (noise, blur, average)] == [(3, 3), (2, 3), (2, 3)]
    assert (average["accuracy_mean"], average["accuracy_std"]) == (35, 0)


def test_there_is_no_average_while_a_corruption_is_missing(tmp_path):
    streams = make_grid(["deyo"], seeds=[0])
    (noise,) = summaries(make_run(tmp_path, streams, missing=streams[1:]))
    assert noise["corruption"] == "noise"
    assert "accuracy_std" not in noise


def test_a_metric_that_one_seed_lacks_has_no_mean(tmp_path):
    streams = make_grid(["deyo"], ["noise"])
    folder = make_run(tmp_path, streams)
    finish(folder, streams[0], nan=1)
    assert summaries(folder)[0].keys() & {"accuracy_mean", "nll_mean"} == {"accuracy_mean"}


def test_different_weights_are_never_averaged(tmp_path):
    streams = make_grid(["deyo"], ["noise"])
    folder = make_run(tmp_path, streams, 40)
    finish(folder, streams[-1], 90, usage={"weights_digest": "other"})
    assert [(cell["accuracy_mean"], cell["seeds"]) for cell in summaries(folder)] == [(40, 2), (90, 1)]


def test_an_average_names_its_parts_and_says_if_their_settings_differ(tmp_path):
    streams = [make_stream("deyo"), make_stream("deyo", "blur", limit=200)]
    streams += [make_stream("tent"), make_stream(make_method("tent", lr=0.5), "fog")]
    folder = make_run(tmp_path, streams)
    records = summary_records(streams, {stream.id: folder.result(stream) for stream in streams})
    found = [(r.tags["averaged"], r.tags.get("mixed_settings")) for r in records if r.tags["is_average"] == "true"]
    assert found == [("noise, blur", None), ("noise, fog", "true")]
