"""A finished stream's files, and whether they are what was stored."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError, safe_open

from pipeline.digests import digest_of
from pipeline.files import Damaged, read_record
from pipeline.store.outcomes import Result

RESULT, PREDICTIONS, ADAPTED = "result.json", "predictions.parquet", "adapted.safetensors"


class Extras(NamedTuple):
    """What a stream stores only on request, under the names of the grid's keys."""

    save_logits: bool = False
    save_weights: bool = False

    def together_with(self, *others: "Extras") -> "Extras":
        return Extras(*map(any, zip(self, *others, strict=True)))


def read_result(directory: Path, thorough: bool = False) -> Result:
    """Raises `FileNotFoundError` or `Damaged`. `thorough` also reads the files that were touched since."""
    record, predictions, adapted = directory / RESULT, directory / PREDICTIONS, directory / ADAPTED
    result = Result.model_validate(read_record(record))
    if result.stream_id != directory.name:
        raise Damaged(record, "it belongs to another stream")
    if not predictions.is_file() or predictions.stat().st_size != result.predictions_bytes:
        raise Damaged(predictions, "it is missing or has the wrong size")
    digests = {predictions: result.predictions_digest}
    if adapted.exists():  # Deleting it to free the disk is no damage.
        try:
            safe_open(adapted, "numpy")  # It checks the file's size against its header.
        except SafetensorError:
            raise Damaged(adapted, "it is incomplete") from None
        digests |= {adapted: result.adapted_digest} if result.adapted_digest else {}
    for path, digest in digests.items() if thorough else ():
        if path.stat().st_mtime_ns > record.stat().st_mtime_ns and digest_of(path) != digest:
            raise Damaged(path)
    return result


def extras_in(directory: Path) -> Extras:
    """What was stored there, even if some of it is damaged now."""
    logits = False
    with suppress(OSError, Damaged):
        logits = read_record(directory / RESULT).get("has_logits", False)
    with suppress(OSError, pa.ArrowException):
        logits = logits or "logits" in pq.read_schema(directory / PREDICTIONS).names
    return Extras(logits, (directory / ADAPTED).exists())
