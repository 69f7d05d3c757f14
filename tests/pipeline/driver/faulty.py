"""Plug-ins that a test can watch and break mid-stream, through files in the folder that `control` names."""

import os
import time
from contextlib import suppress
from pathlib import Path

import torch

import deyo


def obey(control, seed, position):
    """Log the step. Then do what the file "<seed>-<position>" says, once, or what "<seed>-<position>.always" says."""
    if not control:  # The trial step before launch.
        return
    control = Path(control)
    with (control / "steps").open("a") as log:
        log.write(f"{seed} {position} {os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES') or '-'}\n")
    once, always = control / f"{seed}-{position}", control / f"{seed}-{position}.always"
    order = next((path.read_text() for path in (once, always) if path.exists()), None)
    once.unlink(missing_ok=True)
    while order == "wait" and always.exists():
        time.sleep(0.05)
    if order == "hang":
        time.sleep(3600)
    if order == "out of memory":
        raise torch.OutOfMemoryError("out of memory")
    if order == "think":
        end = time.monotonic() + 6
        while time.monotonic() < end:
            torch.ones(200, 200) @ torch.ones(200, 200)
    with suppress(FileNotFoundError):
        time.sleep(float((control / "slow").read_text() or 0.2))


@deyo.workload(trial={"control": ""})
class DeYO(deyo.DeYO):
    class Settings(deyo.DeYO.Settings):
        control: str = ""

    def step(self, images):
        obey(self.settings.control, self.seed, self.position)
        return super().step(images)


@deyo.workload(trial={"control": "", "views": 2})
class CoTTA(deyo.CoTTA):
    class Settings(deyo.CoTTA.Settings):
        control: str = ""

    def step(self, images):
        obey(self.settings.control, self.seed, self.position)
        return super().step(images)
