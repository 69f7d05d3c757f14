"""The CPU time and peak memory of `deyo pack list`, `deyo pack parquet` and `deyo corrupt`, as the images grow.

    python -m benchmarks.data_scale [--images 1000 10000]

The images are 64 px of noise, 12 kB each. `corrupt` makes `contrast` at that size, in process. Each command runs in a
fresh process, and its imports are not timed.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pipeline.data.decoding import encode
from tests.pipeline.data.builders import parquet, write

COMMANDS = {
    "pack list": "pack list labels.csv --out list",
    "pack parquet": "pack parquet test.parquet --out parquet",
    "corrupt": "corrupt list --out corrupted --corruption contrast --size 64 --in-process",
}


def make_sources(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    images = [(f"{i}.ppm", encode(random.integers(0, 256, (64, 64, 3), np.uint8))) for i in range(count)]
    labels = [i % 10 for i in range(count)]
    for name, data in images:
        write(folder / name, data)
    rows = (f"{name},{label}\n" for (name, _), label in zip(images, labels, strict=True))
    (folder / "labels.csv").write_text("path,label\n" + "".join(rows))
    parquet(folder / "test.parquet", images, labels, row_group_size=count)  # One row group is the hardest case.


def measure(command: str) -> None:
    """Run the command in this process, and print its CPU seconds and the process's peak megabytes."""
    import webdataset  # noqa: F401

    import pipeline.corrupt.corruptions
    import pipeline.corrupt.job  # noqa: F401
    from pipeline.cli import app

    start = time.process_time()
    app(command.split(), standalone_mode=False)
    seconds, peak = time.process_time() - start, re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(seconds, int(peak[0]) * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[1_000, 10_000])
    for count in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as folder:
            make_sources(Path(folder), count)
            for name, command in COMMANDS.items():
                code = f"import os, {__spec__.name} as scale; os.chdir({folder!r}); scale.measure({command!r})"
                printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
                seconds, megabytes = map(float, printed.stdout.split()[-2:])
                print(f"{name:<13}{count:>7,} images {seconds:6.2f} s {megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
