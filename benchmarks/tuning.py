"""How far each criterion of `deyo tune` falls short of the oracle, for Tent and DeYO on the quickstart's data.

    python -m benchmarks.tuning [--out DIR]

Each corruption is held out in turn, and the other three are the test parts. One sweep serves every choice.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import cluster
import pipeline
from pipeline.driver import launch
from pipeline.driver.planning import Request
from pipeline.plan.chosen_by import Criterion
from pipeline.store.folder import RunFolder
from pipeline.tuning.tuner import Tuner

RATES = [0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
SETTINGS = ["threads_per_worker=1", *(f"methods.{name}.lr={{sweep: {RATES}}}" for name in ("tent", "deyo"))]


def chosen_rates(folder: RunFolder, parts: list[str], criterion: Criterion) -> dict[str, float]:
    request = Request("quickstart", settings=SETTINGS, only=[f"domain={','.join(parts)}"])
    rankings = Tuner(request, parts, criterion).rank(folder)
    return {ranking.best.candidate.method: ranking.best.settings["lr"] for ranking in rankings}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/tuning-benchmark"), metavar="DIR")
    request = Tuner(Request("quickstart", parser.parse_args().out, settings=SETTINGS), ["all"], "accuracy").request
    folder = launch.run(request, launch.Where(cluster.Options(in_process=True), "none")).folder
    results = pipeline.load_results(folder.path)
    accuracy = results.pivot_table("accuracy", ["method_name", "method_lr"], "corruption", sort=False)
    print(accuracy.round(1), end="\n\n")

    found = defaultdict(list)
    for held_out in accuracy.columns:
        test = [part for part in accuracy.columns if part != held_out]
        on_test = accuracy[test].mean(axis=1)
        ways: dict[str, tuple[list[str], Criterion]] = {
            "oracle": (test, "accuracy"),
            "accuracy": ([held_out], "accuracy"),
            "information": (test, "information"),
            "entropy": (test, "entropy"),
        }
        for way, (parts, criterion) in ways.items():
            for method, rate in chosen_rates(folder, parts, criterion).items():
                found[method, way].append((rate, on_test[method, rate], on_test[method].max() - on_test[method, rate]))
    print(f"Held out, in turn: {', '.join(accuracy.columns)}")
    for (method, way), rounds in sorted(found.items()):
        rates, scores, gaps = zip(*rounds, strict=True)
        print(f"{method} by {way}: lr {rates}, accuracy {fmean(scores):.2f}, ", end="")
        print(f"short by {fmean(gaps):.2f} on average and {max(gaps):.2f} at worst")


if __name__ == "__main__":
    main()
