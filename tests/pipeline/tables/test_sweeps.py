"""Sweeps and ablations: --columns, a column for each differing setting, and the mark on a sweep's best."""

import pytest

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.errors import InputError
from pipeline.plan.chosen_by import Choice
from pipeline.store.folder import RunFolder
from pipeline.tables.formats import FORMATS
from pipeline.tables.table import render_table
from tests.pipeline.lab import deyo
from tests.pipeline.synthetic import make_grid, make_method, make_run, make_scenario, make_stream
from tests.pipeline.tables.reading import cells, line_of, notices, records

BY_LR = {0.01: 40, 0.001: 60, 0.0001: 50, None: 10}


def swept(name, **settings):
    return make_method(name, f"{name} ({', '.join(f'{key}={value}' for key, value in settings.items())})", **settings)


def scoring(stream):
    settings = stream.method.settings
    bonus = 10 * (settings.get("plpd_threshold") == 0.3) + 4 * (stream.corruption == "blur")
    return BY_LR[settings.get("lr")] + bonus + stream.seed * (1 + bool(settings))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    methods = ["source", *(swept("tent", lr=lr) for lr in (0.01, 0.001, 0.0001))]
    methods += [swept("deyo", lr=lr, plpd_threshold=at) for lr in (0.01, 0.001) for at in (0.2, 0.3)]
    return make_run(tmp_path_factory.mktemp("sweep"), make_grid(methods, seeds=[0, 2]), scoring)


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    methods = ["source", "deyo", make_method("deyo", "no filter", plpd_filter=False)]
    methods.append(make_method("deyo", "everywhere", layers=["a_1.*", "b"]))
    grid = make_grid(methods, ["fog"], [1])
    return make_run(tmp_path_factory.mktemp("ablation"), grid, lambda s: 60 if s.method.label == "deyo" else 50)


@pytest.mark.parametrize("name", ["lr", "method_lr", "method.lr", " LR"])
def test_a_swept_setting_becomes_the_columns(sweep, name):
    text = render_table([sweep], columns=name)
    assert text.splitlines()[0].endswith("Accuracy (%), average of noise, blur")
    assert [line_of(text, label) for label in ("Method", "source", "tent", "deyo (plpd_threshold=0.3)")] == [
        "Method n no lr 0.0001 0.001 0.01",
        "source 2 13.0 ± 1.4 – – –",
        "tent 2 – 54.0 ± 2.8 64.0 ± 2.8 44.0 ± 2.8",
        "deyo (plpd_threshold=0.3) 2 – – 74.0 ± 2.8*◊ 54.0 ± 2.8",
    ]
    assert list(notices(sweep, columns=name)) == ["sweep_oracle", "joint_best"]


def test_the_columns_hold_the_averages_and_gains_of_the_plain_table(sweep):
    plain, turned = cells(sweep, against="source"), cells(sweep, columns="lr", against="source")
    assert turned.keys() == {key for key in plain if key[1] == "average"}
    for key, cell in turned.items():
        assert all(cell[name] == plain[key][name] for name in ("mean", "std", "best", "gain", "p_holm", "method_lr"))
    assert line_of(render_table([sweep], columns="lr", against="source"), "gain") == "gain – +41.0 +51.0 +31.0"


def test_a_row_at_the_default_joins_its_sweep(tmp_path):
    grid = make_grid(["tent", swept("tent", lr=0.01)], ["fog"], [0])
    assert line_of(render_table([make_run(tmp_path, grid, scoring)], columns="lr"), "tent") == "tent 1 60.0*◊ 40.0"


def test_a_scenarios_setting_joins_its_tables_and_methods_compete_in_each_column(tmp_path):
    grid = [
        make_stream(
            method, "fog", 0, scenario=make_scenario("mild", label=f"mild (batch_size={size})", batch_size=size)
        )
        for size, lr in ((64, 0.001), (8, 0.01))
        for method in ("source", make_method("tent", lr=lr))
    ]
    text = render_table([run := make_run(tmp_path, grid, scoring)], columns="batch_size")
    assert text.startswith("digits · cnn · mild · severity 5: Accuracy (%), on fog\n")
    assert [line_of(text, label) for label in ("Method", "tent")] == ["Method n 8 64", "tent 1 40.0* 60.0*"]
    assert "tent, lr " in notices(run, columns="batch_size")["other_settings"]


def test_the_title_counts_the_standard_corruptions(tmp_path):
    run = make_run(tmp_path, make_grid(["tent"], CORRUPTIONS, [0]))
    assert render_table([run], columns="severity").splitlines()[0].endswith("average of the 15 corruptions")


def test_severities_join_only_over_the_same_parts(tmp_path):
    grid = [s for severity in (5, 3) for s in make_grid(["tent"], seeds=[0], severity=severity)]
    grid += make_grid(["tent"], ["noise", "fog"], [0], severity=1)
    first, second, _ = render_table([make_run(tmp_path, grid, lambda s: 10 * s.severity)], columns="severity").split(
        "\n\n"
    )
    assert first.startswith("digits · cnn · mild: ")
    assert (line_of(first, "tent"), line_of(second, "tent")) == ("tent 1 30.0 50.0", "tent 1 10.0")


def test_each_score_of_the_groups_gets_a_table(tmp_path):
    grid = make_grid([swept("tent", lr=0.1), swept("tent", lr=0.2)], ["test"], [1])
    text = render_table([make_run(tmp_path, grid, lambda _: [20, 40], groups=["a", "b"])], columns="lr")
    assert [line_of(table, "tent") for table in text.split("\n\n")[:2]] == ["tent 1 30.0* 30.0*", "tent 1 20.0* 20.0*"]


