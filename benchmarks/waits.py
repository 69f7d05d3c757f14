"""What a step would ask of the host beside a GPU: its waits, and the operators that it launches.

python -m benchmarks.waits [views] [METHOD]...

It runs on the tests' stand-in device. The images are small, since the counts hardly depend on their size.
"""

import sys
from collections.abc import Callable

import timm
import torch

import deyo
from benchmarks.longest_path import Unsuited, eager, images_a_step
from deyo.catalogue import FOR_ANY_MODEL
from pipeline.worker.allocator import keep_freed_memory
from tests.device.stand_in import counting, plugged_in

BATCH, SIDE = 64, 32


def row(name: str, work: Callable[[], object]) -> str:
    """Of the second call, since the first makes the optimizer's state."""
    work()
    with counting() as usage:
        work()
    return f"| {name} | {usage.waits.total():,} | {usage.operators.total():,} |"


def step(name: str) -> str:
    try:
        method = eager(name, timm.create_model("resnet50").cuda(), BATCH)
    except Unsuited:  # It needs a ViT. This one has the layers of ViT-B/16.
        method = eager(name, timm.create_model("vit_tiny_patch16_224", img_size=SIDE).cuda(), BATCH)
    images = method.normalise(torch.randint(256, (BATCH, 3, SIDE, SIDE), dtype=torch.uint8).cuda())
    method.prepare([(images, torch.arange(BATCH, device="cuda"))], at_most=BATCH)
    return row(f"`{name}`", lambda: method(images[: images_a_step(name, method)]))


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
    print("| Step | Waits | Operators |\n|---|---|---|")
    for name in sys.argv[1:] or [*FOR_ANY_MODEL, "views"]:
        with plugged_in(), deyo.seeded(0):
            print(views() if name == "views" else step(name), flush=True)
