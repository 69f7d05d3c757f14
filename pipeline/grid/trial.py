"""Before launch, each method takes one step on each model, so that a mistake shows in seconds.

The trial differs from a stream: it has two images, runs on the CPU, and lacks any weights that are yet to be downloaded
or trained. An error that these differences might cause gives a warning. Any other refuses the grid.
"""

import ast
import io
import itertools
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

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import deyo
from deyo.network import Network, run_as
from pipeline.data.dataset import Dataset
from pipeline.errors import InputError, is_there
from pipeline.grid.inputs import plugin_fault
from pipeline.grid.samples import sample_images
from pipeline.messages import say
from pipeline.models.adapting import adapt, method_class
from pipeline.models.network import built, load_checkpoint
from pipeline.models.speed import Normaliser
from pipeline.models.threads import using_threads
from pipeline.plan.stream import Fetch, Stream
from pipeline.plugins.bundle import syntax_nodes

IMAGES = 2
SECONDS = 60
# A step is cut short once it has sent this many images through the model, and computed this many numbers.
MAX_ROWS, MAX_ACTIVATIONS = 16, 10**8


class Finding(NamedTuple):
    words: str
    certain: bool = False


class _CostsTooMuch(BaseException):
    """Not an Exception, which a plug-in might catch."""


def try_methods(streams: Iterable[Stream], location: str, fetch: Fetch) -> None:
    """One trial for each model and method class among `streams`, however many settings, seeds and scenarios it has."""
    chosen: dict[str, dict[object, Stream]] = defaultdict(dict)
    for stream in sorted(streams, key=lambda stream: stream.scenario.batch_size < IMAGES):
        chosen[stream.model.weights].setdefault((stream.method.name, stream.method.plugin), stream)
    trials = [list(by_method.values()) for by_method in chosen.values()]
    files = {name: fetch(name) for streams in trials for stream in streams for name in stream.inputs}
    find = _findings if not trials or _in_a_child(_can_learn) is None else _findings_of_a_new_process
    for finding in find(trials, location, files):
        if finding.certain:
            raise InputError(finding.words)
        say(f"Warning: {finding.words}")


def _can_learn() -> None:
    """On a machine with a GPU, a fork cannot once its parent has made a backward pass, as a user's script may have."""
    torch.ones(1, requires_grad=True).backward()


def _findings_of_a_new_process(*arguments: Any) -> list[Finding]:
    """Not by `multiprocessing`, which would run the user's script again."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps(arguments))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        subprocess.run([sys.executable, "-P", "-m", __name__, file.name], env=environment, check=True)
        return [Finding(*finding) for finding in pickle.loads(Path(file.name).read_bytes())]


@using_threads(1)
def _findings(trials: list[list[Stream]], location: str, files: dict[str, bytes]) -> list[Finding]:
    """For each model's streams, up to the first that is certain to fail."""
    dataset, fetch, findings = Dataset.open(location), files.__getitem__, []
    for streams in trials:
        first = streams[0]
        model = first.model
        if not (pictures := sample_images(dataset, first.parts[:1], IMAGES)):
            continue
        with built(model, fetch) as network:
            if model.checkpoint and is_there(model.checkpoint):  # Or only the run folder has its weights.
                load_checkpoint(model, network, fetch)
            run_as(network, dataset.kept_logits, "float32")
            for stream in streams:
                if finding := _in_a_child(_trial, stream, network, pictures, fetch):
                    words = f"methods.{stream.method.label} on {stream.model.label}: {finding.words}"
                    findings.append(finding._replace(words=words))
                    if finding.certain:
                        return findings
    return findings


def _in_a_child(work: Callable[..., Finding | None], *arguments: Any) -> Finding | None:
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
        finding: Finding | None = receiver.recv()
        return finding
    except EOFError:
        return Finding(f"its trial step ended the process, or took over {SECONDS} s. The run goes on.")
    finally:
        receiver.close()
        with suppress(OSError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _trial(stream: Stream, network: nn.Module, pictures: list[Image.Image], fetch: Fetch) -> Finding | None:
    fed = stream.model.preprocessing
    pixels = np.stack([np.asarray(fed.apply(picture)) for picture in pictures[: stream.scenario.batch_size]])
    images = Normaliser(fed, torch.device("cpu"))(torch.from_numpy(pixels).permute(0, 3, 1, 2))
    _limit_rows(network, max(MAX_ROWS, MAX_ACTIVATIONS // max(stream.model.activations, 1)))
    cheap = stream.method.model_copy(update={"settings": stream.method.settings | stream.method.trial})
    method = None
    try:
        with method_class(cheap, fetch) as kind:
            kind = _studying_one_batch(kind) if cheap.clean else kind
            method = adapt(kind, network, stream.model, cheap, stream.scenario, stream.seed, fetch)
            method.prepare([(images, torch.arange(len(images)))])
            method(images)
            method.state_dict()
    except _CostsTooMuch:
        return None
    except (Exception, SystemExit) as error:
        fault = plugin_fault(error) or "".join(traceback.format_exception_only(error)).strip()
        # The plan has built this method already, so only the trial's own settings can have failed there.
        if method is not None and _is_certain(error, stream, fetch):
            return Finding(fault, certain=True)
        return Finding(
            f"a trial step failed. The run goes on, since the trial had a batch of {len(images)}, no GPU, and perhaps "
            f"other weights. In it, {fault}"
        )
    return None


def _limit_rows(network: nn.Module, limit: int) -> None:
    """A method that declares no cheap settings may train on dozens of views, which takes minutes and gigabytes."""
    rows = 0

    def count(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        nonlocal rows
        if (rows := rows + (len(inputs[0]) if inputs else 0)) > limit:
            raise _CostsTooMuch

    (Network.of(network).first or network).register_forward_pre_hook(count)


def _studying_one_batch(kind: type[deyo.Method]) -> type[deyo.Method]:
    def study(self: deyo.Method, batches: deyo.Batches) -> None:
        kind.study(self, list(itertools.islice(batches, 1)))

    return type(kind.__name__, (kind,), {"study": study})


def _is_certain(error: BaseException, stream: Stream, fetch: Fetch) -> bool:
    """Whether the stream would meet this error too, whatever its images, weights and device."""
    if re.search("cuda|gpu", str(error), re.IGNORECASE):
        return False
    if isinstance(error, AttributeError):
        # Where no image was selected, a loss may still be 0 or None, and an attribute may not have been set yet.
        return not isinstance(error.obj, int | float | list | None) and not _is_assigned(error.name, stream, fetch)
    if isinstance(error, NameError):
        return not isinstance(error, UnboundLocalError)
    if isinstance(error, TypeError):
        return bool(re.search("unexpected keyword|positional argument|multiple values", str(error)))
    if isinstance(error, ValueError):  # The library's own checks, such as that of the classifier.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return bool(frame.f_globals.get("__package__") == "deyo")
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
    exchange.write_bytes(pickle.dumps([tuple(found) for found in _findings(*pickle.loads(exchange.read_bytes()))]))
