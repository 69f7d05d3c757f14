"""The page and its figure files."""

import csv
import html
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright
from ruamel.yaml import YAML

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.errors import InputError
from pipeline.notices import Notice
from pipeline.report.charts import charts_of
from pipeline.report.page import write_report
from tests.pipeline.lab import deyo
from tests.pipeline.store.test_format_1 import FROZEN
from tests.pipeline.synthetic import (
    fail,
    finish,
    make_folder,
    make_grid,
    make_method,
    make_model,
    make_run,
    make_stream,
)
from tests.pipeline.tables.reading import AWKWARD
from tests.shared import missing

GRID = {"name": "<b>mine</b>", "seeds": [1, 2], "methods": ["source", {"name": "deyo", "label": "=a: #b", "lr": 1e-05}]}
KINDS = ["accuracy", "calibration", "cost", "plane", "quartiles", "recorded", "recorded", "selected"]


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A biased dataset with awkward labels, a failure and a collapse, and its report with figures."""
    methods = ["source", *(make_method("deyo", label, lr=index) for index, label in enumerate(AWKWARD))]
    grid = make_grid(methods, ["test"], [1, 2], ["<i>net"], ["biased"], severity=None, dataset="../R&D")
    plan = {"name": GRID["name"], "grid": GRID, "groups": ("<a>", "b"), "classes": 2, "kind": "colored-mnist"}
    folder = make_run(tmp_path_factory.mktemp("awkward"), grid, missing=grid[-1:], **plan)
    fail(folder, grid[-1], "ValueError: <img src=x>")
    finish(folder, grid[2], nan=10)
    write_report([folder], folder.path / "figures")
    return folder


@pytest.fixture(scope="module")
def page(awkward):
    return (awkward.path / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def draw_only(monkeypatch):
    """Drawing takes most of a report's time, so a test names the kinds of figure that it reads."""
    return lambda *kinds: monkeypatch.setattr(
        "pipeline.report.page.charts_of", lambda block: [chart for chart in charts_of(block) if chart.kind in kinds]
    )


def test_the_page_has_every_part(page):
    assert sorted(re.findall(r'<figure class="(\w+)', page)) == KINDS
    text = text_of(page)
    for words in ("15 of 16 streams finished", "1 failed", "1 collapsed", "Gain over source", "Accuracy in each group"):
        assert words in text
    assert "78.24" in text  # The paper's figure for DeYO.


def test_failures_come_with_their_stream_and_traceback(awkward, page):
    failures = text_of(page[page.index('<section id="failures">') :])
    for words in ("ValueError: <img src=x>", awkward.plan.streams[-1].id, 'File "ours.py", line 7', "deyo resume"):
        assert words in failures


def test_the_page_holds_what_reproduces_the_run(awkward, page):
    assert YAML(typ="safe").load(text_of(re.search(r'<pre class="grid">(.*?)</pre>', page, re.DOTALL)[1])) == GRID
    stream = awkward.plan.streams[0]
    for words in (stream.model.weights, stream.parts[0].digest, "torch: 2.6", "threads: 1", "plpd_threshold: 0.2"):
        assert words in text_of(page)


def test_labels_stay_text_in_tables_and_figures(page):
    in_tables = {text_of(cell) for cell in re.findall(r'<th class="label">(.*?)</th>', page)}
    in_figures = {text_of(text) for text in re.findall(r"<text [^>]*>(.*?)</text>", page)}
    assert set(AWKWARD) <= in_tables & in_figures
    assert not re.search("<img|<i>net|<b>mine|<script>x", page)


def test_each_figure_is_a_pdf_with_its_data(awkward):
    files = sorted((awkward.path / "figures").iterdir())
    names = [*KINDS[:5], "recorded-confident", "recorded-plpd", "selected"]
    assert [file.name for file in files] == [f"1-r-d-i-net-biased-{n}.{end}" for n in names for end in ("csv", "pdf")]
    for pdf in files[1::2]:
        assert pdf.read_bytes().startswith(b"%PDF")
        assert b"/Type3" not in pdf.read_bytes()
    cost = list(csv.DictReader(files[4].read_text(encoding="utf-8").splitlines()))
    assert [(record["method"], record["mean"]) for record in cost[:2]] == [("source", "50.0"), ("'=1+1 †", "50.0")]


