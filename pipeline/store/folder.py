"""The layout of a run folder. Anyone may read it at any time; only the driver that holds its lease writes."""

import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.digests import digest_of, file_name
from pipeline.errors import InputError, expanded
from pipeline.files import Damaged, read_record, write_atomically, write_record
from pipeline.plan.resolved import Plan
from pipeline.plan.stream import Stream
from pipeline.scoring.metrics import METRICS
from pipeline.scoring.scores import score
from pipeline.store.outcomes import Failure, Result

FORMAT = 1
SUBMISSIONS = "slurm.json"


class RunFolder:
    """A job array has a run folder for each task, called shard-0 and so on. The folder around them reads as one run."""

    def __init__(self, path: str | Path) -> None:
        self.path = expanded(path).absolute()
        self.plan_file = self.path / "plan.json"
        self.damage: list[str] = []  # What `result` found damaged, for the caller to show.

    def shard(self, number: int) -> Path:
        return self.path / f"shard-{number}"

    @property
    def shards(self) -> list[Path]:
        if (self.path / "streams").exists() and not (self.path / SUBMISSIONS).exists():
            return []  # An ordinary run, whatever else is kept in it.
        return sorted(plan.parent for plan in self.path.glob("shard-*/plan.json") if plan.parent.name[6:].isdigit())

    @cached_property
    def plan(self) -> Plan:
        self.check_exists()
        if self.shards and not (self.path / SUBMISSIONS).exists():  # Made with --shard: the latest grid counts.
            latest = max(self.shards, key=lambda shard: (shard / "plan.json").stat().st_mtime_ns)
            return RunFolder(latest).plan.model_copy(update={"shard": None, "run_id": ""})
        try:
            return Plan.model_validate(read_record(self.plan_file))
        except Damaged as damage:
            raise InputError(f"{damage}. Run the grid again with this folder as --out: its results are kept.") from None
        finally:
            self.check_format()

    def check_exists(self) -> None:
        if not self.plan_file.is_file() and not self.shards:
            raise InputError(f"{self.path} is not a run folder: it has no plan.json. `deyo run --out` makes one.")

    def check_format(self) -> None:
        # Not through `read_record`: a later format may seal its plan in another way.
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (found := json.loads(self.plan_file.read_bytes())["format"]) > FORMAT:
                raise InputError(
                    f"{self.path} has format {found}, and this release reads up to {FORMAT}. Upgrade deyo."
                )

    def save_plan(self, plan: Plan) -> None:
        write_record(self.plan_file, {"format": FORMAT, **plan.model_dump(mode="json")})
        self.adopt(plan)

    def adopt(self, plan: Plan) -> None:
        """Read the folder by this plan from now on, without storing it."""
        self.__dict__["plan"] = plan
        self.__dict__.pop("_computations", None)

    @cached_property
    def _computations(self) -> set[str]:
        return {computation.id for computation in self.plan.computations}

    @cached_property
    def _in_shards(self) -> dict[str, Path]:
        """Each stream's directory. Where several folders have begun a stream, the one that finished it counts."""
        homes = [self.path, *self.shards] if self.shards else []
        found = [path for home in homes for kind in ("streams", "computations") for path in (home / kind).glob("*")]
        return {path.name: path for path in sorted(found, key=lambda path: (path / "result.json").exists())}

    def directory(self, stream: Stream) -> Path:
        if stream.id in self._in_shards:
            return self._in_shards[stream.id]
        # Computations stand apart, so that a query over streams/*/predictions.parquet sees each stream and no more.
        return self.path / ("computations" if stream.id in self._computations else "streams") / stream.id

    def result(self, stream: Stream, thorough: bool = False, metrics: Collection[str] = METRICS) -> Result | None:
        """The stream's result, if it is there and sound. `thorough` also checks predictions that were touched since.

        If it was stored before one of `metrics` existed, that metric is computed from its predictions.
        """
        directory = self.directory(stream)
        predictions = self.predictions_file(stream)
        try:
            result = Result.model_validate(read_record(directory / "result.json"))
            if result.stream_id != stream.id:
                raise Damaged(directory / "result.json", "it belongs to another stream")
            if not predictions.is_file() or predictions.stat().st_size != result.predictions_bytes:
                raise Damaged(predictions, "it is missing or has the wrong size")
            touched = thorough and predictions.stat().st_mtime_ns > (directory / "result.json").stat().st_mtime_ns
            if touched and digest_of(predictions) != result.predictions_digest:
                raise Damaged(predictions)
            lacks_visits = result.scores.visit_accuracy is None and stream.revisited
            if not result.scores.lack_any(metrics) and not lacks_visits:
                return result
            data = self.plan.data
            fresh = score(self.predictions(stream), data.classes, data.groups, scenario=stream.scenario)
            return result.model_copy(update={"scores": result.scores.completed_by(fresh)})
        except FileNotFoundError:
            return None
        except Damaged as damage:
            self.damage.append(str(damage))
            return None

    def has_result(self, stream: Stream) -> bool:
        """A quick look, which reads nothing."""
        return (self._in_shards.get(stream.id, self.path / "streams" / stream.id) / "result.json").exists()

    def failure(self, stream: Stream) -> Failure | None:
        try:
            return Failure.model_validate(read_record(self.directory(stream) / "failure.json"))
        except (FileNotFoundError, Damaged):
            return None

    def predictions_file(self, stream: Stream) -> Path:
        return self.directory(stream) / "predictions.parquet"

    def adapted_file(self, stream: Stream) -> Path:
        """With `save_weights`, the method's state at the end of the stream."""
        return self.directory(stream) / "adapted.safetensors"

    def predictions(self, stream: Stream, columns: list[str] | None = None) -> pa.Table:
        """A row for each image. Those of `columns` that the stream does not have are left out."""
        path = self.predictions_file(stream)
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                return file.read(columns)
        except (OSError, pa.ArrowException) as error:
            raise Damaged(path, "it cannot be read: delete it") from error

    def save_result(self, stream: Stream, result: Result) -> None:
        """Call it last: with it, the stream counts as done."""
        directory = self.directory(stream)
        write_record(directory / "result.json", result.model_dump(mode="json"))
        shutil.rmtree(directory / "checkpoint", ignore_errors=True)

    def save_failure(self, stream: Stream, failure: Failure) -> None:
        write_record(self.directory(stream) / "failure.json", failure.model_dump(mode="json"))

    def clear_failure(self, stream: Stream) -> None:
        (self.directory(stream) / "failure.json").unlink(missing_ok=True)

    def clear(self, stream: Stream) -> None:
        kind = self.directory(stream).parent.name
        for home in (self.path, *self.shards) if self._in_shards.pop(stream.id, None) else [self.path]:
            (home / kind / stream.id / "result.json").unlink(missing_ok=True)
            shutil.rmtree(home / kind / stream.id, ignore_errors=True)

    def file(self, name: str) -> bytes:
        """A plug-in bundle, an order or another input that the plan names by its digest."""
        path = self.path / "files" / name
        if not path.is_file() or file_name(data := path.read_bytes(), path.suffix) != name:
            raise InputError(f"{path} is missing or damaged. Run the grid again with this folder as --out.")
        return data

    def save_file(self, name: str, data: bytes) -> None:
        path = self.path / "files" / name
        if not path.is_file() or path.read_bytes() != data:
            write_atomically(path, data)
