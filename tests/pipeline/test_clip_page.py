"""docs/clip.md as it is written and the bundled CLIP grids, with the tiny CLIP in the place of OpenAI's."""

import re
import shlex

import pytest

from pipeline.driver.planning import Request, make_plan
from pipeline.driver.stand_ins import with_stand_ins
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo
from tests.pipeline.models.test_open_clip import hub  # noqa: F401
from tests.shared import ROOT

pytestmark = [pytest.mark.xdist_group("open_clip"), pytest.mark.usefixtures("hub")]


@pytest.mark.slow
def test_the_page_goes_from_a_folder_to_a_table_and_to_a_method_of_ones_own(lab):
    page = (ROOT / "docs/clip.md").read_text().partition("## Models")[0]
    for name, text in re.findall(r"Save \w+ as `(.*?)`:\s+```\w+\n(.*?)```", page, re.DOTALL):
        lab.write(name, text)
    builders.class_folders(lab.path / "pets", per_class=2)
    for line in re.findall(r"(?m)^deyo (.*)", page):
        ended = deyo(*shlex.split(line), *["--in-process"] * line.startswith("run"))
        assert ended.code == 0 and "Warning" not in ended.err, ended.err
    assert "1 of 4 streams to run" in ended.err and 'template "a photo of a {}."' in ended.out
    lab.out = lab.path / "runs/pets"
    ours = lab.results().set_index("method").loc["Sharpen"]
    assert ours.passes_per_image == 8 and ours.backward_texts == 6 * 3 and not ours.never_selected


@pytest.mark.parametrize(
    ("grid", "rivals"),
    [
        ("clip-shifts", [{"tpt", "ctpt", "mta", "zero"}, {"zero", "tda"}]),
        ("clip-corruptions", [{"tent", "sar", "deyo", "tpt", "tda", "batclip"}]),
    ],
)
@pytest.mark.slow
def test_in_a_bundled_grid_source_has_the_templates_of_its_rivals(lab, grid, rivals):
    streams = make_plan(with_stand_ins(Request(grid, lab.out, settings=["seeds=[1]"]), lab.path)).plan.streams
    sets = dict.fromkeys(stream.templates for stream in streams)
    assert [{s.method.name for s in streams if s.templates == own} for own in sets] == [{"source", *r} for r in rivals]
    assert not any(stream.method.departures for stream in streams)


@pytest.mark.slow
@pytest.mark.parametrize(("grid", "count"), [("clip-shifts", 24), ("clip-corruptions", 315)])
def test_a_bundled_grid_has_a_dry_run_and_an_estimate_without_data(lab, monkeypatch, grid, count):
    monkeypatch.setattr("pipeline.worker.rehearsal.SECONDS", 0)
    monkeypatch.setattr("pipeline.worker.rehearsal.STEPS", 1)
    monkeypatch.setattr("pipeline.driver.estimate.starting_weights", None)  # It would download them.
    ended = deyo("run", grid, "--dry-run")
    assert f"{count} streams of" in ended.out and "Warning" not in ended.err
    ended = deyo("run", grid, "--estimate", "--set", "threads_per_worker=1", "--only", "seed=2023")
    assert ended.code == 0, ended.err
    assert re.search(r"(?m)^tpt +\d+ +[\d.]+", ended.out) and "Total" in ended.out
