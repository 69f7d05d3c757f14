"""How close `deyo run --estimate` comes: python -m benchmarks.estimate GRID [KEY=VALUE]...

It estimates the grid and then runs it, in process and on one thread. Both are timed in CPU seconds, so that other
work on the machine counts in neither.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from cluster import Options
from pipeline.driver import disk_estimate, launch
from pipeline.driver.estimate import estimate_run
from pipeline.driver.planning import Request
from pipeline.worker import rehearsal
from pipeline.worker.allocator import use_one_heap


def main() -> None:
    use_one_heap()
    rehearsal.time = disk_estimate.time = SimpleNamespace(perf_counter=time.process_time)
    with tempfile.TemporaryDirectory() as out:
        request = Request(sys.argv[1], out, settings=[*sys.argv[2:], "threads_per_worker=1", "gpus_per_worker=0"])
        where = launch.Where(Options(in_process=True))
        print(found := estimate_run(request, where), flush=True)
        before = sum(os.times()[:4])
        launch.run(request, where)
        seconds = sum(os.times()[:4]) - before
        size = sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file())
    print(f"CPU seconds: {sum(row.seconds for row in found.rows.values()):.0f} estimated, {seconds:.0f} real")
    print(f"Disk: {found.disk.total() / 1e6:.1f} MB estimated, {size / 1e6:.1f} MB real")


if __name__ == "__main__":
    main()
