"""A researcher's folder in miniature: real shards, a real checkpoint, grids, and the `deyo` command."""

import io
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pyarrow as pa
import timm
import torch
from safetensors.torch import save_file

import pipeline
from cluster import Link
from deyo.catalogue import BUILT_IN
from pipeline import cli
from pipeline.driver.planning import Request, make_plan
from pipeline.store.folder import RunFolder
from pipeline.store.weights import StoredWeights
from pipeline.worker.tasks import Epoch
from tests.deyo.support import lively, suited
from tests.pipeline.models.tiny_clip import CLIP

DEYO = str(Path(sys.executable).with_name("deyo"))
KWARGS = {"layers": [1, 1, 1, 1], "channels": [8, 8, 8, 8], "num_classes": 3, "output_stride": 16}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
FED = {"input_size": 32, "crop_pct": 1.0, **IMAGENET}  # What an entry with a checkpoint or a plug-in must say.
LEARNING = {"name": "deyo", "lr": 0.05, "entropy_threshold": 0.95, "plpd_threshold": 0.0}  # Selects some, not all.


def toy_network(seed=0, **kwargs):
    torch.manual_seed(seed)
    network = timm.create_model("resnet18", **KWARGS | kwargs, zero_init_last=False)
    network.fc.weight.data *= 5
    return network.eval()


def toy_model(path, seed=0, **kwargs):
    """A grid's entry for a tiny ResNet, whose weights are saved at `path`."""
    save_file(toy_network(seed, **kwargs).state_dict(), path)
    entry = {"name": "resnet18", "label": "toy", "kwargs": KWARGS | kwargs, "checkpoint": str(path)}
    return entry | FED


def toy_vit(path):
    torch.manual_seed(0)
    kwargs = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 4, "num_heads": 2, "num_classes": 3}
    save_file(timm.create_model("vit_tiny_patch16_224", **kwargs).state_dict(), path)
    fed = {"input_size": 32, "crop_pct": 0.9, "mean": [0.5] * 3, "std": [0.5] * 3}
    return {"name": "vit_tiny_patch16_224", "kwargs": kwargs, "checkpoint": str(path), **fed}


def deyo(*arguments):
    """The command, run in this process."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with patch.object(sys, "argv", ["deyo", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            cli.main()
        except SystemExit as exit:
            code = exit.code
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def interrupt_after_epoch(number, monkeypatch):
    """Send this process SIGTERM once a training has stored that epoch."""
    saves, save = itertools.count(), StoredWeights.save_training  # The first save holds the starting weights.
    send = Link.send

    def save_then_interrupt(self, state):
        save(self, state)
        if next(saves) == number:
            os.kill(os.getpid(), signal.SIGTERM)

    def send_then_wait(link, message):
        send(link, message)
        # A worker trains on while the driver saves, and a tiny epoch could end before the signal comes.
        while isinstance(message, Epoch) and message.number == number and not link.stopping:
            time.sleep(0.01)

    monkeypatch.setattr(StoredWeights, "save_training", save_then_interrupt)
    monkeypatch.setattr(Link, "send", send_then_wait)


def predictions(out):
    """Every finished stream's predictions by its title, as bytes: equal ones are equal bit for bit, NaNs included."""
    folder, found = RunFolder(out), {}
    for stream in filter(folder.result, folder.plan.streams):
        table = folder.predictions(stream)
        found[stream.title] = {name: _bits(table[name]) for name in table.column_names}
    assert found
    return found


def _bits(column):
    return column.to_numpy().tobytes() if pa.types.is_floating(column.type) else column.to_pylist()


class Lab:
    def __init__(self, path, dataset, model):
        self.path, self.out, self.dataset, self.model = path, path / "run", dataset, model
        self.processes = []

    def grid(self, **changes):
        grid = {
            "dataset": str(self.dataset),
            "domains": ["day"],
            "scenarios": [{"name": "mild", "batch_size": 8}],
            "seeds": [1],
            "models": [self.model],
            "methods": [LEARNING],
            "threads_per_worker": 1,
        }
        return self.write(
            "grid.yaml", json.dumps({key: value for key, value in (grid | changes).items() if value is not None})
        )

    def every_method(self, *others, settings=lively):
        """A grid's models and methods: each built-in method on the toy that suits it, and `others` on the ResNet."""
        vit = toy_vit(self.path / "vit.safetensors") | {"label": "vit"}
        methods = [
            {"name": name, **settings(cls), "only": {"model": "toy" if suited(cls) == "bn" else suited(cls)}}
            for name, cls in BUILT_IN.items()
        ]
        models = [self.model, vit, CLIP | {"label": "clip"}]
        return {"models": models, "methods": methods + [m | {"only": {"model": "toy"}} for m in others]}

    def write(self, name, text):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def plan(self, *settings, **changes):
        return make_plan(Request(self.grid(**changes), self.out, settings=settings)).plan

    def ids(self, **changes):
        return [stream.id for stream in self.plan(**changes).streams]

    def run(self, *flags, out=None, code=0, **changes):
        ended = deyo("run", self.grid(**changes), "--out", out or self.out, "--in-process", *flags)
        assert ended.code == code, ended.err
        return ended

    def refusal(self, *flags, **changes):
        ended = self.run(*flags, code=2, **changes)
        assert "Traceback" not in ended.err
        assert not (self.out / "plan.json").exists()
        return ended.err

    def results(self):
        return pipeline.load_results(self.out)

    def status(self):
        return json.loads(deyo("status", self.out, "--json").out)

    def counts(self):
        status = self.status()
        return {state: status[state] for state in ("done", "failed", "running", "pending") if status[state]}

    def start(self, *arguments, environment=None, **options):
        """The command in a process group of its own. `.log()` gives what it has written so far."""
        log = self.path / f"{len(self.processes)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [DEYO, *map(str, arguments)],
                stdout=file,
                stderr=file,
                env=environment or os.environ,
                start_new_session=True,
                **{"cwd": self.path} | options,
            )
        process.log = log.read_text
        self.processes.append(process)
        return process

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
