"""A stream's predictions, looked up in the computations that it shares with other streams."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.plan.listing import Listing, with_record
from pipeline.plan.order import StreamImages
from pipeline.plan.stream import Fetch, Stream
from pipeline.scoring.forgetting import Tally
from pipeline.store.checkpoints import join
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Result
from pipeline.store.prediction_files import GROUP_ROWS

_LISTED = ("position", "key", "label", "group")


def look_up(listing: Listing, computations: list[Stream], folder: RunFolder, fetch: Fetch) -> Iterator[pa.Table]:
    """The predictions, piece by piece."""
    stream, images = listing.stream, listing.images
    covered, tables = [], []
    for start, part in zip(images.starts, stream.parts, strict=True):
        for computation in computations:
            if part in computation.parts:
                covered.append(start + StreamImages.of(computation, images.location, fetch).order(0, None))
                tables.append(folder.predictions(computation))
    # A part that comes twice may have two computations, so an image may be there twice.
    computed, rows = np.unique(np.concatenate(covered), return_index=True)
    known = join(tables).combine_chunks()
    del tables
    for start in range(0, len(listing), GROUP_ROWS):
        positions = np.arange(start, min(start + GROUP_ROWS, len(listing)))
        predictions = listing.take(positions)
        found = known.take(rows[np.searchsorted(computed, listing.order[positions])])
        if not found["key"].equals(predictions["key"]):
            raise RuntimeError(f"{stream.title} does not find its own images in its computations")
        for name in found.column_names:
            if name not in _LISTED:
                predictions = with_record(predictions, name, found[name])
        yield predictions


def repeated_probe(listing: Listing, probing: Result) -> tuple[Tally, ...]:
    """The method carries nothing from image to image, so the one probe in `probing` holds for every visit."""
    if not listing.stream.probe:
        return ()
    return tuple(probing.scores.probes[0]._replace(position=position) for position in listing.probe_positions())
