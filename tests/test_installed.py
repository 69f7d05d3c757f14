"""The product as a new user gets it: installed outside the checkout, and used as the manual says."""

import re
import shutil

import pytest

import pipeline
from deyo.catalogue import BUILT_IN
from pipeline.grid.load import read_grid
from pipeline.grid.schema import Grid
from tests.deyo.support import suited
from tests.installing import install
from tests.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [
        block for page in pages for block in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
    ]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """After the quickstart, run from a wheel."""
    shell = install(tmp_path_factory.mktemp("wheel"), "wheel")
    shell.quickstart = shell("deyo run quickstart")
    return shell


def lend_trained_model(shell, run_folder):
    """Spares a run on the quickstart's model the training, which the quickstart has shown to work."""
    for folder in ("digits", "weights"):
        shutil.copytree(shell.cwd / "runs/quickstart" / folder, run_folder / folder)


@pytest.mark.slow
def test_the_quickstart_ends_with_a_table_in_which_adapting_helps(shell):
    assert "Avg." in shell.quickstart.stdout
    assert "deyo ui" in shell.quickstart.stderr
    results = pipeline.load_results(shell.cwd / "runs/quickstart")
    assert len(results) == 4 * 4 * 3
    accuracy = results.groupby("method").accuracy.mean()
    assert accuracy.drop("source").min() > accuracy["source"]
    assert results.query("method == 'deyo'").selected_percent.min() > 0
    again = shell("deyo run quickstart")
    assert (again.stdout, "0 of 48 streams to run" in again.stderr) == (shell.quickstart.stdout, True)


@pytest.mark.slow
def test_the_manuals_commands_run(shell):
    shutil.copytree(ROOT / "examples", shell.cwd / "examples")
    for name in ("mine", "probed"):
        lend_trained_model(shell, shell.cwd / "runs" / name)
    lines = [line for block in blocks("(?:ba)?sh") for line in block.replace("\\\n", "").splitlines()]
    # `deyo ui` serves until it is stopped. test_queries.py runs it.
    commands = [line for line in lines if re.match(r"(deyo (?!ui )|python examples/).*(quickstart|grids)", line)]
    assert len(commands) > 10
    for command in dict.fromkeys(commands):
        shell(command)
    assert (shell.cwd / "runs/quickstart/report.html").exists()
    script = shell.cwd.parent / "readme.py"
    script.write_text("\n".join(blocks("python", PAGES[:1])))
    shell(f"python {script}")


@pytest.mark.slow
def test_the_tutorial_leads_from_a_method_to_a_latex_table(shell):
    page, work = ROOT / "docs/tutorial.md", shell.cwd.with_name("tutorial")
    lend_trained_model(shell, work / "runs/mine-tuning")
    for name, text in re.findall(r"Save \w+ as `(.+?)`:\n\n```\w+\n(.*?)^```", page.read_text(), re.M | re.S):
        (work / name).write_text(text)
    for block in blocks("bash", [page]):
        shell(f"set -e\n{block}", work)
    results = pipeline.load_results(work / "runs/mine")
    assert (len(results), set(results.corruption)) == (24, {"blur", "contrast"})
    assert (work / "table.tex").read_text().count("chosen among 3 by accuracy on noise") == 3
    ours = results.query("method == 'Ours'").accuracy.mean()
    assert f"{ours:.1f}" in (work / "table.tex").read_text()
    assert (work / "runs/mine/report.html").exists()


@pytest.mark.slow
def test_an_install_from_git_runs_every_method_that_suits_the_quickstarts_model(tmp_path):
    shell, names = install(tmp_path, "git"), [name for name, cls in BUILT_IN.items() if suited(cls) == "bn"]
    changes = [f"'methods=[{', '.join(names)}]'", "seeds=1", "limit=8", "domains=noise", "models.0.train.epochs=1"]
    shell("deyo run quickstart --in-process --tracking-uri none --set " + " --set ".join(changes))
    assert pipeline.load_results(shell.cwd / "runs/quickstart").method.tolist() == names


def test_the_manuals_grids_are_valid(tmp_path):
    grids = [block for block in blocks("yaml") if "methods:" in block and "models:" in block]
    assert len(grids) >= 2
    for text in grids:
        (tmp_path / "grid.yaml").write_text(text)
        assert Grid.checked(read_grid(tmp_path / "grid.yaml")).methods


def test_the_manuals_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (page, link)
