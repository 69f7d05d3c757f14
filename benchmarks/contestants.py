"""The contestants other than `deyo run`. Each imports only what it uses.

python -m benchmarks.contestants FUNCTION FOLDER [JSON_ARGUMENT]...
"""

import json
import sys
from pathlib import Path
from typing import Any


def plain_loop(home: Path, preset: str, method: dict[str, Any], batch_size: int) -> None:
    import timm
    from safetensors.torch import load_file
    from torch.utils.data import DataLoader

    import deyo
    from benchmarks import material
    from benchmarks.baseline import PlainDeYO, PlainTent
    from benchmarks.reporting import report

    model = timm.create_model(material.PRESETS[preset])
    model.load_state_dict(load_file(home / f"{preset}.safetensors"))
    plain = {"Tent": PlainTent, "DeYO": PlainDeYO}[method.pop("name")](model.to(material.DEVICE), **method)
    order, orders = material.stream_order(), []
    for position in range(0, len(order), batch_size):
        with deyo.seeded(material.SEED, position):  # The product's own draws, so that both select the same images.
            orders.append(deyo.augment.shape.draw_orders(batch_size, 16).to(material.DEVICE))
    on_gpu = material.DEVICE.type == "cuda"
    loader = DataLoader(material.image_files(home), batch_size, sampler=order, num_workers=2, pin_memory=on_gpu)
    position = correct = 0
    for (images, labels), tile_orders in zip(loader, orders, strict=True):
        if isinstance(plain, PlainTent):
            logits, counts = plain.step(images.to(material.DEVICE)), {}
        else:
            logits, confident, selected = plain.step(images.to(material.DEVICE), tile_orders)
            counts = {"confident": confident, "selected": selected}
        correct += (logits.argmax(1).cpu() == labels).sum().item()
        report(position := position + len(images), **counts)


def file_loader(home: Path) -> None:
    from torch.utils.data import DataLoader

    from benchmarks import material
    from benchmarks.reporting import report

    position, order = 0, material.stream_order()
    for images, _ in DataLoader(material.image_files(home), 64, sampler=order, num_workers=2):
        report(position := position + len(images))


def shard_loader(home: Path) -> None:
    from pipeline.worker import allocator

    allocator.use_one_heap()
    import numpy as np
    import torch

    from benchmarks import material
    from benchmarks.reporting import report
    from pipeline.data.dataset import Dataset
    from pipeline.data.loader import open_images
    from pipeline.models.speed import Normaliser
    from pipeline.worker.device import prepared_device

    dataset = Dataset.open(str(home / "shards"))
    preprocessing = dataset.manifest.preprocessing.resolve(material.PAPER_PREPROCESSING, {})
    position, order = 0, np.array(material.stream_order())
    with prepared_device(False, torch.get_num_threads()) as device, open_images(dataset, dataset.parts) as images:
        # The other loader's batches are normalised too.
        for batch in map(Normaliser(preprocessing, device), images.batches(order, 64, preprocessing, 2)):
            report(position := position + len(batch))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *map(json.loads, sys.argv[3:]))
