"""The commands of docs/protocols.md on the quickstart's digits, cut short."""

import re
import shlex

import pytest

from tests.pipeline.lab import deyo
from tests.shared import ROOT

SHORT = ["seeds=1", "domains=noise", "subset=128", "models.0.train.epochs=1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("out", "shown"),
    [("runs/open", ["AUROC", "H-score", "letters", "unient"]), ("runs/timed", ["stream_speed", "Strict", "0.25"])],
)
def test_one_command_shows_each_protocol(lab, out, shown):
    page = (ROOT / "docs/protocols.md").read_text().replace("\\\n", "")
    (command,) = re.findall(rf"^deyo (run quickstart --out {out} .*)", page, re.M)
    ended = deyo(*shlex.split(command), "--in-process", *(f"--set={setting}" for setting in SHORT))
    assert ended.code == 0, ended.err
    assert all(word in ended.out for word in shown)
