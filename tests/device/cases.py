"""What runs on the stand-in device. test_device.py starts this file in a process of its own. So can you:

pytest tests/device/cases.py -k memo
"""

import copy
import inspect

import pytest
import torch
from safetensors.torch import load_file
from torchvision.transforms.v2.functional import _geometry

import deyo
from cluster import Link
from deyo.catalogue import BUILT_IN
from deyo.network import Network
from pipeline.doctor import toy_models
from pipeline.store.folder import RunFolder
from pipeline.worker.actor import Worker
from pipeline.worker.recorder import Recorder
from tests.device import stand_in
from tests.device.stand_in import counting, plugged_in
from tests.deyo.support import assert_identical, build, lively, network, run, stream, suited
from tests.deyo.test_every_method import EXAMPLES, METHODS
from tests.pipeline import lab as labs
from tests.pipeline.conftest import lab, toys  # noqa: F401
from tests.pipeline.doctor.test_doctor import examined, shorten
from tests.pipeline.models.tiny_clip import CLIP
from tests.pipeline.worker import test_training
from tests.shared import ROOT

MOST_WAITS = 10
ROWS = MOST_WAITS + 2  # So that one wait for each image is too many.
RESIZES_BYTES = _geometry._do_native_uint8_resize_on_cpu


@pytest.fixture(autouse=True)
def same_resizing(monkeypatch):
    """torchvision resizes bytes on a CPU and floats elsewhere, which differs by a grey level. Use floats on both."""
    monkeypatch.setattr(_geometry, "_do_native_uint8_resize_on_cpu", lambda interpolation: False)


@pytest.fixture(autouse=True)
def default_algorithms():
    yield
    torch.use_deterministic_algorithms(False)
    torch.utils.deterministic.fill_uninitialized_memory = True


def check(cls, kind, lengths=(ROWS, 2, 1), **settings):
    """Hold a method on the device to the CPU's results and waits, also in a missed batch, and resume it midway."""
    model, (first, *rest) = copy.deepcopy(network(kind)).double(), stream(lengths)
    expected = run(on_the_cpu := build(cls, model, **settings), [first, *rest])

    def steps(method, batches):
        for batch in batches:
            batch = batch.cuda()
            with counting() as usage:
                (seen,) = run(method, [batch])
            assert usage.waits.total() <= MOST_WAITS, f"too many waits in a step: {dict(+usage.waits)}"
            logits, records, *passes = seen
            assert logits.is_cuda
            yield logits.cpu(), {name: values.cpu() for name, values in records.items()}, *passes

    with plugged_in():
        method = build(cls, model.cuda(), **settings)
        found = list(steps(method, [first]))
        resumed = build(cls, model, prepared=False, **settings)
        resumed.load_state_dict({name: value.cpu() for name, value in method.state_dict().items()})
        found += steps(method, rest)
        again = list(steps(resumed, rest))
        missed = first.cuda()
        with counting() as usage:
            frozen = method.predict_frozen(missed)
        frozen = frozen.cpu()
    torch.testing.assert_close(found, expected, equal_nan=True)
    torch.testing.assert_close(frozen, on_the_cpu.predict_frozen(first))
    assert not usage.waits.total(), f"a missed batch waits: {dict(+usage.waits)}"
    assert_identical(again, found[1:])


@pytest.mark.parametrize("name", METHODS)
def test_a_method_agrees_with_the_cpu_waits_seldom_and_resumes(name):
    check(METHODS[name], suited(METHODS[name]))


@pytest.mark.parametrize("kind", ["gn", "vit"])
def test_so_do_the_other_kinds_of_network(kind):
    check(deyo.DeYO, kind, [4, 2])


@pytest.mark.parametrize("settings", [{"views": 1}, {"augmix": True}])
def test_so_does_tda_without_views_and_with_augmix(settings):
    check(deyo.TDA, "clip", **settings)