def test_a_run_with_nothing_finished(tmp_path):
    out = write_report([make_folder(tmp_path / "run", make_grid())])
    assert "12 without a result yet" in out.read_text(encoding="utf-8")


def test_a_stream_in_two_folders_counts_once_even_of_one_image(tmp_path):
    folders = [make_run(tmp_path / name, [make_stream(samples=1)], 100) for name in "ab"]
    assert write_report(folders) == tmp_path / "a" / "report.html"
    assert "1 of 1 stream finished" in (tmp_path / "a" / "report.html").read_text(encoding="utf-8")


def test_more_rows_than_there_are_colours(tmp_path, draw_only):
    draw_only("accuracy")
    methods = [make_method("tent", f"lr {lr}", lr=lr) for lr in range(15)]
    page = write_report([make_run(tmp_path, make_grid(methods, ["fog"], [1]))]).read_text(encoding="utf-8")
    assert len(set(re.findall(r'<g data-series="(\d+)"', page))) == 15


def test_damaged_predictions_are_named_and_left_out(tmp_path, draw_only):
    draw_only("calibration")
    grid = make_grid(["tent"], ["fog"], [1, 2])
    folder = make_run(tmp_path, grid)
    path = folder.directory(grid[0]) / "predictions.parquet"
    path.write_bytes(bytes(len(path.read_bytes())))
    text = text_of(write_report([folder]).read_text(encoding="utf-8"))
    assert f"{path.relative_to(tmp_path.parent)} is damaged" in text
    assert "tent [1 of 2 streams]" in text


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    folder = make_folder(tmp_path, make_grid())
    (folder.path / "report.html").mkdir()
    with pytest.raises(InputError, match=r"Cannot write .*report\.html: .* --out"):
        write_report([folder])


def test_out_leaves_the_run_folder_alone_and_a_checkpoint_has_no_hub_tag(tmp_path, draw_only):
    draw_only()

    def files():
        return {path: path.stat().st_mtime_ns for path in (FROZEN / "run").rglob("*")}

    before, out = files(), tmp_path / "new/page.html"
    ended = deyo("report", FROZEN / "run", "--out", out)
    assert (ended.code, ended.out, ended.err, files()) == (0, f"{out}\n", "", before)
    text = text_of(out.read_text(encoding="utf-8"))
    assert "Gain over source" in text
    assert re.findall(r"architecture: ([\w.]+)", text) == ["resnet18"]
    assert re.findall(r"<dd>(\S+) from toy.safetensors", out.read_text(encoding="utf-8")) == ["resnet18"]


def test_the_heading_has_the_models_notes_and_hub_weights_keep_their_tag(tmp_path):
    model = make_model(
        "resnet18.a1_in1k", label="net", notices=[Notice("other_image_size", "model", "64 px images fed at 224 px")]
    )
    page = write_report([make_folder(tmp_path, [make_stream(model=model)])]).read_text(encoding="utf-8")
    assert "<h2>digits · net · mild · severity 5 · 64 px images fed at 224 px</h2>" in page
    assert "architecture: resnet18.a1_in1k" in page


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("figures", [False, True])
def test_letters_that_the_pdfs_lack_get_one_note(tmp_path, draw_only, figures):
    draw_only("accuracy")
    folder = make_run(tmp_path, [make_stream(make_method("tent", "名前 ✓ क"))])
    ended = deyo("report", folder.path, *(["--figures", tmp_path / "figures"] if figures else []))
    assert [note.partition(",")[0] for note in ended.err.splitlines()] == (
        ["The PDF figures show boxes for 名 前 क"] if figures else []
    )
    assert "名前 ✓ क</text>" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.slow
@pytest.mark.parametrize("corruptions", [0, 4, 15])
def test_in_a_browser_the_page_asks_for_nothing_and_fits(browser, awkward, tmp_path, corruptions):
    path = awkward.path / "report.html"
    if corruptions:
        path = write_report([make_run(tmp_path, make_grid(corruptions=CORRUPTIONS[:corruptions], seeds=[1, 2]))])
    tab, requests, errors = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.goto(path.as_uri())

    assert tab.locator("figure svg").count() == len(KINDS)
    assert tab.evaluate("[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)")
    tab.locator("tbody th.label").first.click()
    faded = tab.eval_on_selector_all("g.faded", "lines => lines.map(line => line.dataset.series)")
    assert faded
    assert "0" not in faded
    for width in (1280, 400):
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert (requests, errors) == ([path.as_uri()], [])
