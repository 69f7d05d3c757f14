"""The layout of a run folder. Anyone may read it at any time; only a driver that holds a lease writes.

A stream may have a directory in any of the run's homes, and its newest sound result counts. A new result is completed
under incoming/, where it counts already, and only then takes the place of the earlier ones.
"""

import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.digests import file_name
from pipeline.errors import InputError, expanded
from pipeline.files import Damaged, read_record, write_atomically, write_record
from pipeline.notices import Notice
from pipeline.plan.plan import Plan
from pipeline.plan.stream import Model, Stream
from pipeline.scoring.metrics import METRICS
from pipeline.store import upgrade
from pipeline.store.lease import holder_of
from pipeline.store.outcomes import Failure, Result
from pipeline.store.reruns import Rerun, latest_times, reruns_in
from pipeline.store.results import ADAPTED, PREDICTIONS, RESULT, read_result
from pipeline.store.shard_folders import PLAN, homes_of, last_planned, shards_in, whole_of
from pipeline.store.weights import StoredWeights

FORMAT = 1
INCOMING, FAILURE = "incoming", "failure.json"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = expanded(path).absolute()
        self.plan_file = self.path / PLAN
        self.damage: list[Notice] = []  # What was found damaged, for the caller to show.
        self.outdated: set[str] = set()  # The results that it gave although a rerun is to replace them.

    def shard(self, number: int) -> Path:
        return self.path / f"shard-{number}"

    @property
    def shards(self) -> list[Path]:
        return shards_in(self.path)

    @property
    def whole(self) -> "RunFolder":
        """The run as it is stored now: this folder, or the one that it is a shard of."""
        return RunFolder(whole_of(self.path))

    @cached_property
    def homes(self) -> list[Path]:
        return homes_of(self.path)

    @cached_property
    def plan(self) -> Plan:
        self.check_exists()
        if (home := last_planned(self.path) or self.path) == self.path:
            return self._own_plan()
        theirs = RunFolder(home)._own_plan()
        changes: dict[str, object] = {"shard": None, "run_id": ""}
        with suppress(FileNotFoundError, InputError):  # The folder keeps its own place in MLflow.
            changes |= self._own_plan().model_dump(include={"run_id", "tracking_uri", "experiment"})
        way = home.relative_to(self.path)
        return theirs.with_data(
            lambda data: {"beside_run": data.beside_run and os.path.normpath(way / data.beside_run)}, **changes
        )

    def _own_plan(self) -> Plan:
        try:
            return Plan.model_validate(upgrade.plan(read_record(self.plan_file)))
        except Damaged as damage:
            raise InputError(f"{damage}. Run the grid again with this folder as --out: its results are kept.") from None
        finally:
            self.check_format()

    def check_exists(self) -> None:
        if not last_planned(self.path):
            raise InputError(f"{self.path} is not a run folder: it has no plan.json. `deyo run --out` makes one.")

    def check_format(self) -> None:
        # Not through `read_record`: a later format may seal its plan in another way.
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (found := json.loads(self.plan_file.read_bytes())["format"]) > FORMAT:
                raise InputError(
                    f"{self.path} has format {found}, and this release reads up to {FORMAT}. Upgrade deyo."
                )

    def save_plan(self, plan: Plan) -> None:
        write_record(self.plan_file, {"format": FORMAT, "planned": plan.planned, **plan.model_dump(mode="json")})
        self.adopt(plan)

    def adopt(self, plan: Plan) -> None:
        """Read the folder by this plan from now on, without storing it."""
        self.__dict__["plan"] = plan
        for derived in ("_computations", "_elsewhere"):
            self.__dict__.pop(derived, None)

    @cached_property
    def rerun_times(self) -> dict[str, float]:
        """By id: a result or a checkpoint from before this time is to be computed again."""
        return latest_times(reruns_in(self.homes))

    def save_rerun(self, rerun: Rerun) -> None:
        rerun.save(self.path)
        self.__dict__.pop("rerun_times", None)

    @cached_property
    def _computations(self) -> set[str]:
        return {computation.id for computation in self.plan.computations}

    @cached_property
    def _elsewhere(self) -> dict[str, list[Path]]:
        """The streams' directories in the other homes, listed once. A shard looks there only for its own share."""
        own = self.plan.own_streams if whole_of(self.path) != self.path else self.plan.streams
        wanted, found = {stream.id for stream in own}, defaultdict(list)
        for home in self.homes[1:]:
            for path in (*home.glob(f"{INCOMING}/*"), *home.glob("streams/*")):
                if path.name in wanted:
                    found[path.name].append(path)
        return found

    def own_directory(self, stream: Stream) -> Path:
        """Where this folder's driver keeps the stream."""
        # Computations stand apart, so that a query over streams/*/predictions.parquet sees each stream and no more.
        return self.path / ("computations" if stream.id in self._computations else "streams") / stream.id

    def directories(self, stream: Stream) -> list[Path]:
        """All that hold a result, a failure or a checkpoint of the stream."""
        if stream.id in self._computations:  # Two tasks may need the same one, so a listing would grow stale.
            places = [home / kind / stream.id for home in self.homes for kind in (INCOMING, "computations")]
        else:
            places = [self.path / INCOMING / stream.id, self.own_directory(stream), *self._elsewhere.get(stream.id, ())]
        return [path for path in places if (path / RESULT if path.parent.name == INCOMING else path).exists()]

    def directory(self, stream: Stream) -> Path:
        """The one that counts."""
        found = self.directories(stream) or [self.own_directory(stream)]
        return found[0] if len(found) == 1 else max(found, key=_standing)

    def result(self, stream: Stream, thorough: bool = False, metrics: Collection[str] = METRICS) -> Result | None:
        """The stream's result with `metrics`, if it is there and sound. `thorough` is as for `read_result`."""
        try:
            result = read_result(self.directory(stream), thorough)
            if self.is_outdated(result):
                self.outdated.add(stream.id)
            else:
                self.outdated.discard(stream.id)
            return upgrade.result(result, stream, self.plan.data, metrics, lambda: self.predictions(stream))
        except FileNotFoundError:
            return None
        except Damaged as damage:
            self.note_damage(damage)
            return None

    def is_outdated(self, result: Result) -> bool:
        """Whether a rerun is to replace it."""
        return result.finished < self.rerun_times.get(result.stream_id, 0)

    def note_damage(self, damage: Damaged) -> None:
        if (notice := Notice("damaged", "stream", str(damage))) not in self.damage:
            self.damage.append(notice)

    def has_result(self, stream: Stream) -> bool:
        """A quick look, which reads nothing."""
        return any((directory / RESULT).exists() for directory in self.directories(stream))

    def failure(self, stream: Stream) -> Failure | None:
        found = []
        for directory in self.directories(stream):
            with suppress(FileNotFoundError, Damaged):
                found.append(Failure.model_validate(read_record(directory / FAILURE)))
        return max(found, key=lambda failure: failure.finished, default=None)

    def predictions_file(self, stream: Stream) -> Path:
        return self.directory(stream) / PREDICTIONS

    def adapted_file(self, stream: Stream) -> Path:
        """With `save_weights`, the method's state at the end of the stream."""
        return self.directory(stream) / ADAPTED

    def predictions(self, stream: Stream, columns: list[str] | None = None) -> pa.Table:
        """A row for each image. Those of `columns` that the stream does not have are left out."""
        path = self.predictions_file(stream)
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                return file.read(columns)
        except (OSError, pa.ArrowException) as error:
            raise Damaged(path, "it cannot be read: delete it") from error

    def incoming(self, stream: Stream) -> Path:
        """An empty place for the files of the stream's next result. `save_result` completes it."""
        shutil.rmtree(directory := self.path / INCOMING / stream.id, ignore_errors=True)
        return directory

    def save_result(self, stream: Stream, result: Result) -> None:
        """Call it last: with it, the stream counts as done. With nothing incoming, the present files are kept."""
        if (incoming := self.path / INCOMING / stream.id).exists():
            write_record(incoming / RESULT, result.model_dump(mode="json"))
            self._replace_by(incoming, stream)
        else:
            write_record(self.directory(stream) / RESULT, result.model_dump(mode="json"))
        self.outdated.discard(stream.id)

    def settle(self) -> None:
        """Complete or drop what a killed driver left incoming."""
        streams = {stream.id: stream for stream in self.plan.streams + self.plan.computations}
        for incoming in list(self.path.glob(f"{INCOMING}/*")):
            if (stream := streams.get(incoming.name)) and self.directory(stream) == incoming:
                self._replace_by(incoming, stream)
            elif stream or not (incoming / RESULT).exists():  # An earlier grid's result is kept.
                shutil.rmtree(incoming, ignore_errors=True)

    def _replace_by(self, incoming: Path, stream: Stream) -> None:
        for earlier in self.directories(stream):
            home = earlier.parents[1]
            # A driver that began before this home was made would not find a computation here.
            needed = earlier.parent.name == "computations" or (earlier / "checkpoint").exists()
            in_use = home != self.path and needed and holder_of(home)
            if earlier.parent.name != INCOMING and not in_use:
                with suppress(OSError):  # Another home may be read-only. Its result no longer counts anyway.
                    (earlier / RESULT).unlink()
                shutil.rmtree(earlier, ignore_errors=True)
        (own := self.own_directory(stream)).parent.mkdir(exist_ok=True)
        if own.exists():  # On NFS, a directory cannot be removed while somebody has one of its files open.
            own.rename(incoming.with_name(f"replaced-{time.time_ns()}"))
        incoming.rename(own)

    def save_failure(self, stream: Stream, failure: Failure) -> None:
        write_record(self.own_directory(stream) / FAILURE, failure.model_dump(mode="json"))

    def clear_failure(self, stream: Stream) -> None:
        for directory in self.directories(stream):
            with suppress(OSError):  # There is none, or its home is read-only.
                (directory / FAILURE).unlink()

    def weights(self, model: Model) -> StoredWeights:
        """Those of the first home that has them. Otherwise, the place for them in this one."""
        found = [StoredWeights(home, model) for home in self.homes]
        return next((weights for weights in found if weights.exists()), found[0])

    def file(self, name: str) -> bytes:
        """A plug-in bundle, an order or another input that the plan names by its digest."""
        for path in (home / "files" / name for home in self.homes):
            if path.is_file() and file_name(data := path.read_bytes(), path.suffix) == name:
                return data
        raise InputError(
            f"{self.path / 'files' / name} is missing or damaged. Run the grid again with this folder as --out."
        )

    def save_file(self, name: str, data: bytes) -> None:
        path = self.path / "files" / name
        if not path.is_file() or path.read_bytes() != data:
            write_atomically(path, data)


def _standing(directory: Path) -> float:
    """The newest sound result stands highest. A damaged one stands above none, so that it is named."""
    try:
        return read_result(directory).finished
    except Damaged:
        return -1
    except FileNotFoundError:
        return -2
