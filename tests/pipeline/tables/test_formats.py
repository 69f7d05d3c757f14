"""Text, Markdown, LaTeX and CSV, and users' labels in each."""

import html
import re
import shutil
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.notices import Notice
from pipeline.tables.formats import FORMATS
from pipeline.tables.formats.latex import BEYOND_PDFLATEX, escape
from pipeline.tables.table import render_table
from tests.pipeline.lab import deyo
from tests.pipeline.synthetic import finish, make_grid, make_method, make_model, make_run, make_stream
from tests.pipeline.tables.reading import AWKWARD, line_of, means, records
from tests.shared import missing


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    def accuracy(stream):
        return {"source": 5, "deyo": 60}[stream.method.name] + 20 * (stream.corruption == "fog") + stream.seed % 2023

    return make_run(tmp_path_factory.mktemp("small"), make_grid(corruptions=["snow", "fog"]), accuracy)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    long = make_method("deyo", "一个很长的名字 and a label that goes on for much too long")
    grid = make_grid(["tent", long], CORRUPTIONS, [1, 2], scenarios=["label_shift"])
    folder = make_run(
        tmp_path_factory.mktemp("wide"), grid, lambda s: 30 + CORRUPTIONS.index(s.corruption), failed=grid[:1]
    )
    finish(folder, grid[-1], 44, nan=1)
    return folder


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    methods = [make_method("tent", label, lr=index) for index, label in enumerate(AWKWARD)]
    grid = make_grid(methods, ["a_b|c", "<d>"], [1], dataset="R&D_100%")
    return make_run(tmp_path_factory.mktemp("awkward"), grid, failed=grid[:1])


def test_text(small):
    assert render_table([small]).splitlines() == [
        "digits · cnn · mild · severity 5: Accuracy (%)",
        "           ─────── Weather ────────",
        "Method  n     Snow          Fog         Avg.",
        "────────────────────────────────────────────────",
        "source  3   6.0 ± 1.0   26.0 ± 1.0   16.0 ± 1.0",
        "deyo    3  61.0 ± 1.0*  81.0 ± 1.0*  71.0 ± 1.0*",
        "────────────────────────────────────────────────",
        "",
        "Mean ± standard deviation over n seeds. * marks the best.",
    ]


def test_a_terminal_gets_the_best_in_bold(small):
    assert re.findall(r"\x1b\[1m([\d.]+)\x1b\[0m", render_table([small], styled=True)) == ["61.0", "81.0", "71.0"]


