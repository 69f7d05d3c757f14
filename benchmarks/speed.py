"""The product against a plain loop, in turns within one run, on the same images and cores.

make bench [ROWS="bn-64 decode"]
"""

import argparse
import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import contestants
from pipeline.worker import allocator

ALTERNATIONS = 3


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a fresh process, so that no turn inherits another's heap or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def prepare(name: str, *arguments: Any) -> Any:
    from benchmarks import material

    allocator.keep_freed_memory()  # Only to prepare sooner. No turn runs in this process.
    return getattr(material, name)(*arguments)


@functools.cache
def made(name: str, *arguments: Any) -> Any:
    return apart(prepare, name, *arguments)


def alternate(
    old: Callable[..., dict], new: Callable[..., dict], *arguments: Any, times: int = ALTERNATIONS
) -> tuple[list[dict], list[dict]]:
    turns = [(apart(old, *arguments), apart(new, *arguments)) for _ in range(times)]
    return [turn[0] for turn in turns], [turn[1] for turn in turns]


def ratio(old: list[float], new: list[float]) -> str:
    ratios = [after / before for before, after in zip(old, new, strict=True)]
    return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def compare(old: list[dict], new: list[dict]) -> str:
    rates = [[turn["rate"] for turn in turns] for turns in (old, new)]
    peaks = [max(turn["peak"] for turn in turns) / 1e9 for turns in (old, new)]
    return (
        f"{ratio(*rates)}; {statistics.median(rates[0]):.1f} → {statistics.median(rates[1]):.1f} images/s; "
        f"peak {peaks[0]:.2f} → {peaks[1]:.2f} GB ({peaks[1] / peaks[0]:.2f}×)"
    )


def deyo_row(preset: str, batch_size: int, home: Path, times: int = ALTERNATIONS) -> str:
    method = {"name": "deyo", **made("make_model", home, preset)}
    warm_up, steps = (1, 3) if batch_size > 1 else (8, 88)
    turn = home, preset, method, batch_size, warm_up, steps
    old, new = alternate(contestants.baseline, contestants.product, *turn, times=times)
    shares = []
    for turns in (old, new):
        confident, selected = (turns[0][count] / turns[0]["images"] for count in ("confident", "selected"))
        # The weights are frozen, so a backward pass costs about one forward pass. A step takes the whole batch's.
        operations = made("forward_operations", preset) * (1 + confident + (1 if batch_size > 1 else selected))
        used = operations * statistics.median(turn["rate"] for turn in turns) / made("matrix_multiply_rate")
        shares.append(f"{confident:.0%} confident, {selected:.0%} selected, {used:.0%} of the matrix-multiply rate")
    return f"{compare(old, new)}\n    baseline: {shares[0]}\n    product:  {shares[1]}"


def decode_row(home: Path) -> str:
    return compare(*alternate(contestants.file_loader, contestants.shard_loader, home, 2))


def length_row(home: Path) -> str:
    method = {"name": "deyo", **made("make_model", home, "resnet18-bn")}
    peaks = apart(contestants.product, home, "resnet18-bn", method, 64, 1, 159)["peaks"]
    return "peak " + ", ".join(f"{peaks[steps - 1] / 1e9:.3f} GB after {steps} steps" for steps in (4, 16, 40, 160))


def workers_row(home: Path) -> str:
    """Whole runs on Ray. A stream's `seconds` leave the start-up out."""
    grid = {
        "dataset": "shards",
        "models": [{"name": "resnet18-bn", "checkpoint": "resnet18-bn.safetensors"}],
        "methods": [{"name": "deyo", **made("make_model", home, "resnet18-bn")}],
        "limit": 1024,
        "threads_per_worker": 1,
        "gpus_per_worker": 0,
    }

    def rate(workers: int) -> tuple[float, float]:
        import pipeline

        (home / "workers.yaml").write_text(json.dumps(grid | {"seeds": list(range(workers))}))
        cores = sorted(os.sched_getaffinity(0))[:workers]
        command = [
            Path(sys.executable).with_name("deyo"),
            "run",
            home / "workers.yaml",
            "--out",
            home / "run",
            "--rerun",
        ]
        command += ["--workers", str(workers), "--tracking-uri", "none"]
        subprocess.run(command, check=True, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, cores))
        results = pipeline.load_results(home / "run")
        return results.samples.sum() / results.seconds.max(), results.seconds.min()

    turns = [(rate(1), rate(2)) for _ in range(ALTERNATIONS)]
    one, two = ([turn[side][0] for turn in turns] for side in (0, 1))
    shortest = min(side[1] for turn in turns for side in turn)
    rates = f"{statistics.median(one):.1f} → {statistics.median(two):.1f} images/s"
    return f"{ratio(one, two)}; {rates}; the shortest stream took {shortest:.0f} s"


ROWS: dict[str, Callable[[Path], str]] = {
    "bn-64": functools.partial(deyo_row, "resnet50-bn", 64),
    "gn-64": functools.partial(deyo_row, "resnet50-gn", 64),
    "vit-64": functools.partial(deyo_row, "vit-base-ln", 64),
    "gn-1": functools.partial(deyo_row, "resnet50-gn", 1, times=7),  # Its ratio lies within a machine's noise of 1.
    "vit-1": functools.partial(deyo_row, "vit-base-ln", 1),
    "decode": decode_row,
    "length": length_row,
    "workers": workers_row,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    rows = parser.parse_args().rows or list(ROWS)
    if strange := set(rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(strange)}")
    with tempfile.TemporaryDirectory() as scratch:
        made("make_images", home := Path(scratch))
        print(f"{made('hardware')}: {made('matrix_multiply_rate') / 1e9:.0f} GFLOP/s in float32")
        for row in rows:
            print(f"{row}: {ROWS[row](home)}", flush=True)


if __name__ == "__main__":
    main()
