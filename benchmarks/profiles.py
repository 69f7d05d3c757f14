"""Where a step's time goes, on one thread of the CPU and with the speed-ups that streams get.

python -m benchmarks.profiles [deyo] [memo] [unselected]
"""

import sys
import time
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

import deyo
from benchmarks.material import random_network
from deyo.network import run_as
from pipeline.models import speed
from pipeline.worker import allocator


def network(preset: str) -> torch.nn.Module:
    model = random_network(preset).eval()
    speed.speed_up(model, 224)
    run_as(model, None, "float32")
    return model


def seconds(work: Callable[[], object]) -> float:
    """CPU time of the second call, since the first warms up."""
    work()
    start = time.process_time()
    work()
    return time.process_time() - start


def deyo_step(preset: str) -> str:
    """The costliest operations of a step that selects every image."""
    method = deyo.DeYO(network(preset), batch_size=16, entropy_filter=False, plpd_threshold=-1.0)
    method(images := torch.randn(16, 3, 224, 224))
    with profile(activities=[ProfilerActivity.CPU]) as profiled:
        method(images)
    times = {event.key.removeprefix("aten::"): event.self_cpu_time_total for event in profiled.key_averages()}
    top = sorted(times, key=times.__getitem__, reverse=True)[:5]
    return ", ".join(f"{name} {times[name] / sum(times.values()):.0%}" for name in top)


def memo_image(preset: str) -> str:
    method, pixels = deyo.MEMO(network(preset)), torch.randint(256, (1, 3, 224, 224), dtype=torch.uint8)
    whole = seconds(lambda: method(method.normalise(pixels)))
    views, reset = seconds(lambda: method.normalise(method.views(pixels[0]))), seconds(method.restore_source)
    return f"{whole:.1f} s an image: views {views / whole:.1%} ({views:.2f} s), reset {reset / whole:.1%}"


def unselected_rows(preset: str) -> str:
    """A backward pass through the whole batch, against forwarding the selected rows again for their own."""
    model, images = deyo.Tent(network(preset)).model, torch.randn(16, 3, 224, 224)

    def selected_only(rows: int) -> None:
        with torch.no_grad():
            model(images)
        deyo.entropy(model(images[:rows])).mean().backward()

    whole = seconds(lambda: deyo.entropy(model(images))[:8].mean().backward())
    speeds = [f"{whole / seconds(lambda n=n: selected_only(n)):.2f}× with {n / 16:.0%} selected" for n in (4, 8)]
    return ", ".join(speeds)


PROFILES = {
    "deyo": (deyo_step, ["resnet50-bn", "resnet50-gn", "vit-base-ln"]),
    "memo": (memo_image, ["resnet50-bn"]),
    "unselected": (unselected_rows, ["resnet50-gn", "vit-base-ln"]),
}

if __name__ == "__main__":
    allocator.keep_freed_memory()
    torch.set_num_threads(1)
    for name in sys.argv[1:] or PROFILES:
        measure, presets = PROFILES[name]
        for preset in presets:
            print(f"{name}, {preset}: {measure(preset)}", flush=True)
