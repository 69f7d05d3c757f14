"""How a table's CPU time grows with the visits of `recurring`. Ten times the visits should take ten times as long.

    python -m benchmarks.visits_scale [--visits 20 200]

The run is made up: 3 methods and 3 seeds over 15 corruptions. Making it is not timed.
"""

import argparse
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.store.folder import RunFolder
from pipeline.tables.table import render_table
from tests.pipeline import synthetic

IMAGES = 4  # In each pass.


def make_run(path: Path, visits: int, methods=("source", "tent", "deyo"), seeds=synthetic.SEEDS) -> RunFolder:
    scenario, each = synthetic.make_scenario("recurring", visits=visits), IMAGES * len(CORRUPTIONS)
    samples = each * visits
    streams = synthetic.make_grid(methods, [CORRUPTIONS], seeds, scenarios=[scenario], samples=each)
    streams = [stream.model_copy(update={"samples": samples}) for stream in streams]
    folder, passes = synthetic.make_folder(path, streams), np.arange(samples) // IMAGES
    for stream in streams:
        rows = synthetic.make_predictions(stream).drop_columns("corruption")
        rows = rows.append_column("corruption", pa.array(CORRUPTIONS).take(passes % len(CORRUPTIONS)))
        rows = rows.append_column("visit", pa.array(passes // len(CORRUPTIONS) + 1))
        synthetic.finish(folder, stream, predictions=rows)
    return folder


def seconds_for_a_table(path: Path) -> float:
    return min(timeit.repeat(lambda: render_table([RunFolder(path)]), timer=time.process_time, repeat=3, number=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--visits", type=int, nargs="+", default=[20, 200])
    seconds = []
    for visits in parser.parse_args().visits:
        with tempfile.TemporaryDirectory() as scratch:
            seconds.append(seconds_for_a_table(make_run(Path(scratch), visits).path))
        print(f"{visits:>5} visits {seconds[-1]:7.3f} s {seconds[-1] / seconds[0]:6.1f}x", flush=True)


if __name__ == "__main__":
    main()
