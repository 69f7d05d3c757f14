"""For `--estimate`: the disk that a stream's results will take, and the driver's time to store them."""

import io
import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.plan.listing import Listing
from pipeline.plan.plan import Plan
from pipeline.plan.stream import Fetch, Stream
from pipeline.scoring.scores import score
from pipeline.store.prediction_files import GROUP_ROWS

MAX_LOGITS = 2**21
# Read off real run folders, in bytes.
RESULT, FRAME, FRAME_ROW = 700, 18_000, 100  # result.json without its scores, and results.parquet.
MLFLOW, MLFLOW_RUN, MLFLOW_POINT = 1_000_000, 13_000, 270


class Footprint(NamedTuple):
    bytes: float
    points: int  # Of its curves in MLflow.
    seconds: float


def footprint(stream: Stream, sample: pa.Table, plan: Plan, fetch: Fetch) -> Footprint:
    """Make up predictions for the stream's own images, with the columns of `sample`, and compress and score them."""
    data = plan.data
    most = MAX_LOGITS // data.classes if "logits" in sample.column_names else GROUP_ROWS
    rows, random = min(stream.samples, most, GROUP_ROWS), np.random.default_rng(0)
    table = Listing(stream, data, plan.outliers_of(stream), fetch).take(np.arange(rows))
    if stream.scenario.outliers:
        import sklearn.metrics  # noqa: F401  # Scoring imports it once in a run, which must not count for each stream.

        table = table.append_column("energy", pa.array(random.random(rows, "f4")))
    if stream.scenario.stream_speed:
        table = table.append_column("missed", pa.array(np.zeros(rows, bool)))
    drawn = sample.take(random.integers(len(sample), size=rows))
    for name in [name for name in sample.column_names if name not in table.column_names]:
        # A few rows, repeated, would compress far better than real ones.
        if name == "logits":
            column = pa.FixedSizeListArray.from_arrays(random.standard_normal(rows * data.classes, "f4"), data.classes)
        elif name == "prediction":
            column = table["label"].cast(drawn[name].type)
        elif pa.types.is_floating(drawn[name].type):
            column = pa.array(random.random(rows, "f4"), drawn[name].type)
        else:
            column = drawn[name]
        table = table.append_column(name, column)

    started, scale = time.perf_counter(), stream.samples / rows
    pq.write_table(table, file := io.BytesIO(), compression="zstd")
    scores = score(table, data.classes, data.groups, scenario=stream.scenario)
    seconds = (time.perf_counter() - started) * scale
    points = len(scores.curve) * (1 if scores.selected is None else 2)
    return Footprint(len(file.getvalue()) * scale + RESULT + len(scores.model_dump_json()), points, seconds)


def mirror_bytes(streams: list[Stream], points: int, is_new: bool) -> int:
    """What these streams add to mlflow.db: a run for each, and one for each cell of the table."""
    cells = {tuple({**stream.axes, "seed": None}.values()) for stream in streams}
    return (MLFLOW if is_new else 0) + MLFLOW_RUN * (len(streams) + len(cells)) + MLFLOW_POINT * points
