"""Describe this machine, and run every check on it as a worker would be set up."""

import importlib.util
import subprocess
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

import deyo
from cluster import Options
from cluster.machine import usable_cores, usable_memory
from cluster.sizing import Machine, choose_shapes
from deyo.catalogue import BUILT_IN, FOR_CLIP
from pipeline.doctor import Verdict, arithmetic, throughput, toy_models
from pipeline.environment import environment
from pipeline.worker.device import device_name, prepared_device
from pipeline.worker.gpu import gpu_fault, gpu_granted, gpus_hidden

Check = dict[str, Any]


class Examination:
    def __init__(self) -> None:
        self.driver = _driver()
        expected = torch.cuda.is_available() or gpu_granted() or bool(self.driver and not gpus_hidden())
        self.gpu_check = _run("gpu", _check_gpu) if expected else None
        self.use_gpu = bool(self.gpu_check and self.gpu_check["ok"])
        self.gpus = torch.cuda.device_count() if self.use_gpu else 0
        self.threads = choose_shapes(Options(expected_jobs=1), [Machine(usable_cores(), self.gpus)])[0].threads

    def facts(self) -> dict[str, Any]:
        versions = {name: value for name, value in environment().items() if name not in ("host", "cpu")}
        return {
            "device": device_name(torch.device("cuda" if self.use_gpu else "cpu")),
            "gpus": self.gpus,
            "driver": self.driver,
            "cpu": environment()["cpu"],
            "cores": usable_cores(),
            "threads": self.threads,
            "memory_gb": round(usable_memory() / 1e9, 1),
            "versions": versions | {"cuda": torch.version.cuda or "none"},
        }

    def checks(self) -> Iterator[Check]:
        if self.gpu_check:
            yield self.gpu_check
        with prepared_device(self.use_gpu, self.threads) as device:
            for network in toy_models.NETWORKS:
                yield _run(network, arithmetic.check_network, network, device)
            yield _run("views", arithmetic.check_views, device)
            for name, kind in BUILT_IN.items():
                if name not in FOR_CLIP or importlib.util.find_spec("open_clip"):
                    yield _run(name, arithmetic.check_method, kind, device)
            for network in list(toy_models.NETWORKS)[1:]:
                yield _run(f"deyo on {network}", arithmetic.check_method, deyo.DeYO, device, network)
        fastest = 0.0
        for precision in ("float32", "tf32", "bf16") if self.use_gpu else ("float32", "bf16"):  # A CPU has no TF32.
            yield (check := _run(precision, self._check_step, precision))
            fastest = max(fastest, check.get("images_per_second", 0))
        yield _run("decoding", throughput.check_decoding, self.threads if self.use_gpu else 1, fastest)

    def _check_step(self, precision: str) -> Verdict:
        with prepared_device(self.use_gpu, self.threads, precision) as device:
            return throughput.check_step(precision, device)


def _run(name: str, check: Callable[..., Verdict], *arguments: Any) -> Check:
    """An error fails this check alone."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            verdict = check(*arguments)
        except Exception as error:
            first_line = traceback.format_exception_only(error)[0].splitlines()[0]
            verdict = Verdict(False, first_line, {"traceback": traceback.format_exc()})
    said = list(dict.fromkeys(str(warning.message) for warning in caught))
    return {"name": name, "ok": verdict.ok, "detail": verdict.detail, **verdict.figures, "warnings": said}


def _check_gpu() -> Verdict:
    if fault := gpu_fault():
        return Verdict(False, f"torch cannot use it: {fault} The other checks run on the CPU.")
    # Asking for the version fails if another cuDNN than torch's own comes first on the library path.
    return Verdict(True, f"torch can compute on it, with cuDNN {torch.backends.cudnn.version()}")


def _driver() -> str | None:
    """The version of NVIDIA's driver, if it has a card."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout.split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        return None
