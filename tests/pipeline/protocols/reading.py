import json
from pathlib import Path

import pandas as pd

import pipeline

EXAMPLES = json.loads(Path(__file__).with_name("examples.json").read_text())


def rows_of(out, **axes):
    """The predictions of the one stream with these values in results.parquet."""
    results = pipeline.load_results(out)
    for axis, value in axes.items():
        results = results[results[axis] == value]
    (stream_id,) = results.stream_id
    return pd.read_parquet(Path(out, "streams", stream_id, "predictions.parquet"))
