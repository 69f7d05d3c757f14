"""The product against a plain loop, in turns within one run, on the same images and cores. It prints Markdown.

make bench [ROWS="tent-1 gn-1"]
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
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.turns import Contestant, contestant, ratio
from pipeline.worker import allocator

DEYO = Path(sys.executable).with_name("deyo")
PLUG_IN = Path(__file__).with_name("reporting.py")
HEADING = """\
| Row | Target | Speed | Images/s | Peak memory, GB | Confident / selected | Time with a neighbour | Turns × images |
|---|---|---|---|---|---|---|---|"""


@functools.cache
def made(name: str, *arguments: Any) -> Any:
    """A function of `material`, called in a process that takes its memory and its threads with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_make, name, *arguments).result()


def _make(name: str, *arguments: Any) -> Any:
    from benchmarks import material

    allocator.keep_freed_memory()
    return getattr(material, name)(*arguments)


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


@dataclass(frozen=True)
class Stream:
    method: str
    preset: str
    batch_size: int

    @property
    def warm_up(self) -> int:
        return max(self.batch_size, 8)


@dataclass(frozen=True)
class Bench:
    """Each row's method returns the cells that follow its target."""

    home: Path
    variables: dict[str, str]  # For the product alone.
    given_turns: int | None

    def against_plain(self, stream: Stream, turns: int, images: int, beside: bool = False) -> list[str]:
        arguments = stream.preset, self.settings(stream), stream.batch_size
        with self.script("plain_loop", stream.warm_up, *arguments) as old, self.product(stream) as new:
            cells, counted = self.compare(old, new, turns, images)
            crowded = ""
            if beside:
                alone, with_neighbour = [], []
                for _ in range(min(3, self.given_turns or turns)):
                    alone.append(new.turn(images))
                    with busy_process():
                        with_neighbour.append(new.turn(images))
                crowded = ratio(with_neighbour, alone)
        return [*cells, crowded, counted]

    def against_float32(self, stream: Stream, turns: int, images: int, **keys: Any) -> list[str]:
        with self.product(stream) as old, self.product(stream, **keys) as new:
            cells, counted = self.compare(old, new, turns, images)
        return [*cells, "", counted]

    def decoding(self) -> list[str]:
        with self.script("file_loader", 256) as old, self.script("shard_loader", 256) as new:
            cells, counted = self.compare(old, new, 3, 3072)
        return [*cells, "", counted]

    def length(self) -> list[str]:
        with self.product(Stream("DeYO", "resnet18-bn", 64)) as product:
            product.turn(64 * 159)
        peaks = {step["position"] // 64: step["peak"] / 1e9 for step in product.steps}
        return ["", "", ", ".join(f"{peaks[steps]:.2f} at step {steps}" for steps in (4, 16, 40, 160)), "", "", ""]

    def workers(self, images: int = 256) -> list[str]:
        """Whole runs. A stream's `seconds` leave the start-up out."""
        import pipeline

        def rate(workers: int) -> float:
            keys = {"seeds": list(range(workers)), "limit": images, "threads_per_worker": 1, "gpus_per_worker": 0}
            command = self.command(Stream("DeYO", "resnet18-bn", 64), "deyo", **keys)
            cores = sorted(os.sched_getaffinity(0))[:workers]
            pin = functools.partial(os.sched_setaffinity, 0, cores)
            subprocess.run(command, env=os.environ | self.variables, check=True, capture_output=True, preexec_fn=pin)
            results = pipeline.load_results(command[-1])
            return results.samples.sum() / results.seconds.max()

        one, two = zip(*((rate(1), rate(2)) for _ in range(self.given_turns or 1)), strict=True)
        return [ratio(one, two), _change(*map(statistics.median, (one, two))), "", "", "", f"{len(one)} × {images}"]

    def compare(self, old: Contestant, new: Contestant, turns: int, images: int) -> tuple[list[str], str]:
        turns = self.given_turns or turns
        rates = list(zip(*((old.turn(images), new.turn(images)) for _ in range(turns)), strict=True))
        peaks = [side.steps[-1]["peak"] / 1e9 for side in (old, new)]
        shares = " → ".join(dict.fromkeys(_shares(side, turns * images) for side in (old, new)))
        return [ratio(*rates), _change(*map(statistics.median, rates)), _change(*peaks), shares], f"{turns} × {images}"

    def settings(self, stream: Stream) -> dict[str, Any]:
        settings = made("make_model", self.home, stream.preset)
        return {"name": stream.method, **(settings if stream.method == "DeYO" else {"lr": settings["lr"]})}

    def script(self, function: str, warm_up: int, *arguments: Any) -> AbstractContextManager[Contestant]:
        command = [sys.executable, "-m", "benchmarks.contestants", function, self.home, *map(json.dumps, arguments)]
        return contestant(command, {}, warm_up)

    def product(self, stream: Stream, **keys: Any) -> AbstractContextManager[Contestant]:
        return contestant(self.command(stream, f"{PLUG_IN}:{stream.method}", **keys), self.variables, stream.warm_up)

    def command(self, stream: Stream, method: str, **keys: Any) -> list[str | Path]:
        """`deyo run` with its defaults, but without MLflow. The last word is the run folder."""
        grid = {
            "dataset": str(self.home / "shards"),
            "methods": [self.settings(stream) | {"name": method}],
            "models": [{"name": stream.preset, "checkpoint": str(self.home / f"{stream.preset}.safetensors")}],
            "scenarios": [{"name": "mild", "batch_size": stream.batch_size}],
            "seeds": [2024],
        }
        folder = Path(tempfile.mkdtemp(dir=self.home))
        (folder / "grid.yaml").write_text(json.dumps(grid | keys))
        return [DEYO, "run", folder / "grid.yaml", "--tracking-uri", "none", "--out", folder / "run"]


def _change(old: float, new: float) -> str:
    return f"{old:,.1f} → {new:,.1f}" if old < 100 else f"{old:,.0f} → {new:,.0f}"


def _shares(side: Contestant, images: int) -> str:
    counts = [name for name in ("confident", "selected") if name in side.steps[0]]
    return " / ".join(f"{sum(step[name] for step in side.steps) / images:.0%}" for name in counts)


BN, GN, VIT = "resnet50-bn", "resnet50-gn", "vit-base-ln"
# What each row is, its target, and how it is measured.
ROWS: dict[str, tuple[str, str, Callable[[Bench], list[str]]]] = {
    "tent-1": ("Tent, ResNet-50-GN, batch 1", "1.0×", lambda b: b.against_plain(Stream("Tent", GN, 1), 9, 15, True)),
    "gn-1": ("DeYO, ResNet-50-GN, batch 1", "1.0×", lambda b: b.against_plain(Stream("DeYO", GN, 1), 9, 15, True)),
    "vit-1": ("DeYO, ViT-B/16, batch 1", "1.0×", lambda b: b.against_plain(Stream("DeYO", VIT, 1), 5, 6)),
    "bn-64": ("DeYO, ResNet-50-BN, batch 64", "2.0×", lambda b: b.against_plain(Stream("DeYO", BN, 64), 2, 64)),
    "gn-64": ("DeYO, ResNet-50-GN, batch 64", "2.0×", lambda b: b.against_plain(Stream("DeYO", GN, 64), 2, 64)),
    "vit-64": ("DeYO, ViT-B/16, batch 64", "1.2×", lambda b: b.against_plain(Stream("DeYO", VIT, 64), 2, 64)),
    "decode": ("reading and decoding, against `ImageFolder`", "1.0×", Bench.decoding),
    "workers": ("two workers on two cores, against one on one", "1.8×", Bench.workers),
    "bf16": (
        "`precision: bf16` against float32, ResNet-50-BN, batch 16",
        "",
        lambda b: b.against_float32(Stream("DeYO", BN, 16), 3, 16, precision="bf16"),
    ),
    "compile": (
        "`compile: true` against eager, ResNet-18, batch 16",
        "",
        lambda b: b.against_float32(Stream("DeYO", "resnet18-bn", 16), 5, 64, compile=True),
    ),
    "length": ("the peak of a long stream, ResNet-18, batch 64", "", Bench.length),
}
ONLY_BY_NAME = ("compile", "length")  # Each takes five to ten minutes.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    usual = [row for row in ROWS if row not in ONLY_BY_NAME]
    parser.add_argument("rows", nargs="*", default=usual, metavar="ROW", help=f"{', '.join(ROWS)}. Default: {usual}")
    parser.add_argument("--turns", type=int, help="instead of each row's own number")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE", help="set for the product alone")
    given = parser.parse_args()
    if strange := set(given.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(strange)}")
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), dict(pair.split("=", 1) for pair in given.env), given.turns)
        made("make_images", bench.home)
        memory = f"{psutil.virtual_memory().total / 2**30:.0f} GB"
        print(f"Measured on {made('hardware')}, {memory}{''.join(f', `{pair}`' for pair in given.env)}.\n\n{HEADING}")
        for row in given.rows:
            print(f"{(time.monotonic() - started) / 60:.1f} min: measuring {row}", file=sys.stderr, flush=True)
            title, target, measure = ROWS[row]
            print(f"| `{row}`: {title} | {target} | {' | '.join(measure(bench))} |", flush=True)
    print(f"\nThe run took {(time.monotonic() - started) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
