"""The trial step: before launch, each method takes one step on each model, so that a mistake shows in seconds.

The trial is a stream of two images, on the CPU, and without any weights that are yet to be downloaded or trained. An
error that these differences might cause gives a warning. Any other refuses the grid.
"""

import ast
import io
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cluster.sizing import Shape
from deyo.network import Network
from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.errors import InputError, is_there
from pipeline.grid.image_sizes import sample_images
from pipeline.grid.inputs import plugin_fault
from pipeline.messages import say
from pipeline.models.method import adapt
from pipeline.models.network import built, load_checkpoint
from pipeline.models.threads import using_threads
from pipeline.packing.stand_ins import write_pictures
from pipeline.plan.listing import name_taken
from pipeline.plan.plan import Data, Execution
from pipeline.plan.scenarios import Mild, Scenario
from pipeline.plan.stream import Clean, Fetch, Stream
from pipeline.plugins.bundle import syntax_nodes
from pipeline.scoring.predictions import added_by
from pipeline.worker.rehearsal import Stopwatch, rehearse
from pipeline.worker.tasks import StreamTask

IMAGES = 2
SECONDS = 60
CLASS_TEXTS = 20  # A pass of ImageNet's 1,000 through CLIP's text tower would outlast the trial.
# A step is cut short once it has sent this many images through the model, and computed this many numbers.
MAX_ROWS, MAX_ACTIVATIONS = 16, 10**8


class Fault(NamedTuple):
    words: str
    certain: bool = False  # The real stream would meet it too.


class _CostsTooMuch(BaseException):
    """Not an Exception, which a plug-in might catch."""


def try_methods(streams: Iterable[Stream], data: Data, fetch: Fetch) -> None:
    """One trial for each model and method class among `streams`, however many settings, seeds and scenarios it has."""
    chosen: dict[str, dict[object, Stream]] = defaultdict(dict)
    for stream in sorted(streams, key=_tries_least):
        chosen[stream.model.weights].setdefault((stream.method.name, stream.method.plugin), stream)
    trials = [list(by_method.values()) for by_method in chosen.values()]
    files = {name: fetch(name) for streams in trials for stream in streams for name in stream.inputs}
    find = _faults if not trials or _in_a_child(_can_learn) is None else _faults_in_a_new_process
    for fault in find(trials, data, files):
        if fault.certain:
            raise InputError(fault.words)
        say(f"Warning: {fault.words}")


def _tries_least(stream: Stream) -> tuple[bool, ...]:
    return stream.scenario.batch_size < IMAGES, not stream.scenario.stream_speed, not stream.scenario.outliers


def _can_learn() -> None:
    """On a machine with a GPU, a fork cannot once its parent has made a backward pass, as a user's script may have."""
    torch.ones(1, requires_grad=True).backward()