def test_what_cannot_be_laid_out_is_refused(sweep, tmp_path):
    assert "Did you mean 'plpd_threshold'" in deyo("table", sweep.path, "--columns", "plpd_treshold").err
    assert "either --paper or --columns" in deyo("table", sweep.path, "--columns", "lr", "--paper").err
    grid = make_grid([make_method("tent", layers="all"), swept("tent", lr=0.001)], ["fog"], [1])
    with pytest.raises(InputError, match="would share a cell"):
        render_table([make_run(tmp_path, grid)], columns="lr")


@pytest.mark.parametrize(
    ("label", "shorter"),
    [
        ("a (lr=1e-05)", "a (limit 200)"),
        ("a (lr=1, b=2)", "a (b=2) (limit 200)"),
        ("a (base_lr=1, lr=2)", "a (base_lr=1) (limit 200)"),
        ("a (lr=[[1, 2], [3]], b=[4])", "a (b=[4]) (limit 200)"),
        ("f ()", "f () (limit 200)"),
    ],
)
def test_a_label_loses_one_setting(tmp_path, label, shorter):
    cut = make_run(tmp_path / "cut", [make_stream(make_method("tent", label), limit=200)])
    whole = make_run(tmp_path / "whole", [make_stream("source")])
    assert line_of(render_table([cut, whole], columns="lr"), shorter) == f"{shorter} 1 – 50.0"


def test_a_setting_that_tells_two_runs_apart_leaves_the_label_too(tmp_path):
    runs = [make_run(tmp_path / str(lr), [make_stream(make_method("tent", lr=lr), limit=200)]) for lr in (1, 2)]
    runs.append(make_run(tmp_path / "whole", [make_stream("source")]))
    assert line_of(render_table(runs, columns="lr"), "tent") == "tent (limit 200) 1 – 50.0* 50.0*"


def test_a_swept_list_leaves_its_label_and_a_typed_label_stays_as_typed(lab):
    swept = {"name": "tent", "layers": {"sweep": ["all", ["bn1", "layer[12]"]]}}
    RunFolder(lab.out).save_plan(lab.plan(methods=[swept, {"name": "sar", "label": "sar (layers=mine)"}]))
    lines = deyo("table", lab.out, "--columns", "layers", "--format", "markdown").out.splitlines()
    assert [line.split(" | ")[0] for line in lines[4:6]] == ["| tent", "| sar (layers=mine)"]


def test_an_ablation_gets_a_column_for_each_setting_that_differs(ablation, sweep):
    text = render_table([ablation])
    assert [line_of(text, label) for label in ("Method", "source", "deyo", "no filter", "everywhere")] == [
        "Method n layers plpd_filter Fog",
        "source 1 50.0",
        "deyo 1 lower on 60.0*",
        "no filter 1 lower off 50.0",
        'everywhere 1 ["a_1.*", "b"] on 50.0',
    ]
    assert "| no filter | lower | off | 1 | 50.0 |" in render_table([ablation], "markdown")
    assert r"Method & layers & plpd\_filter & $n$ & Fog \\" in render_table([ablation], "latex")
    assert line_of(render_table([sweep]), "Method") == "Method n noise blur Avg."


def test_the_csv_carries_the_settings(ablation):
    names = ("method_name", "method_plpd_filter", "method_lr", "method_layers", "scenario_batch_size")
    assert [[cell[name] for name in names] for cell in records(ablation)] == [
        ["source", "", "", "", "64"],
        ["deyo", "True", "0.001", "lower", "64"],
        ["deyo", "False", "0.001", "lower", "64"],
        ["deyo", "True", "0.001", '["a_1.*", "b"]', "64"],
    ]


def test_a_newer_setting_shows_its_default(tmp_path):
    methods = [make_method("tent", label, steps=steps) for label, steps in (("once", 1), ("twice", 2))]
    grid = make_grid([method.model_copy(update={"added": {"steps": 1}}) for method in methods], ["fog"], [1])
    assert [cell["method_steps"] for cell in records(make_run(tmp_path, grid))] == ["1", "2"]


@pytest.mark.parametrize("format", FORMATS)
def test_the_best_of_a_sweep_is_marked_as_an_oracle(sweep, format):
    assert "oracle" in render_table([sweep], format)
    assert "oracle" not in render_table([sweep], format, only=["method=source,tent (lr=0.01)"])


def test_only_a_bold_figure_that_beat_its_own_sweep_by_the_labels_is_an_oracle(sweep, ablation, tmp_path):
    def marked(folder, **options):
        return {cell["method"] for cell in records(folder, **options) if "oracle" in cell["flags"]}

    assert marked(sweep) == {"deyo (lr=0.001, plpd_threshold=0.3)"}
    assert marked(sweep, metrics=["information"]) == marked(sweep, metrics=["seconds"]) == marked(ablation) == set()
    named = make_grid([make_method("tent", "slow"), make_method("tent", "fast", lr=0.01)], ["fog"], [0])
    assert marked(make_run(tmp_path / "named", named, scoring)) == {"slow"}
    assert marked(make_run(tmp_path / "tied", named)) == set()


def test_a_tuned_row_that_beats_the_default_is_no_oracle_unless_it_is_swept_again(tmp_path):
    place = {"dataset": "digits", "parts": ["spatter"], "model": "cnn", "scenario": "mild"}
    choice = Choice(criterion="accuracy", among=3, settings={"lr": 0.001}, **place)
    tuned, again = (swept("tent", lr=lr).model_copy(update={"chosen_by": choice}) for lr in (0.001, 0.0001))
    methods = [make_method("tent", lr=0.01), tuned]
    assert "oracle" not in render_table([make_run(tmp_path, make_grid(methods, ["fog"], [0]), scoring)])
    assert "oracle" in render_table([make_run(tmp_path, make_grid([*methods, again], ["fog"], [0]), scoring)])
