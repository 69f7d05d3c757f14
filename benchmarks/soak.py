"""Kill actors and the driver at random throughout one grid, then compare its predictions with a quiet run's.

python -m benchmarks.soak [--kills 50] [--seed 0]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.tiny import DEYO, tiny_grid
from pipeline.store.lease import running_streams
from tests.cluster.local_cluster import actors_below
from tests.pipeline.lab import LEARNING, predictions

METHODS = [
    "source",
    LEARNING,
    {"name": "tent", "lr": 0.01},
    {"name": "sar", "lr": 0.01, "entropy_threshold": 0.95},
    {"name": "roid", "lr": 0.01},
    {"name": "cotta", "views": 2, "confidence_threshold": 0.6},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, kills = random.Random(arguments.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        quiet, out = Path(scratch, "quiet"), Path(scratch, "soaked")
        scenarios = [{"name": "label_shift", "batch_size": 4}]
        seeds = list(range(1 + arguments.kills // 10))
        keys = {"methods": METHODS, "scenarios": scenarios, "seeds": seeds, "checkpoint_seconds": 0.2}
        command = [DEYO, "run", tiny_grid(Path(scratch), 250, save_logits=True, **keys), "--workers", "2", "--out"]
        subprocess.run([*command, quiet], check=True, stdout=log, stderr=log)

        driver = subprocess.Popen([*command, out], stdout=log, stderr=log)
        try:
            while kills.total() < arguments.kills and driver.poll() is None:
                # Mostly while streams run, and now and then while actors start.
                time.sleep(chance.uniform(0.3, 1.5))
                if not any(running_streams(out).values()) and chance.random() > 0.02:
                    continue
                if chance.random() < 0.2:
                    driver.kill()
                    driver.wait()
                    kills["driver"] += 1
                    again = [DEYO, "resume", out, "--workers", "2"] if (out / "plan.json").exists() else [*command, out]
                    driver = subprocess.Popen(again, stdout=log, stderr=log)
                elif actors := actors_below(driver.pid):
                    with suppress(psutil.NoSuchProcess):
                        chance.choice(actors).kill()
                        kills["actor"] += 1
            status = driver.wait()
        finally:
            driver.kill()
        said = Path(log.name).read_text()
        if status != 0:
            sys.exit(f"{said[-3000:]}\nThe last driver ended with status {status}.")
        expected, found = predictions(quiet), predictions(out)
    same = sum(found.get(title) == columns for title, columns in expected.items())
    print(f"{kills['actor']} actors and {kills['driver']} drivers killed; {said.count('continues at')} resumptions")
    print(f"{same} of {len(expected)} streams have the quiet run's predictions and logits, bit for bit")
    sys.exit(same != len(expected) or kills.total() < arguments.kills)


if __name__ == "__main__":
    main()
