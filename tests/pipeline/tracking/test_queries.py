"""docs/queries.md, run as written: in Python, and in MLflow's UI."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import urlopen

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect, sync_playwright

from pipeline.tables.results_file import results_frame
from pipeline.tracking.mirror import Mirror
from pipeline.tracking.target import Target
from tests.pipeline.lab import DEYO
from tests.pipeline.synthetic import finish, make_grid, make_method, make_run
from tests.pipeline.tracking.stores import assert_mirrored, mirror_in_this_process, own_uri, runs_in, sync
from tests.shared import ROOT, missing
from tests.waiting import free_port

PAGE = (ROOT / "docs/queries.md").read_text()
SEARCHES = re.findall(r"In the UI, search `(\S+)` for `(.+?)`", PAGE)
EXPERIMENTS = ["quickstart", "quickstart-summary"]
AWKWARD = """=<b>Tent</b> & "co" 50% |"""
BY_THRESHOLD = {0.1: 70, 0.3: 80, 0.5: 60}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, empty_database):
    sweep = [make_method("deyo", f"deyo {value}", plpd_threshold=value) for value in BY_THRESHOLD]
    methods = ["source", "bn", make_method("tent", AWKWARD), *sweep]
    streams = make_grid(methods, ["noise", "blur", "contrast", "brightness"], severity=None, samples=1000)

    def accuracy(stream):
        return BY_THRESHOLD.get(stream.method.settings.get("plpd_threshold"), 40) + stream.seed - 2024

    path = tmp_path_factory.mktemp("docs") / "runs/quickstart"
    folder = make_run(path, streams, accuracy, failed=streams[-1:], name="quickstart")
    finish(folder, streams[24], 20, collapse=True)
    pq.write_table(results_frame(folder), path / "results.parquet")
    with pytest.MonkeyPatch.context() as patch:
        mirror_in_this_process(patch, empty_database)
        (path / "report.html").write_text("<h1>The report</h1>")
        sync(folder)
    return folder


@pytest.mark.slow
def test_the_python_blocks_give_the_same_right_answers_both_ways(folder, monkeypatch):
    import mlflow

    monkeypatch.chdir(folder.path.parents[1])
    found = {}
    try:
        for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
            exec(block, found)
        everything = mlflow.search_runs(experiment_names=["quickstart"]).set_index("tags.stream_id")
    finally:
        pd.reset_option("display.max_columns")
        mlflow.set_tracking_uri(None)

    assert len(everything) == len(folder.plan.streams)
    accuracies = found["results"].set_index("stream_id")["accuracy"]
    assert everything["metrics.accuracy"].dropna().to_dict() == accuracies.to_dict()

    assert found["across"].loc["deyo 0.3", "blur"].tolist() == [80, 1, 3]
    cells = found["cells"].set_index(["params.method", "params.corruption"])
    for cell, row in found["across"].iterrows():
        mirrored = cells.loc[cell, ["metrics.accuracy_mean", "metrics.accuracy_std", "metrics.seeds"]]
        assert mirrored.tolist() == pytest.approx(row.tolist())

    assert found["averages"]["params.method_plpd_threshold"].tolist() == ["0.3", "0.1", "0.5"]
    assert found["thresholds"]["method_plpd_threshold"].tolist() == [0.3, 0.1, 0.5]
    assert found["averages"]["metrics.accuracy_mean"].tolist() == found["thresholds"]["mean"].tolist() == [80, 70, 59.5]

    broken, collapsed = folder.plan.streams[-1].id, folder.plan.streams[24].id
    assert found["failed"]["tags.stream_id"].tolist() == found["failures"]["stream_id"].tolist() == [broken]
    assert found["flagged"]["tags.stream_id"].tolist() == found["collapsed"]["stream_id"].tolist() == [collapsed]
    assert found["curve"].to_dict() == pytest.approx(dict(found["windows"].to_numpy()))
    assert found["curve"].mean() == pytest.approx(79)


def test_the_searches_for_the_ui_find_something(folder):
    assert [len(runs_in(own_uri(folder), *search)) for search in SEARCHES] == [15, 3, 1, 1, 6]


def test_every_column_is_documented(folder):
    families = tuple(re.findall(r"`(\w+_)<\w+>`", PAGE))
    names = results_frame(folder).column_names + folder.predictions(folder.plan.streams[-2]).column_names
    assert [name for name in names if f"`{name}`" not in PAGE and not name.startswith(families)] == []


@contextmanager
def served(folder):
    """Run the command that a run prints at its end. Gives the links, and then checks that SIGTERM leaves nothing."""
    _, *arguments = shlex.split(Mirror(folder, Target.of(folder, None, None)).ui_command)
    with subprocess.Popen([DEYO, *arguments, "--port", str(free_port())], stdout=subprocess.PIPE, text=True) as ui:
        try:
            links = [ui.stdout.readline().split()[-1] for _ in range(2)]
            family = [psutil.Process(ui.pid), *psutil.Process(ui.pid).children(recursive=True)]
            assert {c.laddr.ip for process in family for c in process.net_connections()} == {"127.0.0.1"}
            with urlopen(f"{links[0].partition('/#')[0]}/ajax-api/3.0/mlflow/ui-telemetry", data=b"{}") as answer:
                assert json.load(answer) == {"status": "disabled"}
            yield links
        finally:
            ui.terminate()
    assert (ui.returncode, psutil.wait_procs(family, timeout=60)[1]) == (0, [])


@pytest.mark.slow
def test_the_printed_command_opens_a_ui_that_answers_the_questions(folder, tmp_path):
    if not (chromium := shutil.which("chromium")):
        missing("needs chromium on the PATH")
    assert_mirrored(folder, experiment="quickstart", others=1)
    with served(folder) as links, sync_playwright() as playwright:
        address = links[0].partition("/#")[0]
        browser = playwright.chromium.launch(executable_path=chromium)
        context, outside = browser.new_context(viewport={"width": 2400, "height": 1000}), []
        context.set_default_timeout(120_000)
        context.route(lambda url: not url.startswith(address), lambda route: outside.append(route.request.url))

        def shows(tab, text):
            expect(tab.get_by_text(text, exact=True).first).to_be_visible(timeout=120_000)

        home, tabs = context.new_page(), {}
        for experiment, column, link in zip(EXPERIMENTS, ["accuracy", "accuracy_std"], links, strict=True):
            (printed := context.new_page()).goto(link)
            shows(printed, column)
            shows(printed, "60")  # An accuracy of the last row.
            printed.screenshot(path=tmp_path / f"{experiment}.png")
            printed.close()

            home.goto(address)
            home.get_by_role("link", name=experiment, exact=True).first.click()
            with context.expect_page() as opened:
                home.get_by_role("link", name="Open the results").click()
            tabs[experiment] = opened.value
            shows(opened.value, column)

        for number, (experiment, search) in enumerate([("quickstart", "params.method_name = 'tent'"), *SEARCHES]):
            tab, runs = tabs[experiment], runs_in(address, experiment, search)
            (box := tab.get_by_placeholder("metrics.rmse")).fill(search)
            box.press("Enter")
            shows(tab, f"{len(runs)} matching run{'s' * (len(runs) > 1)}")
            shows(tab, runs[0].info.run_name)  # The first search finds the awkward label, which must stay text.
            tab.screenshot(path=tmp_path / f"search-{number}.png")

        (run,) = runs_in(address, "quickstart-summary", "run_name = 'Tables and report'")
        home.goto(f"{address}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/artifacts/report.html")
        shows(home.frame_locator("iframe"), "The report")
        assert outside == []
