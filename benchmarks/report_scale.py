"""How long `deyo report` takes on a run the size of the paper's, in how much memory, and how large its page is.

    python -m benchmarks.report_scale [--keep DIR]

The run is made up: 1,440 streams of 50,000 predictions, 2.5 GB on disk. Making it is not timed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.store.folder import RunFolder
from tests.pipeline import synthetic

ACCURACY = {"source": 25, "bn": 35, "memo": 30, "sentry": 38, "tent": 40, "sar": 45, "eata": 48, "deyo": 52}
REPORT = "from pipeline.report.page import write_report; write_report([RunFolder(sys.argv[1])])"
TABLE = "from pipeline.tables.table import render_table; render_table([RunFolder(sys.argv[1])])"


def make_run(path: Path, samples: int) -> RunFolder:
    streams = synthetic.make_grid(
        list(ACCURACY),
        CORRUPTIONS,
        models=["resnet50-gn", "vit-base-ln"],
        scenarios=["label_shift", "batch_size_1"],
        samples=samples,
        dataset="imagenet-c",
    )
    folder = synthetic.make_folder(path, streams, classes=1000, kind="imagenet-c")
    for stream in streams:
        if not folder.result(stream):
            name = stream.method.name
            accuracy = ACCURACY[name] + 2 * CORRUPTIONS.index(stream.corruption) + stream.seed % 3
            synthetic.finish(folder, stream, accuracy, selects=name in ("eata", "sar", "deyo"))
    return folder


def measure(code: str, folder: RunFolder) -> tuple[float, float]:
    """The seconds and peak gigabytes of a fresh process, start-up included."""
    start = time.perf_counter()
    imports = "import sys; from pipeline.store.folder import RunFolder; "
    process = subprocess.Popen([sys.executable, "-c", imports + code, folder.path])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the run here, or use the one that is here")
    parser.add_argument("--samples", type=int, default=50_000, help="predictions in each stream, a multiple of 100")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = make_run(arguments.keep or Path(scratch), arguments.samples)
        print(f"{len(folder.plan.streams):,} streams of {arguments.samples:,} predictions")
        seconds, gigabytes = measure(REPORT, folder)
        megabytes = (folder.path / "report.html").stat().st_size / 1e6
        print(f"report: {seconds:.1f} s (target 60), {gigabytes:.2f} GB (2), a page of {megabytes:.1f} MB (10)")
        print(f"table:  {measure(TABLE, folder)[0]:.1f} s (target 5)")


if __name__ == "__main__":
    main()