def _faults_in_a_new_process(*arguments: Any) -> list[Fault]:
    """Not by `multiprocessing`, which would run the user's script again."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps(arguments))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        subprocess.run([sys.executable, "-P", "-m", __name__, file.name], env=environment, check=True)
        return [Fault(*fault) for fault in pickle.loads(Path(file.name).read_bytes())]


@using_threads(1)
def _faults(trials: list[list[Stream]], data: Data, files: dict[str, bytes]) -> list[Fault]:
    """For each model's streams, up to the first that is certain to fail."""
    dataset, fetch, faults = Dataset.open(data.location), files.__getitem__, []
    for streams in trials:
        if not (pictures := sample_images(dataset, streams[0].parts[:1], IMAGES)):
            continue
        model, manifest = streams[0].model, dataset.manifest
        if model.class_names:
            files[model.class_names] = json.dumps(json.loads(fetch(model.class_names))[:CLASS_TEXTS]).encode()
            manifest = manifest.model_copy(update={"classes": manifest.classes[:CLASS_TEXTS]})
        with built(model, fetch) as network:
            if model.checkpoint and is_there(model.checkpoint):  # Or only the run folder has its weights.
                load_checkpoint(model, network, fetch)
            _limit_rows(network, max(MAX_ROWS, MAX_ACTIVATIONS // max(model.activations, 1)))
        # The pictures get a dataset of their own, since a stream would copy all the shards of a remote one.
        with tempfile.TemporaryDirectory() as scratch:
            part = write_pictures(pictures, manifest, Path(scratch))
            few = data.model_copy(update={"location": scratch, "classes": len(manifest.classes)})
            for stream in streams:
                task = _one_step(stream, few, part)
                if fault := _in_a_child(_trial, task, stream.scenario, network, fetch):
                    faults.append(
                        fault._replace(words=f"methods.{stream.method.label} on {stream.model.label}: {fault.words}")
                    )
                    if fault.certain:
                        return faults
    return faults


def _one_step(stream: Stream, data: Data, part: Part) -> StreamTask:
    """The stream as one short batch of `part`, which is also all that the method studies, with its cheap settings."""
    method, count = stream.method, min(part.size, stream.scenario.batch_size)
    clean = method.clean and Clean(samples=count, parts=(part,), preprocessing=stream.model.preprocessing)
    changes = {
        "method": method.model_copy(update={"settings": method.settings | method.trial, "clean": clean}),
        "scenario": Mild(
            label="trial", batch_size=stream.scenario.batch_size, stream_speed=stream.scenario.stream_speed
        ),
        "parts": (part,),
        "outlier_parts": (),
        "subset": None,
        "limit": count,
        "samples": count,
        "precision": "float32",
        "probe": None,
    }
    return StreamTask(stream.model_copy(update=changes), data, None, Execution(), weights_digest="", checkpoint=None)


def _in_a_child(work: Callable[..., Fault | None], *arguments: Any) -> Fault | None:
    """A forked process keeps a step from hanging or ending the driver, and from changing its global state."""
    receiver, sender = Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore"):  # Python warns that a child may hang. The alarm ends it then.
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(SECONDS)
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                sender.send(work(*arguments))
        finally:
            os._exit(0)
    sender.close()
    try:
        fault: Fault | None = receiver.recv()
        return fault
    except EOFError:
        return Fault(f"its trial step ended the process, or took over {SECONDS} s. The run goes on.")
    finally:
        receiver.close()
        with suppress(OSError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _trial(task: StreamTask, scenario: Scenario, network: nn.Module, fetch: Fetch) -> Fault | None:
    """`scenario` is the real one, whose predictions may have more columns than the trial's."""
    os.environ.pop("DEYO_STAGE_DATA", None)  # The cache is for the real data, on the workers' nodes.
    try:
        rows = rehearse(task, network, Stopwatch(Shape(1, 0), fetch)).predictions
    except _CostsTooMuch:
        return None
    except (Exception, SystemExit) as error:
        words = plugin_fault(error) or "".join(traceback.format_exception_only(error)).strip()
        if _is_certain(error, task.stream, fetch):
            return Fault(words, certain=True)
        return Fault(
            f"a trial step failed. The run goes on, since the trial had a batch of {task.stream.samples}, no GPU, and "
            f"perhaps other weights. In it, {words}"
        )
    recorded = set(rows.column_names if rows else ()) - set(added_by(task.stream.scenario))
    return next((Fault(name_taken(name), certain=True) for name in added_by(scenario) if name in recorded), None)


def _limit_rows(network: nn.Module, limit: int) -> None:
    """A method that declares no cheap settings may train on dozens of views, which takes minutes and gigabytes."""
    rows = 0

    def count(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        nonlocal rows
        if (rows := rows + (len(inputs[0]) if inputs else 0)) > limit:
            raise _CostsTooMuch

    (Network.of(network).first or network).register_forward_pre_hook(count)


def _is_certain(error: BaseException, stream: Stream, fetch: Fetch) -> bool:
    """Whether the stream would meet this error too, whatever its images, weights and device."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # The plan has built this method already, so only the trial's own settings can fail there.
    if any(frame.f_code is adapt.__code__ for frame in frames) or re.search("cuda|gpu", str(error), re.IGNORECASE):
        return False
    if isinstance(error, AttributeError):
        # Where no image was selected, a loss may still be 0 or None, and an attribute may not have been set yet.
        return not isinstance(error.obj, int | float | list | None) and not _is_assigned(error.name, stream, fetch)
    if isinstance(error, NameError):
        return not isinstance(error, UnboundLocalError)
    if isinstance(error, TypeError):
        return bool(re.search("unexpected keyword|positional argument|multiple values", str(error)))
    if isinstance(error, ValueError):  # The library's own checks, such as that of the classifier.
        return frames[-1].f_globals.get("__package__") in ("deyo", "deyo.augment", "deyo.tools")
    return isinstance(error, SystemExit)


def _is_assigned(name: str | None, stream: Stream, fetch: Fetch) -> bool:
    """Whether the method's code may set this attribute somewhere: by assignment, or by name as `setattr` does."""
    if not stream.method.plugin:
        return False
    nodes = syntax_nodes(fetch(stream.method.plugin.bundle))
    assigned = {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    return name in assigned | {node.value for node in nodes if isinstance(node, ast.Constant)}


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    exchange.write_bytes(pickle.dumps([tuple(found) for found in _faults(*pickle.loads(exchange.read_bytes()))]))
