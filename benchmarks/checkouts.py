"""Has a change slowed the stream loop? Runs DeYO in another checkout and then in this one, on the same images.

python -m benchmarks.checkouts OTHER_CHECKOUT [PRESET]...

On an idle machine with two cores it takes about six minutes, and 11 GB. Every image is selected.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import apart, compare

STEPS = {"resnet50-bn": 2, "resnet50-gn": 2, "vit-base-ln": 1}  # After a warm-up. Each takes 20 s or more.
METHOD = {"name": "deyo", "lr": 1e-6, "entropy_filter": False, "plpd_threshold": -1.0}
TURN = """
import json, pathlib, sys
from benchmarks import contestants
home, *rest = json.loads(sys.argv[1])
print(json.dumps(contestants.product(pathlib.Path(home), *rest)))
"""


def make_material(home: Path, presets: list[str], images: int) -> None:
    from safetensors.torch import save_file

    from benchmarks import material

    material.make_images(home, images)
    for preset in presets:
        save_file(material.random_network(preset).state_dict(), home / f"{preset}.safetensors")


def turn(checkout: Path, *arguments: object) -> dict:
    command = [sys.executable, "-c", TURN, json.dumps(arguments)]
    ended = subprocess.run(command, cwd=checkout, env=os.environ | {"PYTHONPATH": "."}, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"The turn in {checkout} failed:\n{ended.stderr}")
    return json.loads(ended.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("presets", nargs="*", default=list(STEPS))
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--turns", type=int, default=1)
    given = parser.parse_args()
    if not (given.other / "benchmarks/contestants.py").is_file():  # Python would take the installed one in silence.
        parser.error(f"{given.other} is not a checkout of this project.")
    steps = {preset: given.steps or STEPS.get(preset, 2) for preset in given.presets}
    with tempfile.TemporaryDirectory() as home:
        apart(make_material, Path(home), given.presets, (1 + max(steps.values())) * given.batch_size)
        for preset in given.presets:
            arguments = home, preset, METHOD, given.batch_size, 1, steps[preset]
            turns = [turn(checkout, *arguments) for checkout in [given.other, Path(__file__).parents[1]] * given.turns]
            print(f"{preset}: {compare(turns[::2], turns[1::2])}", flush=True)


if __name__ == "__main__":
    main()
