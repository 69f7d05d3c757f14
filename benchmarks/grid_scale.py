"""How the driver's time and memory grow with the grid, with MLflow on.

python -m benchmarks.grid_scale
"""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import pipeline
from benchmarks.tiny import DEYO, tiny_grid


def measure(*arguments: object) -> tuple[float, float]:
    """The command's seconds, and the peak megabytes of the driver's own process."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([DEYO, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    assert process.returncode == 0, f"deyo {arguments[0]} ended with status {process.returncode}"
    return time.perf_counter() - start, peak / 1e6


def main() -> None:
    for streams in (150, 1500):
        with tempfile.TemporaryDirectory() as scratch:
            grid = tiny_grid(Path(scratch), 4, seeds=list(range(streams // 6)), methods=["bn", "tent", "deyo"])
            seconds, megabytes = measure("run", grid, "--out", out := Path(scratch, "run"), "--workers", 1)
            results = pipeline.load_results(out)
            assert len(results) == streams
            overhead = (seconds - results.seconds.sum()) / streams
            print(f"{streams} streams: {seconds:.0f} s, {overhead:.3f} s a stream outside its loop, {megabytes:.0f} MB")
            for command in ("status", "table", "resume"):
                print(f"    {command}: {measure(command, out)[0]:.1f} s", flush=True)


if __name__ == "__main__":
    main()