def test_originals_on_the_host_cost_no_wait():
    model, batch = network("clip").double(), stream([ROWS])[0]
    originals = [torch.randint(256, (3, 30 + row, 50), dtype=torch.uint8) for row in range(ROWS)]
    expected = build(deyo.MTA, model)(batch, originals)
    with plugged_in():
        method, batch = build(deyo.MTA, model.cuda()), batch.cuda()
        method(batch[:1], originals[:1])
        with counting() as usage:
            found = method(batch, originals)
        torch.testing.assert_close(found.cpu(), expected)
    assert usage.waits.total() == 0


def test_lame_waits_seldom_even_if_it_never_converges():
    class Restless(deyo.LAME):
        def affinity(self, features):
            return torch.full_like(features @ features.T, -20)  # All rows flee the class that they chose last.

    with counting() as usage:
        check(Restless, "bn", [ROWS])
    assert usage.operators["mm"] >= 100


def planted(mistake):
    class Planted(deyo.Method):
        def step(self, images):
            return mistake(self.model(images))

    return Planted


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda logits: logits + torch.ones(logits.shape[1]), "on the same device"),
        (lambda logits: torch.zeros(logits.shape).add_(logits.sum()), "on the same device"),
        (lambda logits: torch.stack([row - row.max().item() for row in logits]), "too many waits"),
        (lambda logits: sum(logits * torch.tensor(n, device=logits.device) for n in range(11)), "too many waits"),
        (lambda logits: logits + torch.rand_like(logits), "not close"),
    ],
)
def test_a_planted_mistake_is_caught(mistake, complaint):
    with pytest.raises((AssertionError, RuntimeError), match=complaint):
        check(planted(mistake), "bn", [ROWS])


def test_draws_on_the_device_follow_the_seed_and_leave_its_generator_alone():
    before = stand_in.GENERATOR.get_state()
    with plugged_in():
        draws = []
        for seed in (1, 1, 2):
            with deyo.seeded(seed, device=torch.device("cuda", 0)):
                draws.append(torch.rand(4, device="cuda").tolist())
    assert draws[0] == draws[1] != draws[2]
    assert torch.equal(stand_in.GENERATOR.get_state(), before)


def test_views_are_the_cpus_and_take_few_operators_and_no_wait():
    pixels = torch.randint(256, (64, 3, 16, 20), dtype=torch.uint8)
    for view, images, most_operators in [
        (lambda x: deyo.views.augmix_batch(x, 64), pixels[0], 700),
        (deyo.views.rand_augment_batch, pixels, 700),
        (lambda x: deyo.views.jitter(x, padding="edge", blur_and_noise=True), pixels[:2] / 255, 150),
    ]:
        with plugged_in(), deyo.seeded(0):
            there = images.cuda()
            with counting() as usage:
                found = view(there)
            found = found.cpu()
        with deyo.seeded(0):
            torch.testing.assert_close(found, view(images))
        assert usage.waits.total() == 0 and usage.operators.total() <= most_operators


def test_the_doctor_passes_a_sound_gpu(monkeypatch):
    """With torchvision's own resizing, and with the methods that make uint8 views, which differ most on a GPU."""
    monkeypatch.setattr(_geometry, "_do_native_uint8_resize_on_cpu", RESIZES_BYTES)
    shorten(monkeypatch, {name: cls for name, cls in BUILT_IN.items() if "to_pixels" in inspect.getsource(cls)})
    monkeypatch.setattr(toy_models, "stream", lambda cls: toy_models.pictures(6).split(2))
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 90000)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
    with plugged_in(), counting() as usage:
        code, report, checks = examined()
    assert (code, report["device"], report["gpus"]) == (0, stand_in.NAME, 1), checks
    assert {"gpu", "memo", "sentry", "float32", "tf32", "bf16"} <= checks.keys()
    assert checks["views"]["difference"] > 0 and usage.operators["convolution_backward"]


def logits(out):
    folder = RunFolder(out)
    return {s.title: torch.tensor(folder.predictions(s)["logits"].to_pylist()) for s in folder.plan.streams}


