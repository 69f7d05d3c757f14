"""How long the commands take that people repeat while they debug a method, beside another installation of deyo.

python -m benchmarks.commands OTHER/.venv/bin/deyo [TURNS]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.tiny import DEYO, tiny_grid
from benchmarks.turns import ratio
from tests.pipeline.data import builders

RUN = "run ../grid.yaml --in-process --out"
COMMANDS = {
    "`pack`, 100 images": "pack image-folder ../images --out shards",
    "A first `run --in-process`, two images": f"{RUN} run",
    "The same without MLflow": f"{RUN} untracked --tracking-uri none",
    "`run --in-process --rerun`": f"{RUN} run --rerun",
    "`resume` with nothing to do": "resume run",
    "`sync` with nothing to do": "sync run",
    "`status`": "status run",
    "`table`": "table run",
}


def measure(program: Path, arguments: str, folder: str) -> tuple[float, float]:
    """The seconds that the user waits, and those that the command and its children compute."""
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    ended = subprocess.run([program, *arguments.split()], cwd=folder, env=environment, capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert ended.returncode == 0, f"{program} {arguments}:\n{ended.stderr}"
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(other: Path, turns: int) -> None:
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as home:
        builders.class_folders(Path(home, "images"), classes=["cat", "dog"], per_class=50)
        tiny_grid(Path(home), 2, domains=["day"], seeds=[1], limit=2, scenarios=[{"name": "mild", "batch_size": 2}])
        for _ in range(turns):
            folders = {side: tempfile.mkdtemp(dir=home) for side in ("other", "this")}
            for title, arguments in COMMANDS.items():
                for side, program in (("other", other), ("this", DEYO)):
                    times[title, side].append(measure(program, arguments, folders[side]))
    print("| Command | Other | This | Share of the time | Share of the CPU time |\n|---|---|---|---|---|")
    for title in COMMANDS:
        (old, old_cpu), (new, new_cpu) = (zip(*times[title, side], strict=True) for side in ("other", "this"))
        medians = f"{statistics.median(old):.1f} s | {statistics.median(new):.1f} s"
        print(f"| {title} | {medians} | {ratio(old, new)} | {ratio(old_cpu, new_cpu)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 3)
