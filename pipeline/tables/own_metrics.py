"""`--metric file.py:function`: scoring each stream's stored predictions with a user's function."""

import math
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, SupportsFloat

from pipeline.errors import InputError, expanded, unknown
from pipeline.scoring.metrics import Metric
from pipeline.tables.blocks import Entry
from pipeline.tables.metrics import MAX_DECIMALS, decimals_for


def own_metric(reference: str, entries: Iterable[Entry]) -> Metric:
    """The function's attributes `title`, `higher_is_better` and `decimals`, if any, say how to show it.

    It gets the known images alone, unless it has `sees_outliers`. Otherwise `prediction == label` would count them.
    """
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"--metric {reference}: write a metric of your own as file.py:function.")
    if not (path := expanded(file).absolute()).is_file():
        raise InputError(f"--metric {reference}: {path} does not exist.")
    with _users_code(path, f"--metric {reference}"):
        defined = runpy.run_path(str(path))
    if not callable(function := defined.get(name)):
        functions = [key for key, value in defined.items() if callable(value)]
        raise InputError(f"--metric {reference}: {unknown('function', name, functions)}")
    decimals, higher_is_better = (getattr(function, key, None) for key in ("decimals", "higher_is_better"))
    if decimals is not None and not (type(decimals) is int and 0 <= decimals <= MAX_DECIMALS):
        raise InputError(f"--metric {reference}: decimals should be from 0 to {MAX_DECIMALS}, but is {decimals!r}.")
    if not isinstance(higher_is_better, bool | None):
        raise InputError(f"--metric {reference}: higher_is_better should be True or False, not {higher_is_better!r}.")

    sees_outliers = getattr(function, "sees_outliers", False)
    values: dict[str, float | None] = {}
    for entry in entries:
        if entry.result and (digest := entry.result.predictions_digest) not in values:
            predictions, advice = entry.folder.predictions(entry.stream).to_pandas(), ""
            if entry.stream.scenario.outliers and not sees_outliers:
                # Without the column, a function that looks for outliers fails, where it would have found none.
                predictions = predictions[~predictions.pop("outlier")].reset_index(drop=True)
                advice = f"\nIt got the known images alone. For all, and `outlier`, add: {name}.sees_outliers = True"
            with _users_code(path, place := f"--metric {reference}, on {entry.stream.title}", advice):
                value = function(predictions)
            values[digest] = _number(value, place)
    return Metric(
        reference,
        str(getattr(function, "title", name)),
        higher_is_better=higher_is_better,
        decimals=decimals_for(values.values()) if decimals is None else decimals,
        read=lambda result: values[result.predictions_digest],
    )


@contextmanager
def _users_code(path: Path, place: str, advice: str = "") -> Iterator[None]:
    """It can import its neighbours, what it prints stays out of the table, and a fault shows its own frames."""
    sys.path.insert(0, str(path.parent))
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        lines = traceback.format_list(frames) + traceback.format_exception_only(error)
        raise InputError(f"{place}: your code raised an error.\n{''.join(lines).rstrip()}{advice}") from None
    finally:
        sys.path.remove(str(path.parent))


def _number(value: Any, place: str) -> float | None:
    if not isinstance(value, SupportsFloat) or getattr(value, "ndim", 0) > 0:
        raise InputError(f"{place}: it returned {type(value).__name__}. Return one number, or NaN if there is none.")
    return number if math.isfinite(number := float(value)) else None