@pytest.mark.parametrize("kind", sorted(set(map(suited, METHODS.values()))))
def test_the_workers_loop_agrees_with_the_cpu_and_resumes(kind, lab, monkeypatch):  # noqa: F811
    references = {name: f"{ROOT}/examples/{file}:{name}" for file, name in EXAMPLES.items()}
    methods = [
        {"name": references.get(name, name)} | lively(cls) for name, cls in METHODS.items() if suited(cls) == kind
    ]
    model = lab.model if kind == "bn" else CLIP if kind == "clip" else labs.toy_vit(lab.path / "vit.safetensors")
    grid = {"methods": methods, "models": [model], "scenarios": [{"name": "mild", "batch_size": 4}]}
    grid |= {"limit": 7, "save_logits": True}
    lab.run(out=lab.path / "cpu", **grid)
    add = Recorder.add

    def add_without_waiting(recorder, logits, *rest):
        with counting() as usage:
            add(recorder, logits, *rest)
        assert logits.is_cuda and not usage.waits.total()

    monkeypatch.setattr(Recorder, "add", add_without_waiting)
    with plugged_in(), counting() as usage:
        with monkeypatch.context() as hasty:  # Each stream leaves after one step.
            hasty.setattr(Link, "stopping", True)
            lab.run(**grid)
        resumed = labs.deyo("resume", lab.out, "--in-process")
        assert torch.cuda.empty_cache.called and torch.cuda.reset_peak_memory_stats.called
    assert resumed.code == 0 and "continues at image 4" in resumed.err
    torch.testing.assert_close(logits(lab.out), logits(lab.path / "cpu"), atol=1e-3, rtol=0)
    results = lab.results()
    assert set(results["environment_device"]) == {stand_in.NAME}
    assert results["peak_memory_mb"].max() == stand_in.PEAK_MEMORY / 2**20
    assert usage.pinned >= len(methods)
    assert torch.are_deterministic_algorithms_enabled() and not torch.utils.deterministic.fill_uninitialized_memory


def test_one_worker_uses_channels_last_with_tf32_and_not_in_float32(lab, monkeypatch):  # noqa: F811
    worker, seen, forward = Worker(), [], Network.__call__

    def watched(self, images):
        seen.append((images.is_contiguous(memory_format=torch.channels_last), torch.backends.cudnn.allow_tf32))
        return forward(self, images)

    monkeypatch.setattr(Worker, "__init__", lambda self: vars(self).update(vars(worker)))  # They share its networks.
    monkeypatch.setattr(Network, "__call__", watched)
    with plugged_in():
        for precision in ("float32", "tf32", "float32"):
            lab.run("--rerun", precision=precision, methods=["bn"], limit=4)
    assert seen == [(False, False), (True, True), (False, False)]


def test_a_recipe_trains_as_on_the_cpu_and_resumes_to_the_same_bits(lab, monkeypatch):  # noqa: F811
    def grid(drop_rate):
        model = test_training.MODEL | {"kwargs": labs.KWARGS | {"drop_rate": drop_rate}}
        recipe = {"pretrained": False, "epochs": 2, "lr": 0.01, "batch_size": 32}
        return {"models": [model | {"train": recipe}], "methods": ["source"], "limit": 4}

    def weights(name):
        return load_file(test_training.weights(lab.path / name))

    lab.run(out=lab.path / "cpu", **grid(0))
    with plugged_in(), counting() as usage:
        lab.run(out=lab.path / "device", **grid(0))
        lab.run(out=lab.path / "dropout", **grid(0.3))  # Dropout draws on the device.
        labs.interrupt_after_epoch(1, monkeypatch)
        lab.run(out=lab.path / "resumed", code=130, **grid(0.3))
        assert labs.deyo("resume", lab.path / "resumed", "--in-process").code == 0
    assert usage.operators["convolution_backward"] and usage.pinned
    torch.testing.assert_close(weights("device"), weights("cpu"), atol=1e-3, rtol=0)
    assert_identical(weights("resumed"), weights("dropout"))
