"""A stream's predictions, looked up in the computations that it shares with other streams."""

import numpy as np
import pyarrow as pa

from pipeline.plan.images import StreamImages
from pipeline.plan.stream import Fetch, Stream
from pipeline.store.checkpoints import join
from pipeline.store.folder import RunFolder


def look_up(stream: Stream, computations: list[Stream], folder: RunFolder, fetch: Fetch) -> pa.Table:
    images = StreamImages.of(stream, folder.plan.data.location, fetch)
    order = images.order(stream.seed, stream.limit)
    covered, tables = [], []
    for start, part in zip(images.starts, stream.parts, strict=True):
        for computation in computations:
            if part in computation.parts:
                covered.append(start + StreamImages.of(computation, images.location, fetch).order(0, None))
                tables.append(folder.predictions(computation))
    computed = np.concatenate(covered)
    by_image = np.argsort(computed, kind="stable")  # A part that comes twice may have two computations.
    found = join(tables).take(by_image[np.searchsorted(computed, order, sorter=by_image)])
    predictions = images.describe(order)
    if not found["key"].equals(predictions["key"]):
        raise RuntimeError(f"{stream.title} does not find its own images in its computations")
    for name in found.column_names:
        if name not in predictions.column_names:
            predictions = predictions.append_column(name, found[name])
    return predictions
