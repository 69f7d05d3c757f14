"""What a step would ask of the host beside a GPU: its waits, the operators it launches, and its own CPU time.

python -m benchmarks.waits [views] [METHOD]...

It runs on the tests' stand-in device. The images are small, since the counts hardly depend on their size.
"""

import sys
import time
from collections.abc import Callable

import timm
import torch

import deyo
from deyo.catalogue import BUILT_IN
from deyo.defaults import setting_names
from pipeline.doctor.specimens import with_one_clean_batch
from pipeline.worker.allocator import keep_freed_memory
from tests.device.stand_in import counting, plugged_in

BATCH, SIDE = 64, 32
# Random weights are never confident. With these, every method takes its longest path.
EAGER = {"entropy_threshold": 1.0, "plpd_threshold": -1.0, "similarity_threshold": 1.0, "confidence_threshold": 1.0}


def row(name: str, work: Callable[[], object]) -> str:
    """Of the second call, since the first makes the optimizer's state."""
    work()
    with counting() as usage:
        started = time.process_time()
        work()
        host = time.process_time() - started - usage.seconds
    return f"| {name} | {usage.waits.total():,} | {usage.operators.total():,} | {host * 1000:,.0f} ms |"


def step(name: str) -> str:
    kind = with_one_clean_batch(BUILT_IN[name])
    settings = {key: value for key, value in EAGER.items() if key in setting_names(kind)}
    try:
        method = kind(timm.create_model("resnet50").cuda(), batch_size=BATCH, **settings)
    except ValueError:  # It needs a ViT. This one has the layers of ViT-B/16.
        method = kind(timm.create_model("vit_tiny_patch16_224", img_size=SIDE).cuda(), batch_size=BATCH, **settings)
    images = method.normalise(torch.randint(256, (BATCH, 3, SIDE, SIDE), dtype=torch.uint8).cuda())
    method.prepare([(images, torch.arange(BATCH, device="cuda"))])
    # As in a run, a method that adapts to each image alone takes one image a step.
    rows = 1 if method.learning and not BUILT_IN[name].uses_order else BATCH
    return row(f"`{name}`", lambda: method(images[:rows]))


def views() -> str:
    """At full size, since CoTTA's noise is drawn on the host and grows with the image."""
    network = timm.create_model("resnet10t").cuda()
    memo, cotta = deyo.MEMO(network), deyo.CoTTA(network)
    pixels = torch.randint(256, (BATCH, 3, 224, 224), dtype=torch.uint8).cuda()
    images = cotta.normalise(pixels)
    memos = row("MEMO's 64 views of an image, at 224 px", lambda: memo.views(pixels[0]))
    return memos + "\n" + row("One of CoTTA's 32 views of a batch, at 224 px", lambda: cotta.view(images))


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    print("| Step | Waits | Operators | Host time |\n|---|---|---|---|")
    for name in sys.argv[1:] or [*BUILT_IN, "views"]:
        with plugged_in(), deyo.seeded(0):
            print(views() if name == "views" else step(name), flush=True)
