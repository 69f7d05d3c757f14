import json
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil
import pytest

from tests.pipeline.lab import DEYO
from tests.pipeline.synthetic import make_run, make_stream
from tests.pipeline.tracking.stores import mirror_in_this_process, sync


@pytest.mark.slow
def test_two_started_together_each_serve_their_own_run_and_a_kill_leaves_nothing(tmp_path, monkeypatch, empty_database):
    mirror_in_this_process(monkeypatch, empty_database)
    folders = {name: make_run(tmp_path / name, [make_stream()], name=name) for name in ("first", "second")}
    for folder in folders.values():
        sync(folder)
    with ExitStack() as stack:
        uis, family = {}, []
        for name, folder in folders.items():
            uis[name] = stack.enter_context(
                subprocess.Popen([DEYO, "ui", folder.path], stdout=subprocess.PIPE, text=True)
            )
            stack.callback(uis[name].kill)
        for name, ui in uis.items():
            link = urlsplit(ui.stdout.readline().split()[-1])
            number = link.fragment.split("/")[2]
            with urlopen(f"http://{link.netloc}/api/2.0/mlflow/experiments/get?experiment_id={number}") as answer:
                assert json.load(answer)["experiment"]["name"] == name
            family += [psutil.Process(ui.pid), *psutil.Process(ui.pid).children(recursive=True)]
    assert psutil.wait_procs(family, timeout=30)[1] == []