@pytest.mark.parametrize("width", [40, 60, 80, 100, 132, 200])
def test_text_fits_the_terminal_and_loses_no_figure(wide, width):
    text = render_table([wide], width=width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert sorted(re.findall(r"\d+\.\d", text)) == sorted(re.findall(r"\d+\.\d", render_table([wide])))


def test_markdown(small):
    assert render_table([small], "markdown").splitlines()[2:6] == [
        "| Method | n | Weather: Snow | Fog | Avg. |",
        "| :-- | --: | --: | --: | --: |",
        "| source | 3 | 6.0 ± 1.0 | 26.0 ± 1.0 | 16.0 ± 1.0 |",
        "| deyo | 3 | **61.0** ± 1.0 | **81.0** ± 1.0 | **71.0** ± 1.0 |",
    ]


def test_latex(small):
    table = render_table([small], "latex")
    assert r"\multicolumn{2}{c}{Weather}" in table
    assert r"\cmidrule(lr){3-4}" in table
    assert r"deyo & 3 & \textbf{61.0}{\scriptsize$\pm$1.0} & " in table


def test_labels_stay_text_in_the_terminal(awkward):
    assert all(label in render_table([awkward]) for label in AWKWARD)


def test_a_label_cannot_steer_the_terminal(tmp_path):
    text = render_table([make_run(tmp_path, make_grid([make_method("tent", "a\x1b[2Jb\nc")], seeds=[1]))])
    assert "a [2Jb c" in text


def test_labels_stay_text_in_markdown(awkward):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(render_table([awkward], "markdown"))
    assert [html.unescape(label) for label in re.findall(r"<tr>\n<td[^>]*>([^<]*)</td>", page)] == AWKWARD
    assert [html.unescape(title) for title in re.findall(r"<th [^>]*>([^<]*)</th>", page)][3:5] == ["a_b|c", "<d>"]


def test_labels_stay_text_in_csv_and_none_is_a_formula(awkward):
    assert list(dict.fromkeys(cell["method"] for cell in records(awkward))) == ["'=1+1", *AWKWARD[1:]]


@pytest.mark.parametrize("format", FORMATS)
def test_every_metric_that_is_asked_for_is_shown_once(small, format):
    metrics = ["--metric", "accuracy", "--metric", "ece", "--metric", "accuracy"]
    out = deyo("table", small.path, "--format", format, *metrics).out
    copies = 6 if format == "csv" else 1  # CSV names the metric in each cell.
    assert re.findall("accuracy|ece", out.lower()) == ["accuracy"] * copies + ["ece"] * copies


def test_domains_that_look_like_our_headings_are_told_from_them(tmp_path):
    scores = {"average": 10, "average (domain)": 20, "All": 30, "Avg.": 40, "n": 50, "sketch": 90}
    folder = make_run(tmp_path, make_grid(["tent"], scores, [1]), lambda stream: scores[stream.corruption])
    names = [f"{name} (domain)" for name in list(scores)[:-1]]
    assert means(folder) == {
        ("tent", name): mean for name, mean in zip([*names, "sketch", "average"], [*scores.values(), 40], strict=True)
    }
    for format in FORMATS:
        assert all(name in render_table([folder], format) for name in names)


def test_a_group_that_looks_like_our_heading_is_told_from_it(tmp_path):
    folder = make_run(tmp_path, [make_stream()], [20, 40], groups=["Worst group", "b"])
    assert line_of(render_table([folder], metrics=["groups"]), "Method") == "Method n Worst group (group) b"


@pytest.mark.parametrize("format", FORMATS)
def test_what_departs_from_the_benchmark_stands_in_the_heading(tmp_path, format):
    model = make_model("cnn", notices=[Notice("other_image_size", "model", "64 px images fed at 224 px")])
    table = render_table([make_run(tmp_path, [make_stream(model=model)])], format)
    assert table.count("64 px images fed at 224 px") == 1
    assert format != "text" or table.startswith("digits · cnn · mild · severity 5 · 64 px images fed at 224 px: ")


def test_one_note_names_what_pdflatex_cannot_set(tmp_path, awkward):
    methods = [make_method("tent", label, lr=index) for index, label in enumerate(["a ✓", "b ✓", "名 e\u0301"])]
    folder = make_run(tmp_path, make_grid(methods, ["fog"], [1]))
    ended = deyo("table", folder.path, "--format", "latex")
    (note,) = ended.err.splitlines()
    assert note.startswith("pdflatex cannot set ✓ 名 without")
    assert f"% {note}" in ended.out.splitlines()
    assert deyo("table", awkward.path, "--format", "latex").err == deyo("table", folder.path).err == ""


@pytest.mark.slow
def test_every_character_that_gets_no_note_compiles(tmp_path):
    if not shutil.which("pdflatex"):
        missing("needs pdflatex")
    escaped = [escape(chr(code)) for code in range(0x3000)]
    body = " ".join(text for text in escaped if not BEYOND_PDFLATEX.search(text))
    assert "é" in body
    page = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "page.tex").write_text(page, encoding="utf-8")
    log = subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, capture_output=True)
    assert log.returncode == 0, log.stdout


@pytest.mark.slow
def test_latex_compiles_and_prints_the_labels(small, awkward, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        missing("needs pdflatex and pdftotext")
    grid = make_grid(["source", "memo", "tent", "eata", "sar", "deyo"], CORRUPTIONS, [1], "abcd", dataset="imagenet-c")
    # One block's figures give a table its width. The other blocks are there for their length.
    large = make_run(tmp_path / "run", grid, missing=grid[:90:7] + grid[90:], kind="imagenet-c")
    finish(large, grid[1], nan=1)
    body = render_table([small, awkward, large], "latex", paper=True)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "page.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}", encoding="utf-8")
    log = subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert log.returncode == 0, log.stdout
    assert not re.search("Overfull|too large", log.stdout)
    printed = subprocess.check_output(["pdftotext", "-layout", tmp_path / "page.pdf", "-"], text=True)
    for text in ("=1+1", 'a<b> & "c"', "50%", "of|it", r"\d {e} #f", "[h] *i*", "--k", "α", "</svg><script>x()", "R&D"):
        assert text.replace(" ", "") in printed.replace(" ", "")


def test_tables_import_nothing_heavy(small):
    code = (
        "import sys; from pipeline.tables.table import render_table; from pipeline.store.folder import RunFolder;"
        "render_table([RunFolder(sys.argv[1])], paper=True);"
        "print({'torch', 'ray', 'mlflow', 'matplotlib', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, small.path], text=True) == "set()\n"
