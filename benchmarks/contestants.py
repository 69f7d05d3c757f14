"""One timed turn of the baseline or the product. Each runs in a fresh process, and imports only what it uses."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def baseline(home: Path, preset: str, method: dict[str, Any], batch_size: int, warm_up: int, steps: int) -> dict:
    import timm
    import torch
    from safetensors.torch import load_file
    from torch.utils.data import DataLoader

    import deyo
    from benchmarks import material
    from benchmarks.baseline import PlainDeYO

    model = timm.create_model(material.PRESETS[preset])
    model.load_state_dict(load_file(home / f"{preset}.safetensors"))
    plain = PlainDeYO(model.to(material.DEVICE), **{key: value for key, value in method.items() if key != "name"})
    order, orders = material.stream_order()[: (warm_up + steps) * batch_size], []
    for position in range(0, len(order), batch_size):
        with deyo.seeded(material.SEED, position):  # The product's own draws, so that both select the same images.
            orders.append(deyo.shape.draw_orders(batch_size, 16).to(material.DEVICE))
    on_gpu = material.DEVICE.type == "cuda"
    loader = DataLoader(material.image_files(home), batch_size, sampler=order, num_workers=2, pin_memory=on_gpu)
    ends, counts = [], []
    for (images, labels), tile_orders in zip(loader, orders, strict=True):
        logits, *chosen = plain.step(images.to(material.DEVICE), tile_orders)
        counts.append([*chosen, (logits.argmax(1).cpu() == labels).sum().item()])
        ends.append(time.perf_counter())
    confident, selected, _ = torch.tensor(counts[warm_up:]).sum(0).tolist()
    return _turn(ends, warm_up, batch_size) | {"confident": confident, "selected": selected}


def product(home: Path, preset: str, method: dict[str, Any], batch_size: int, warm_up: int, steps: int) -> dict:
    import cluster
    import pipeline

    ends, peaks, progress = [], [], cluster.Link.progress

    def watched(link: cluster.Link, value: Any) -> None:
        ends.append(time.perf_counter())
        peaks.append(_peak())
        progress(link, value)

    cluster.Link.progress = watched  # The stream loop calls it once a step.
    grid = {
        "dataset": str(home / "shards"),
        "models": [{"name": preset, "checkpoint": str(home / f"{preset}.safetensors")}],
        "methods": [method],
        "scenarios": [{"name": "mild", "batch_size": batch_size}],
        "seeds": [2024],
        "limit": (warm_up + steps) * batch_size,
        "checkpoint_seconds": 2,
    }
    with tempfile.TemporaryDirectory() as out:
        Path(out, "grid.yaml").write_text(json.dumps(grid))
        results = pipeline.run(Path(out, "grid.yaml"), out, in_process=True, tracking_uri="none")
        import pandas as pd

        rows = pd.read_parquet(Path(out, "streams", results.stream_id[0], "predictions.parquet"))
    counts = {name: int(rows[name][warm_up * batch_size :].sum()) for name in ("confident", "selected")}
    return _turn(ends, warm_up, batch_size) | counts | {"peaks": peaks}


def file_loader(home: Path, workers: int) -> dict:
    from torch.utils.data import DataLoader

    from benchmarks import material

    loader = DataLoader(material.image_files(home), 64, sampler=material.stream_order(), num_workers=workers)
    return _turn([time.perf_counter() for _ in loader], 2, 64)


def shard_loader(home: Path, workers: int) -> dict:
    from pipeline.worker import allocator

    allocator.use_one_heap()
    import numpy as np
    import torch

    from benchmarks import material
    from pipeline.data.dataset import Dataset
    from pipeline.data.loader import open_images
    from pipeline.models.speed import Normaliser

    allocator.keep_freed_memory()
    dataset = Dataset.open(str(home / "shards"))
    preprocessing = dataset.preprocessing(material.PAPER_PREPROCESSING, {})
    normalise, ends = Normaliser(preprocessing, torch.device("cpu")), []
    with open_images(dataset, dataset.parts) as images:
        for pixels in images.batches(np.array(material.stream_order()), 64, preprocessing, workers):
            normalise(pixels)  # The other loader's batches are normalised too.
            ends.append(time.perf_counter())
    return _turn(ends, 2, 64)


def _turn(ends: list[float], warm_up: int, batch_size: int) -> dict:
    images = (len(ends) - warm_up) * batch_size
    return {"images": images, "rate": images / (ends[-1] - ends[warm_up - 1]), "peak": _peak()}


def _peak() -> int:
    import torch

    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
