import importlib.util
import itertools
import json
import subprocess
import sys
import warnings

import pytest
import torch

import deyo
from deyo.catalogue import BUILT_IN, FOR_ANY_MODEL
from pipeline.doctor import arithmetic, checks, throughput, toy_models
from pipeline.models import speed
from tests.pipeline import lab as labs
from tests.shared import ROOT

CPU = torch.device("cpu")
NOT_ON_A_BARE_MACHINE = (
    *("ray", "mlflow", "pyarrow", "pandas", "matplotlib", "sqlalchemy", "webdataset", "ruamel"),
    *("cachetools", "chardet", "mlxtend", "braceexpand", "scipy"),
)


def shorten(monkeypatch, methods):
    """Examine these methods alone, on one core, and time a small network."""
    monkeypatch.setattr(checks, "BUILT_IN", methods)
    monkeypatch.setattr(checks, "usable_cores", lambda: 1)
    monkeypatch.setattr(toy_models, "NETWORKS", {"ResNet-BN": toy_models.NETWORKS["ResNet-BN"]})
    monkeypatch.setattr(throughput, "_network", lambda: toy_models.network("ResNet-BN"))
    for name, value in {"SIDE": 32, "SECONDS": 0.01, "BATCH_SIZES": {"cpu": 2, "cuda": 2}}.items():
        monkeypatch.setattr(throughput, name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def examined():
    ended = labs.deyo("doctor", "--json")
    report = json.loads(ended.out)
    return ended.code, report, {check["name"]: check for check in report["checks"]}


@pytest.mark.slow
def test_this_machine_passes_with_torch_and_a_few_small_wheels(tmp_path):
    code = f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_BARE_MACHINE})); sys.path.insert(0, {str(ROOT)!r})"
    code += "; from pipeline.doctor import throughput; throughput.SIDE = 64"  # Emulated bf16 takes a minute at 224 px.
    command = [sys.executable, "-c", f"{code}; import deyo_command; deyo_command.main()", "doctor", "--json"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    report = json.loads(ended.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert report["ok"] and report["versions"]["torch"] in torch.__version__ and "driver" in report
    methods = BUILT_IN if importlib.util.find_spec("open_clip") else FOR_ANY_MODEL
    assert all(checks[name][verdict] for name in methods for verdict in ("agrees", "repeats", "resumes"))
    assert all(checks[name]["images_per_second"] > 0 for name in ("float32", "bf16", "decoding"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", BUILT_IN.values())
def test_every_method_that_can_learn_does_so_on_the_doctors_pictures(kind):
    """Otherwise its check would never reach a backward pass."""
    if (network := toy_models.suited(kind)) == "CLIP":
        pytest.importorskip("open_clip")
    method = toy_models.prepared(kind, toy_models.network(network))
    for pixels in toy_models.stream(kind)[:-1]:
        method(method.normalise(pixels))
    assert bool(method.backward_images + method.backward_texts) == bool(method.learning)


def test_without_open_clip_its_methods_are_left_out(monkeypatch):
    shorten(monkeypatch, {"source": deyo.Source, "tpt": deyo.TPT})
    monkeypatch.setitem(sys.modules, "open_clip", None)
    code, _, checks = examined()
    assert code == 0 and "source" in checks and "tpt" not in checks


def test_a_method_that_needs_a_vit_and_many_clean_images_is_checked_too():
    class Later(deyo.Tent):
        def setup(self):
            if not hasattr(self.model, "cls_token"):
                raise ValueError("It needs a ViT.")
            self.clean_samples = 50_000

        def study(self, batches):
            self.centre = torch.cat([self.model(images).detach() for images, _ in batches]).mean(0)

        def step(self, images):
            return super().step(images) - self.centre

    verdict = arithmetic.check_method(Later, CPU)
    assert verdict.ok and verdict.figures["network"] == "ViT"


def test_planted_faults_fail_their_own_checks_and_the_command(monkeypatch):
    calls, outside = itertools.count(), {}

    class Unsteady(deyo.BN):
        def step(self, images):
            return super().step(images) + (next(calls) * 1e-3 if images.dtype == torch.float32 else 0)

    class Forgetful(deyo.BN):
        def step(self, images):
            return super().step(images) + outside.setdefault(self, self.position)

    class Raises(deyo.BN):
        def step(self, images):
            warnings.warn("this kernel is not deterministic", stacklevel=1)
            raise RuntimeError("CUDA error: misaligned address\nAdvice.")

    class Overflows(deyo.BN):
        def step(self, images):
            return super().step(images) / 0

    shorten(monkeypatch, {kind.__name__: kind for kind in (Unsteady, Forgetful, Raises, Overflows, deyo.BN)})
    code, report, checks = examined()
    assert (code, report["ok"]) == (1, False) and report["device"]
    failed = [name for name, check in checks.items() if not check["ok"]]
    assert failed == ["Unsteady", "Forgetful", "Raises", "Overflows"]
    assert checks["Unsteady"]["detail"].startswith("agrees with the CPU, does not repeat its bits")
    assert checks["Forgetful"]["detail"] == "agrees with the CPU, repeats its bits, resumes to other bits"
    assert checks["Raises"]["detail"] == "RuntimeError: CUDA error: misaligned address"
    assert "in step" in checks["Raises"]["traceback"]
    assert checks["Raises"]["warnings"] == ["this kernel is not deterministic"]
    assert "not finite" in checks["Overflows"]["detail"]


def test_a_device_with_coarse_arithmetic_or_wrong_gradients_differs_from_the_cpu(monkeypatch):
    def plant(change):
        monkeypatch.setattr(speed, "_batch_to_channels_last", change)

    plant(lambda network, inputs: inputs[0].half().to(inputs[0].dtype))  # TF32 has as many bits.
    assert not arithmetic.check_network("ResNet-BN", CPU).ok

    def with_wrong_gradient(network, inputs):
        if network.bn1.weight.requires_grad:
            network.bn1.weight.register_hook(torch.neg)

    plant(with_wrong_gradient)
    assert arithmetic.check_network("ResNet-BN", CPU).ok
    assert arithmetic.check_method(deyo.Tent, CPU).detail.startswith("differs from the CPU")


def test_a_timed_step_must_repeat_its_bits(monkeypatch):
    shorten(monkeypatch, {})
    calls = itertools.count()
    monkeypatch.setattr(speed, "_batch_to_channels_last", lambda network, inputs: inputs[0] + next(calls) / 100)
    verdict = throughput.check_step("bf16", CPU)
    assert not verdict.ok and verdict.detail.endswith("does not repeat its bits")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
@pytest.mark.parametrize(("visible", "code"), [(None, 1), ("0", 1), ("", 0)])
def test_a_card_that_torch_cannot_use_fails_unless_it_was_hidden(visible, code, tmp_path, monkeypatch):
    shorten(monkeypatch, {})
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 535.54.03; echo 535.54.03")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    ended = labs.deyo("doctor")
    assert ended.code == code and "535.54.03" in ended.out and "images/s for DeYO" in ended.out
    assert ("CUDA 12.6" in ended.out) == ended.out.endswith("Failed: gpu.\n") == bool(code)


@pytest.mark.parametrize(("needed", "keeps_up"), [(0.001, True), (1e9, False)])
def test_slow_decoding_is_named_and_fails_nothing(needed, keeps_up, monkeypatch):
    shorten(monkeypatch, {})
    verdict = throughput.check_decoding(2, needed)
    assert verdict.ok and verdict.figures["keeps_up"] == keeps_up == ("more cores" not in verdict.detail)
