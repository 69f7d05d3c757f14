"""LaTeX that goes straight into a paper."""

import re
import shutil
import subprocess

import pytest

from pipeline.store.folder import RunFolder
from pipeline.tables.table import render_table
from tests.pipeline.lab import deyo
from tests.pipeline.synthetic import make_grid, make_method, make_run
from tests.shared import missing

SCORES = {"source": 20, "tent": 60, "sar": 60, "deyo": 70}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    grid = make_grid(SCORES, ["fog"], [1, 2])
    return make_run(tmp_path_factory.mktemp("run"), grid, lambda s: SCORES[s.method.name], failed=grid[:1])


def test_the_second_best_is_underlined_and_ties_share_it(run):
    table = render_table([run], "latex")
    marked = re.findall(r"^(\w+) & .*\\(textbf|underline)\{", table, re.MULTILINE)
    assert marked == [("tent", "underline"), ("sar", "underline"), ("deyo", "textbf")]


def test_the_caption_is_text_and_each_float_has_its_own_label(run):
    flags = ["--caption", r"50% of R&D \x", "--label", "tab:main_1", "--metric", "accuracy", "--metric", "error"]
    table = deyo("table", run.path, *flags).out
    assert table.count(r"\caption{50\% of R\&D \textbackslash{}x}" + "\n\\label") == 2
    assert re.findall(r"\\label\{(.*)\}", table) == ["tab:main_1", "tab:main_1-2"]
    assert r"Error (\%). Mean" in table


@pytest.mark.parametrize(("label", "environment"), [("deyo", "table"), ("deyo (lr=0.3, plpd_threshold=0.1)", "table*")])
def test_long_labels_get_the_whole_width_of_the_page(tmp_path, label, environment):
    run = make_run(tmp_path, make_grid([make_method("deyo", label)], ["noise", "fog"], [1]))
    assert rf"\begin{{{environment}}}" in render_table([run], "latex")


def test_bare_is_the_tabular_with_its_notes_as_comments(run):
    table = deyo("table", run.path, "--format", "latex", "--bare").out
    body, notes = table.split("\\end{tabular}\n")
    assert body.startswith(r"\begin{tabular}")
    assert body in render_table([run], "latex")
    assert all(line.startswith("% ") for line in notes.splitlines())
    assert "Failed" in notes


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--bare", "--caption", "a"], "tabular alone"),
        (["--label", "a}b"], "use letters"),
        (["--format", "csv", "--label", "a"], "for --format latex"),
    ],
)
def test_options_that_cannot_hold_are_refused(run, flags, words):
    ended = deyo("table", run.path, *flags)
    assert (ended.code, words in ended.err) == (2, True)


def test_latex_label_is_the_one_text_that_is_not_escaped(lab):
    def grid(ours=None, net=None, mild=None):
        return {
            "methods": [
                {"name": "deyo", "label": "R&D", "plpd_threshold": {"sweep": [0.1, 0.2]}, "latex_label": ours},
                {"name": "tent", "lr": 0.1, "latex_label": ours and "[a] Slow"},
                {"name": "tent", "lr": 0.2},
            ],
            "models": [lab.model | {"latex_label": net}],
            "scenarios": [{"name": "mild", "batch_size": {"sweep": [8]}, "latex_label": mild}],
        }

    plan = lab.plan(**grid(r"Ours~\cite{me}", r"\textsc{Net}", "$m$"))
    assert [stream.id for stream in plan.streams] == lab.ids(**grid())
    RunFolder(lab.out).save_plan(plan)
    table = deyo("table", lab.out, "--bare").out
    assert re.findall(r"^(.*?) &", table, re.MULTILINE)[1:] == [
        r"Ours~\cite{me} (plpd\_threshold=0.1)",
        r"Ours~\cite{me} (plpd\_threshold=0.2)",
        "{}[a] Slow",
        "tent (lr=0.2)",
    ]
    assert r"\textsc{Net} \ensuremath{{\cdot}} $m$ (batch\_size=8)" in table
    assert "\nOurs~\\cite{me} & " in deyo("table", lab.out, "--bare", "--columns", "plpd_threshold").out
    assert "cite" not in deyo("table", lab.out).out


def test_a_latex_label_that_yaml_has_garbled_is_refused(lab):
    assert "single quotes" in lab.refusal(methods=[{"name": "source", "latex_label": "\textbf{a}"}])


@pytest.mark.slow
def test_every_kind_of_table_compiles_and_a_long_one_loses_no_row(tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        missing("needs pdflatex and pdftotext")
    methods = [make_method("tent", f"tent (lr={lr})", lr=lr) for lr in range(1, 17)]
    methods += ["source", "deyo", make_method("deyo", "no filter", plpd_filter=False)]

    def accuracy(stream):
        return 20 + stream.method.settings.get("lr", 0) // 1 * 3 + int(stream.id, 16) % 9

    folder = make_run(tmp_path / "run", make_grid(methods), accuracy)
    body = render_table([folder], "latex", against="source", caption="Gains of 5% & more", label="tab:a_b")
    body += render_table([folder], "latex", against="source", columns="lr")
    body += r"\begin{table}\tiny" + render_table([folder], "latex", bare=True) + r"\end{table}"
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "page.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}", encoding="utf-8")
    log = subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert log.returncode == 0, log.stdout
    assert not re.search("Overfull|too large", log.stdout)
    assert r"\newlabel{tab:a_b-2}" in (tmp_path / "page.aux").read_text()
    printed = subprocess.check_output(["pdftotext", "-layout", tmp_path / "page.pdf", "-"], text=True)
    assert "Gains of 5% & more" in printed
    assert all(len(re.findall(rf"^\W*tent \(lr={lr}\) ", printed, re.MULTILINE)) == 2 for lr in range(1, 17))
